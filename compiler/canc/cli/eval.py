"""Measure a compiled detector on logs, beside a baseline of known IDs and gaps, or a model on tables."""

import json
from argparse import ArgumentParser, Namespace
from pathlib import Path

import canc
from canc.cli.options import (
    add_channels,
    add_keep,
    add_reading,
    channel_options,
    keep_options,
    reading_options,
    reading_progress,
)


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("artifact", type=Path, metavar="DIR")
    parser.add_argument("logs", type=Path, nargs="+", metavar="LOG")
    parser.add_argument("--json", action="store_true", help="print one JSON document")
    add_keep(parser)
    add_channels(parser)
    add_reading(parser)


def execute(options: Namespace) -> None:
    evaluation = canc.eval(
        options.artifact,
        options.logs,
        channels=channel_options(options),
        options=reading_options(options),
        keep=keep_options(options),
        progress=reading_progress,
    )
    print(json.dumps(evaluation.to_json(), indent=2) if options.json else evaluation)
