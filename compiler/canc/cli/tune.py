"""Search a spec's ranges within its target's budgets, and write the winning spec."""

import json
import re
import sys
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from pathlib import Path

import canc
from canc.cli.displays import shown_progress
from canc.cli.options import add_spec
from canc.cli.spreading import add_spreading
from canc.progress import quiet
from canc.tuning.objective import METRICS
from canc_targets.target import HOST


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add_spec(parser)
    add("--target", "-t", help=f"a name or a .toml file; default: the one that the spec has budgets for, or {HOST}")
    add("--output", "-o", type=Path, metavar="WINNER", help="default: NAME.tuned.canspec, beside the spec")
    add("--trials", type=int, default=20, metavar="N", help="in all, with those of earlier runs; default: 20")
    add("--timeout", type=_seconds, metavar="TIME", help="start no trial after this long, such as 90s, 10min or 2h")
    add("--metric", choices=METRICS, metavar="NAME", help="default: detection, or for tables macro_f1 or mae")
    add("--seed", type=int, default=0, help="of the search; training has the spec's own")
    add("--batch", type=int, default=4, metavar="N", help="guided trials picked together, to run at once; default: 4")
    add("--study", type=Path, metavar="FILE", help="where trials are kept; default: NAME.study, beside the spec")
    add("--force", action="store_true", help="replace a file that is in the winner's place")
    add("--json", action="store_true", help="print one JSON document")
    add("--quiet", "-q", action="store_true", help="show no progress")
    add_spreading(parser)


def execute(options: Namespace) -> int:
    names = "trials", "timeout", "metric", "seed", "study", "force", "batch", "jobs", "scheduler"
    settings = {name: getattr(options, name) for name in names}
    settings["set"] = dict(options.set)
    on_trial = quiet if options.quiet else lambda line: print(line, file=sys.stderr)
    with shown_progress(options.quiet or not sys.stderr.isatty()) as progress:  # in a log, a line a trial is enough
        try:
            tuning = canc.tune(
                options.spec, options.target, options.output, **settings, progress=progress, on_trial=on_trial
            )
        except KeyboardInterrupt:
            on_trial("the finished trials are kept, and the same command resumes the search")
            raise
    print(json.dumps(tuning.to_json(), indent=2) if options.json else tuning)
    return 0 if tuning.winner else 1


def _seconds(text: str) -> float:
    from canc.language.arguments import DURATION

    match = re.fullmatch(rf"(\d+(?:\.\d+)?) ?({'|'.join(DURATION.units)})?", text.strip().lower())
    if not match:
        raise ArgumentTypeError("write it like 90s, 10min or 2h")
    return float(match[1]) * DURATION.units[match[2] or "s"] / DURATION.units["s"]
