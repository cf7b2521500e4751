"""List the processors that canc compiles for."""

import json
from argparse import ArgumentParser, Namespace
from dataclasses import asdict

from canc_targets.target import FOLDER_VARIABLE, find_target, target_names

_JSON_FORMAT = 1
_KERNELS = {"vldm": "assembly", "vector": "vector C", "plain": "plain C"}


def add_arguments(parser: ArgumentParser) -> None:
    help = f"names or .toml files; default: those shipped, and those in the folder that {FOLDER_VARIABLE} names"
    parser.add_argument("targets", nargs="*", metavar="TARGET", help=help)
    parser.add_argument("--json", action="store_true", help="every field, as JSON")


def execute(options: Namespace) -> None:
    targets = [find_target(name) for name in options.targets or target_names()]
    if options.json:
        print(json.dumps({"format": _JSON_FORMAT, "targets": list(map(asdict, targets))}, indent=2))
        return
    rows = [("Target", "Flash", "RAM", "Models in", "Description")]
    rows += [(t.name, _size(t.flash_bytes), _size(t.ram_bytes), _KERNELS[t.kernels], t.description) for t in targets]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print("  ".join(map(str.ljust, row, widths)).rstrip())


def _size(count: int | None) -> str:
    if count is None:
        return "-"
    unit, name = next(pair for pair in ((1 << 20, "MiB"), (1 << 10, "KiB"), (1, "B")) if count % pair[0] == 0)
    return f"{count // unit} {name}"
