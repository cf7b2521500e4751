"""Rewrite a log as candump (.log), CSV, Parquet, ASC or BLF."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

import canc_runtime
from canc.cli.options import add_reading, reading_options, reading_progress


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("log", type=Path, metavar="LOG")
    parser.add_argument("output", type=Path, metavar="OUT", help="its ending picks the format")
    add_reading(parser)


def execute(options: Namespace) -> None:
    from canc.inspection.watch import watch_clock
    from canc_runtime.files import refuse_overwriting_input

    refuse_overwriting_input(options.output, options.log)
    with reading_progress(options.log) as progress:
        chunks = canc_runtime.read_chunks(options.log, reading_options(options), progress=progress)
        count = canc_runtime.write_log(watch_clock(chunks, str(options.log)), options.output)
    print(f"Wrote {count:,} frames to {options.output}")
