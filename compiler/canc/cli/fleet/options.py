"""What the operator's commands share."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from canc.cli.options import add_channels, add_reading, channel_options, reading_options

if TYPE_CHECKING:
    from canc_fleet.messages import Candidate
    from canc_fleet.operator import Fleet


def add_server(parser: ArgumentParser) -> None:
    group = parser.add_argument_group("the server")
    group.add_argument("--url", help="default: that of `canc fleet serve` on this machine")
    group.add_argument("--token", type=Path, default="operator.token", metavar="FILE", help="default: %(default)s")
    group.add_argument("--ca", type=Path, metavar="FILE", help="the only authority to trust for https, in PEM")


def connect(options: Namespace) -> Fleet:
    from canc_fleet.messages import DEFAULT_PORT
    from canc_fleet.operator import Fleet

    url = f"http://127.0.0.1:{DEFAULT_PORT}" if options.url is None else options.url
    return Fleet(url, options.token, options.ca)


def add_artifact(parser: ArgumentParser) -> None:
    parser.add_argument("artifact", type=Path, metavar="DIR", help="your own copy of the terminals' build")


def add_archive(parser: ArgumentParser) -> None:
    parser.add_argument("--archive", type=Path, metavar="DIR", help="of releases; default: in your user data folder")


def add_logs(parser: ArgumentParser, required: bool) -> None:
    parser.add_argument(
        "--normal", type=Path, nargs="+", action="extend", required=required, metavar="LOG", help="attack-free logs"
    )
    add_channels(parser)
    add_reading(parser)


def log_options(options: Namespace) -> dict[str, Any]:
    return {"channels": channel_options(options), "options": reading_options(options)}


def say(*lines: object) -> None:
    """Print lines that may hold a server's or a terminal's text."""
    from canc_runtime.text import printable

    for line in lines:
        print(printable(str(line)), flush=True)


def headline(candidate: Candidate) -> str:
    return f"#{candidate.number}  {candidate.state}  {candidate.name}"


def add_decision(parser: ArgumentParser) -> None:
    parser.add_argument("numbers", nargs="+", type=int, metavar="NUMBER", help="from `canc fleet list candidates`")
    parser.add_argument("--reason", default="", metavar="TEXT", help="for the history")
    add_server(parser)


def decide_each(options: Namespace, decide: Callable[[Fleet, int], Candidate]) -> None:
    with connect(options) as fleet:
        for number in dict.fromkeys(options.numbers):
            say(headline(decide(fleet, number)))
