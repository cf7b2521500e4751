"""Write a spec that learns from your logs."""

import shlex
from argparse import ArgumentParser, Namespace
from pathlib import Path

import canc
from canc.cli.options import add_reading, dbc_files, reading_options


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("logs", nargs="+", type=Path, metavar="LOG")
    parser.add_argument("--output", "-o", type=Path, default=Path("detector.canspec"), metavar="SPEC")
    parser.add_argument("--force", action="store_true", help="replace SPEC if it exists")
    parser.add_argument("--dbc", action="append", default=[], metavar="[CHANNEL=]FILE", help="for one or every channel")
    parser.add_argument("--drop-channel", action="append", default=[], metavar="NAME", help="leave this channel out")
    add_reading(parser)


def execute(options: Namespace) -> None:
    spec = canc.init(
        options.logs,
        options.output,
        dbc=dbc_files(options.dbc),
        drop_channels=options.drop_channel,
        options=reading_options(options),
        force=options.force,
    )
    print(f"Wrote {spec}. Next: canc build {shlex.quote(str(spec))} --target cortex-m7")
