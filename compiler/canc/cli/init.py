"""Write a spec that learns from your logs."""

import shlex
from argparse import ArgumentParser, Namespace
from pathlib import Path

import canc


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("logs", nargs="+", type=Path, metavar="LOG")
    parser.add_argument("--output", "-o", type=Path, default=Path("detector.canspec"), metavar="SPEC")
    parser.add_argument("--force", action="store_true", help="replace SPEC if it exists")


def execute(options: Namespace) -> None:
    spec = canc.init(options.logs, options.output, force=options.force)
    print(f"Wrote {spec}. Next: canc build {shlex.quote(str(spec))} --target cortex-m7")
