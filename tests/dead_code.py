"""Lists what the product defines and nothing uses, not even a test. `make lint` runs it."""

import sys
from pathlib import Path

from vulture import Vulture

from canc.language.operator import operators

ROOT = Path(__file__).resolve().parent.parent
PRODUCT = ("compiler", "fleet", "grammar", "runtime", "targets")
USERS = ("benchmarks", "examples", "tests")
USED_BY_NAME = [
    "model_config",  # pydantic
    "down_revision",  # alembic
    "bare_number",  # lark
    "_check_for_unsupported_ops",  # TVM
    "run_process",  # the installed command
    "__call__",
    "batch_axis",  # an ONNX attribute
    "*_column",  # a log source's arguments, read by role
]
REGISTERING = ["@model_validator", "@field_validator", "@*.feature"]


def unused():
    scan = Vulture(
        ignore_names=[*USED_BY_NAME, *(operator.__name__ for operator in operators().values())],
        ignore_decorators=REGISTERING,
    )
    scan.scavenge([ROOT / folder for folder in PRODUCT + USERS])
    # A result's attribute may be read only by `asdict`, or by the caller.
    items = (item for item in scan.get_unused_code() if item.typ != "attribute")
    return [item.get_report() for item in items if Path(item.filename).relative_to(ROOT).parts[0] in PRODUCT]


if __name__ == "__main__":
    sys.exit("\n".join(unused()) or None)
