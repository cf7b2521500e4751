"""`canc run --pack` and `--fleet`: where a running detector gets its updates, and where it reports."""

from __future__ import annotations

import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from canc_runtime.errors import CancError

if TYPE_CHECKING:
    from canc_fleet.terminal import Terminal
    from canc_runtime import Artifact

_SETTINGS = ("ca", "hold", "evidence_frames", "queue_bytes", "check_in", "wait")


def add_updates(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("updates and fleets", "All but the first two are for --fleet.").add_argument
    add("--pack", action="append", default=[], type=Path, metavar="FILE", help="load a signed pack first")
    add("--fleet", metavar="URL", help="report alarms to this server, and take its updates")
    add("--token", type=Path, metavar="FILE", help="the terminal's, from `canc fleet enrol`")
    add("--state", type=Path, metavar="DIR", help="where it keeps its queue and packs")
    add("--ca", type=Path, metavar="FILE", help="trust only this authority's certificates")
    add("--hold", action="store_true", default=None, help="keep each update until `canc terminal accept`")
    add("--evidence-frames", type=int, metavar="N", help="alerted frames in a report, 0 to 64; default: 32")
    add("--queue-bytes", type=int, metavar="N", help="of reports to keep while offline; default: 64 MiB")
    add("--check-in", type=float, metavar="SECONDS", help="how often to ask for updates; default: 60")
    add("--wait", type=float, metavar="SECONDS", help="for the server, before a log and at the end; default: 5")


def check_updates(options: Namespace) -> None:
    if options.fleet is None:
        for name in ("token", "state", *_SETTINGS):
            if getattr(options, name) is not None:
                raise CancError(f"--{name.replace('_', '-')} is only for --fleet")
    elif options.pack:
        raise CancError("give either --pack or --fleet, since a fleet's terminal takes its packs from the server")
    elif not (options.token and options.state):
        raise CancError("--fleet needs --token FILE, from `canc fleet enrol`, and --state DIR, a folder of its own")
    elif (out := options.verdicts) and out.resolve().parent == options.state.resolve() and out.suffix != ".csv":
        raise CancError(f"{out} could replace one of the terminal's own files; name it .csv, or put it elsewhere")


@contextmanager
def joined(artifact: Artifact, options: Namespace) -> Iterator[Terminal | None]:
    if options.fleet is None:
        yield None
        return
    from canc_fleet.terminal import Terminal

    settings = {name: value for name in _SETTINGS if (value := getattr(options, name)) is not None}
    with Terminal(artifact, options.fleet, options.token, options.state, **settings) as terminal:
        yield terminal
    version = f"version {terminal.loaded}" if terminal.loaded else "no update loaded"
    print(
        f"{terminal.sent:,} reports sent, {terminal.waiting:,} queued, {terminal.lost:,} lost; {version}",
        file=sys.stderr,
    )
