"""Make a candidate of each signature in a .cansig file."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from canc.cli.fleet.options import add_server, connect, headline, say


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("file", type=Path, metavar="CANSIG")
    parser.add_argument("--variant", required=True)
    parser.add_argument("--note", default="", metavar="TEXT", help="for whoever reviews them")
    add_server(parser)


def execute(options: Namespace) -> None:
    from canc.releasing import propose

    with connect(options) as fleet:
        for candidate, is_new in propose(fleet, options.variant, options.file, options.note):
            say(headline(candidate) + ("" if is_new else "  (proposed before)"))
