"""Show the evidence behind one alarm."""

from argparse import ArgumentParser, Namespace

import canc
from canc.cli.options import add_replay, channel_options, reading_options


def add_arguments(parser: ArgumentParser) -> None:
    which = parser.add_mutually_exclusive_group()
    which.add_argument("--alarm", type=int, default=1, metavar="N", help="the Nth alarm; default: the first")
    which.add_argument("--time", type=float, metavar="SECONDS", help="the alarm nearest to this time")
    parser.add_argument("--id", type=hexadecimal, help="only alarms on this ID, in hex")
    add_replay(parser)
    parser.add_argument("--pack", action="append", default=[], metavar="FILE", help="the packs that the run had")


def hexadecimal(text: str) -> int:
    return int(text, 16)


def execute(options: Namespace) -> None:
    explanation = canc.explain(
        options.artifact,
        options.log,
        alarm=options.alarm,
        time=options.time,
        id=options.id,
        options=reading_options(options),
        channels=channel_options(options),
        modes=dict(options.mode),
        packs=options.pack,
    )
    print(explanation)
