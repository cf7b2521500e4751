"""Gather a fleet's alarms, and send it signed signatures."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace

from canc.cli.fleet import approve, enrol, listing, mine, propose, publish, reject, retire, revoke, serve, sign

_COMMANDS = (serve, enrol, revoke, listing, mine, propose, approve, reject, retire, sign, publish)


def add_arguments(parser: ArgumentParser) -> None:
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")
    for command in _COMMANDS:
        name = getattr(command, "NAME", command.__name__.rpartition(".")[2])
        subparser = subparsers.add_parser(name, help=command.__doc__, description=command.__doc__)
        command.add_arguments(subparser)
        subparser.set_defaults(execute_fleet=command.execute)


def execute(options: Namespace) -> int | None:
    return options.execute_fleet(options)
