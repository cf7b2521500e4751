"""Rewrite a log, or a part of it, as candump (.log), CSV, Parquet, ASC or BLF."""

import math
from argparse import ArgumentParser, Namespace
from pathlib import Path

import canc
from canc.cli.displays import reading_progress
from canc.cli.options import add_reading, reading_options


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("log", type=Path, metavar="LOG")
    parser.add_argument("output", type=Path, metavar="OUT", help="its ending picks the format")
    since = "seconds after the log's first frame"
    parser.add_argument("--from", dest="start", type=float, default=-math.inf, metavar="SECONDS", help=since)
    parser.add_argument("--until", type=float, default=math.inf, metavar="SECONDS", help=since)
    parser.add_argument("--only-channel", action="append", default=[], metavar="NAME", help="leave the others out")
    add_reading(parser)


def execute(options: Namespace) -> None:
    with reading_progress(options.log) as progress:
        count = canc.convert(
            options.log,
            options.output,
            start=options.start,
            until=options.until,
            only_channels=options.only_channel,
            options=reading_options(options),
            progress=progress,
        )
    print(f"Wrote {count:,} frames to {options.output}")
