"""Admit terminals or operators, and write a token file for each."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from canc.cli.fleet.options import add_server, connect, say
from canc_runtime.errors import CancError


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("names", nargs="+", metavar="NAME")
    parser.add_argument("--variant", help="of the terminals, as in their spec's `updates`")
    parser.add_argument("--operator", action="store_true", help="they are operators")
    parser.add_argument("--again", action="store_true", help="they were enrolled before; replace their tokens")
    parser.add_argument(
        "--output", "-o", type=Path, default=Path(), metavar="PATH", help="a folder for NAME.token, or one file"
    )
    add_server(parser)


def execute(options: Namespace) -> None:
    from canc_fleet.operator import checked_name

    if (options.variant is not None) == (options.operator or options.again):
        raise CancError("give --variant for new terminals, and only for them; or --operator; or --again")
    names = [checked_name(name) for name in dict.fromkeys(options.names)]
    one_file = len(names) == 1 and options.output.suffix and not options.output.is_dir()
    with connect(options) as fleet:
        for name in names:
            path = options.output if one_file else options.output / f"{name}.token"
            if options.again:
                fleet.replace_token(name, path, "operator" if options.operator else "terminal")
            else:
                fleet.enrol(name, options.variant, path)
            say(f"enrolled {name}; its token is in {path}")
