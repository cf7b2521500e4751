"""Put labelled, simulated attacks into a log of your own, to try a detector on."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

import canc
from canc.cli.options import add_reading, reading_options
from canc.cli.simulate import write_attacked
from canc_runtime.files import refuse_overwriting_input


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("log", type=Path, metavar="LOG", help="traffic that the detector has not learned")
    add("--output", "-o", type=Path, required=True, metavar="OUT", help="CSV and Parquet keep labels")
    add("--attacks", nargs="+", default=["flood", "spoof"], metavar="KIND", help="one of each; default: flood spoof")
    add("--seed", type=int, default=0, help="picks the times and the victims")
    add_reading(parser)


def execute(options: Namespace) -> None:
    refuse_overwriting_input(options.output, options.log)
    write_attacked(canc.read_log(options.log, reading_options(options)), options)
