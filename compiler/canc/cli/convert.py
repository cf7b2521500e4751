"""Rewrite a log as candump (.log), CSV, Parquet, ASC or BLF."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

import canc
from canc.cli.options import add_reading, reading_options, reading_progress


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("log", type=Path, metavar="LOG")
    parser.add_argument("output", type=Path, metavar="OUT", help="its ending picks the format")
    add_reading(parser)


def execute(options: Namespace) -> None:
    with reading_progress(options.log) as progress:
        count = canc.convert(options.log, options.output, options=reading_options(options), progress=progress)
    print(f"Wrote {count:,} frames to {options.output}")
