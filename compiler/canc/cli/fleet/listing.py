"""List terminals, reports, candidates, releases, operators or the history."""

from __future__ import annotations

import json
import time
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import TYPE_CHECKING, Any

from canc.cli.fleet.options import add_server, connect, headline, say
from canc_runtime.errors import CancError

if TYPE_CHECKING:
    from canc_fleet.messages import Candidate

NAME = "list"
_REPORTS = 50
_YEAR_10000 = 253_402_300_800

_COLUMNS: dict[str, dict[str, Callable[[Any], object]]] = {
    "terminals": {
        "Terminal": lambda t: t.name,
        "Variant": lambda t: t.variant,
        "Loaded": lambda t: _rank(t.status and t.status.loaded),
        "Held": lambda t: _rank(t.status and t.status.held),
        "Newest": lambda t: _rank(t.newest),
        "Reports": lambda t: t.reports,
        "Last seen": lambda t: _moment(t.seen_at),
        "Note": lambda t: "revoked" if t.revoked else (t.status and t.status.refusal) or "",
    },
    "reports": {
        "Received": lambda r: _moment(r.received_at),
        "Terminal": lambda r: r.terminal,
        "Kind": lambda r: r.event.kind,
        "ID": lambda r: r.event.id or "-",
        "Frames": lambda r: r.event.frames,
        "Event": lambda r: f"{r.event.verdict or r.event.rule}: {r.event.message}",
    },
    "releases": {
        "Release": lambda r: _rank(r.rank),
        "Variant": lambda r: r.variant,
        "Layout": lambda r: r.layout[:8],
        "Signatures": lambda r: len(r.signatures),
        "Published": lambda r: _moment(r.released_at),
        "By": lambda r: r.released_by,
        "Note": lambda r: "withdrawn" if r.withdrawn else "",
    },
    "operators": {
        "Operator": lambda o: o.name,
        "Enrolled": lambda o: _moment(o.enrolled_at),
        "Note": lambda o: "revoked" if o.revoked else "",
    },
    "history": {
        "When": lambda h: _moment(h.done_at),
        "Operator": lambda h: h.operator,
        "Action": lambda h: h.action,
        "Subject": lambda h: h.subject,
        "Detail": lambda h: h.detail,
    },
}


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("what", choices=["candidates", *_COLUMNS])
    parser.add_argument("--variant", help="only those of this variant")
    parser.add_argument("--all", action="store_true", help=f"closed candidates too, and over {_REPORTS} reports")
    parser.add_argument("--json", action="store_true", help="one object a line")
    add_server(parser)


def execute(options: Namespace) -> None:
    if options.variant is not None and options.what in ("operators", "history"):
        raise CancError("--variant is for terminals, reports, candidates and releases")
    with connect(options) as fleet:
        fetch = getattr(fleet, options.what)
        most = _REPORTS if options.what == "reports" and not options.all else None
        # Never a list, as a fleet's reports with their frames take gigabytes.
        items = islice(fetch() if options.variant is None else fetch(options.variant), most)
        for line in _lines(items, options):
            say(line)


def _lines(items: Iterable[Any], options: Namespace) -> Iterable[str]:
    if options.what == "candidates" and not options.all:
        items = (item for item in items if item.state not in ("rejected", "retired"))
    if options.json:
        return (json.dumps(item.model_dump()) for item in items)
    if options.what == "candidates":
        lines = [line for item in items for line in _candidate(item)]
    else:
        lines = _table(_COLUMNS[options.what], items)
    return lines or [f"no {options.what}"]


def _candidate(candidate: Candidate) -> Iterator[str]:
    yield headline(candidate)
    backing = f"reports {candidate.reports:,}, terminals {candidate.terminals:,}, priority {candidate.priority}"
    lines = [f"{candidate.variant}: {backing}", *candidate.text.split("\n"), candidate.note]
    yield from (f"    {line}" for line in lines if line and line != "cansig 1")


def _table(columns: dict[str, Callable[[Any], object]], items: Iterable[object]) -> list[str]:
    rows = [list(columns), *([str(cell(item)) for cell in columns.values()] for item in items)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows] if rows[1:] else []


def _rank(rank: tuple[int, int, int] | None) -> str:
    from canc_runtime.packs import Rank

    return str(Rank(*rank)) if rank else "-"


def _moment(seconds: int | None) -> str:
    return time.strftime("%F %R", time.localtime(seconds)) if seconds and 0 < seconds < _YEAR_10000 else "-"
