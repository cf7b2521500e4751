"""Write a labelled log of a simulated drive."""

import warnings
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
    write_attacked(canc.simulate(options.seconds, seed=options.seed, vehicle=options.vehicle), options)


def write_attacked(frames: "canc.Frames", options: Namespace) -> None:
    lines: list[str] = []
    count = canc.write_log(
        canc.inject(frames, options.attacks, seed=options.seed, progress=lines.append), options.output
    )
    if "suppress" in options.attacks:
        warnings.warn("suppress labels no frame, so `canc eval` counts its alarms as false", canc.Note, stacklevel=1)
    print(*lines, f"Wrote {count:,} frames to {options.output}", sep="\n")
