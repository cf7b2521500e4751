"""Check a spec's compiled code against its `expect` lines, against the host and against its recorded verdicts."""

import math
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from pathlib import Path

import canc
from canc.cli.displays import shown_progress
from canc.cli.options import add_cache_and_quiet, add_spec
from canc.regression import EMULATED_INSTRUCTIONS
from canc_targets.target import HOST


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add_spec(parser)
    add("--target", "-t", action="append", help=f"a name or a .toml file, and may be repeated; default: {HOST}")
    add("--update", action="store_true", help="record the verdicts, and the cost on these targets")
    add("--record", type=Path, metavar="FILE", help="default: NAME.record.json beside the spec")
    add("--exact", action="store_true", help="hold to the record even if this machine trains other weights")
    add("--junit", type=Path, metavar="FILE", help="also write the outcome as JUnit XML")
    add(
        "--emulate",
        type=_instructions,
        default=EMULATED_INSTRUCTIONS,
        metavar="MILLIONS",
        help=f"of instructions to compare a target with the host, or `all`; default: {EMULATED_INSTRUCTIONS // 10**6}",
    )
    add_cache_and_quiet(parser)


def _instructions(text: str) -> float:
    if text != "all" and not (text.isdecimal() and float(text)):
        raise ArgumentTypeError("write a whole number of millions above zero, or `all`")
    return math.inf if text == "all" else float(text) * 10**6


def execute(options: Namespace) -> int:
    settings = {name: getattr(options, name) for name in ("update", "record", "exact", "junit", "emulate", "cache")}
    with shown_progress(options.quiet) as progress:
        report = canc.test(options.spec, options.target, set=dict(options.set), progress=progress, **settings)
    print(report)
    return 0 if report.passed else 1
