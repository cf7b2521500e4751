"""Write a labelled log of a simulated drive."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

import canc


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--output", "-o", type=Path, required=True, metavar="LOG")
    parser.add_argument("--seconds", type=float, default=60, help="default: 60")
    parser.add_argument("--seed", type=int, default=0, help="picks the drive")
    parser.add_argument("--vehicle", type=int, default=0, help="picks the IDs, periods and layouts")
    parser.add_argument("--attacks", nargs="+", default=[], metavar="KIND", help="inject one attack of each kind")


def execute(options: Namespace) -> None:
    settings = {name: getattr(options, name) for name in ("seed", "vehicle", "attacks")}
    frames = canc.simulate(options.seconds, **settings, progress=print)
    canc.write_log(frames, options.output)
    print(f"Wrote {len(frames):,} frames to {options.output}")
