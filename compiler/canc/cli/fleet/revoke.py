"""Stop the tokens of terminals or operators. Their reports and history stay."""

from argparse import ArgumentParser, Namespace

from canc.cli.fleet.options import add_server, connect, say


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("names", nargs="+", metavar="NAME")
    parser.add_argument("--operator", action="store_true", help="they are operators")
    add_server(parser)


def execute(options: Namespace) -> None:
    with connect(options) as fleet:
        for name in dict.fromkeys(options.names):
            fleet.revoke(name, "operator" if options.operator else "terminal")
            say(f"revoked {name}")
