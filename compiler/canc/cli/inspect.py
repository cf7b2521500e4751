"""Show what is on the bus, and whether the logger's clock is good enough for detection."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

import canc
from canc.cli.displays import reading_progress
from canc.cli.options import add_reading, dbc_files, reading_options
from canc.cli.spreading import add_logs, add_spreading, print_result, spreading_options


def add_arguments(parser: ArgumentParser) -> None:
    add_logs(parser)
    add = parser.add_argument
    add("--dbc", action="append", default=[], metavar="[CHANNEL=]FILE", help="name messages, decode signals")
    add("--bit-rate", type=int, metavar="BIT/S", help="such as 500000; default: an estimate")
    add("--json", action="store_true", help="print one JSON document")
    add("--report", type=Path, metavar="FILE.html", help="also write a self-contained web page")
    add_spreading(parser)
    add_reading(parser)


def execute(options: Namespace) -> None:
    print_result(lambda: _inspect(options), options.json)


def _inspect(options: Namespace) -> object:
    return canc.inspect(
        options.logs,
        dbc=dbc_files(options.dbc),
        bit_rate=options.bit_rate,
        options=reading_options(options),
        report=options.report,
        progress=reading_progress,
        **spreading_options(options),
    )
