"""Show what changed between two artifacts, and with logs in their verdicts. Exit 0 if they are the same, else 1."""

import json
from argparse import ArgumentParser, Namespace
from pathlib import Path

import canc
from canc.cli.displays import reading_progress
from canc.cli.options import add_channels, add_reading, channel_options, reading_options


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("old", type=Path, metavar="OLD")
    parser.add_argument("new", type=Path, metavar="NEW")
    parser.add_argument("logs", type=Path, nargs="*", default=[], metavar="LOG", help="or a table, for models")
    parser.add_argument("--all", action="store_true", help="print every change, not the largest few of each kind")
    parser.add_argument("--json", action="store_true", help="print one JSON document, with every change")
    add_channels(parser)
    add_reading(parser)


def execute(options: Namespace) -> int:
    found = canc.diff(
        options.old,
        options.new,
        options.logs,
        channels=channel_options(options),
        options=reading_options(options),
        progress=reading_progress,
    )
    print(json.dumps(found.to_json(), indent=2) if options.json else found.text(None) if options.all else found)
    return 0 if found.same else 1
