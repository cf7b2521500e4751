"""Gather a fleet's alarms, and send it signed signatures."""

from canc.cli.fleet import approve, enrol, listing, mine, propose, publish, reject, retire, revoke, serve, sign
from canc.cli.parser import CommandParser


def add_arguments(parser: CommandParser) -> None:
    parser.add_commands(
        {
            "The server and its terminals": (serve, enrol, revoke, listing),
            "Candidate signatures": (mine, propose, approve, reject, retire),
            "Releases": (sign, publish),
        }
    )
