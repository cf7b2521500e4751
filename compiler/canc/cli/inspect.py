"""Show what is on the bus, and whether the logger's clock is good enough for detection."""

import json
from argparse import ArgumentParser, Namespace
from pathlib import Path

from canc.cli.options import add_reading, reading_options, reading_progress


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("logs", type=Path, nargs="+", metavar="LOG")
    parser.add_argument(
        "--dbc", action="append", default=[], type=_dbc, metavar="[CHANNEL=]FILE", help="name messages, decode signals"
    )
    parser.add_argument("--bitrate", type=int, metavar="BIT/S", help="such as 500000; default: an estimate")
    parser.add_argument("--json", action="store_true", help="print one JSON document")
    add_reading(parser)


def execute(options: Namespace) -> None:
    from canc.inspection.report import inspect
    from canc.inspection.text import render

    report = inspect(
        options.logs,
        dbc=options.dbc,
        bitrate=options.bitrate,
        options=reading_options(options),
        progress=reading_progress,
    )
    print(json.dumps(report.to_json(), indent=2) if options.json else render(report))


def _dbc(text: str) -> Path | tuple[str, Path]:
    channel, _, file = text.partition("=")
    return (channel, Path(file)) if channel and file and not Path(text).exists() else Path(text)
