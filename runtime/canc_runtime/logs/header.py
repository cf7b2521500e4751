"""Which column of a table is which, from its header and the user's mapping."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from canc_runtime.read_options import ReadOptions

OWN_COLUMNS = ("time", "id", "data", "label", "bus", "length", "flags")

# Best first: a table can have both a length and a length code.
_NAMES = {
    "time": "time timestamp timestampepoch abstime absolutetime ts t datetime timeoffset elapsed",
    "id": "id canid arbitrationid arbid addr address identifier canidentifier aid messageid msgid frameid",
    "data": "data payload datafield databytes bytes candata dat hexdata",
    "length": "length datalength len dlc datalen datalengthcode size",
    "bus": "bus channel buschannel interface chn canbus",
    "label": "label subclass class attack isattack anomaly attacktype flag",
    "extended": "extended isextendedid isextended ide ext",
    "remote": "remote isremoteframe isremote rtr",
    "error": "error iserrorframe iserror errorframe",
    "fd": "fd isfd canfd edl fdf",
    "brs": "brs bitrateswitch",
    "esi": "esi errorstateindicator",
    "direction": "direction dir rxtx txrx",
}
_UNITS = {
    **dict.fromkeys(("s", "sec", "secs", "seconds"), "s"),
    **dict.fromkeys(("ms", "msec", "millis", "milliseconds"), "ms"),
    **dict.fromkeys(("us", "usec", "micros", "microseconds"), "us"),
    **dict.fromkeys(("ns", "nanos", "nanoseconds"), "ns"),
}
_BASES = {"hex": "hex", "h": "hex", "dec": "decimal", "decimal": "decimal"}
_SUFFIXES = {"time": _UNITS, "id": _BASES, "data": _BASES}
_MICRO = re.compile("[\u00b5\u03bc\ufffd]")  # the last is what a Latin-1 micro sign decodes to
_BYTE = re.compile(r"(?:d|b|db|data|byte|databyte|payload)(\d+)")

# Layouts whose makers fixed the conventions, by the names that identify them.
_KNOWN = (
    ({"timestamp", "id", "extended", "bus", "len", "d1"}, {"time": "us", "id": "hex", "data": "hex"}),  # SavvyCAN
    ({"timestamp", "arbitrationid", "datafield", "attack"}, {"time": "s", "id": "hex"}),  # can-train-and-test
    ({"timestamp", "arbitrationid", "extended", "remote", "error", "dlc", "data"}, {"time": "s"}),  # python-can
    ({"time", "addr", "bus", "data"}, {"time": "s"}),  # cabana
    ({"timestampepoch", "buschannel", "id", "ide"}, {"time": "s", "id": "hex"}),  # CANedge
)


@dataclass
class Layout:
    """Positions count from 0. `stated` holds the time's unit and the ID's and data's bases, where they are known."""

    roles: dict[str, int]
    byte_columns: list[int] = field(default_factory=list)
    stated: dict[str, str] = field(default_factory=dict)
    own: bool = False  # canc's `time,id,data,label`
    may_be_base64: bool = False
    decimal_commas: bool = False  # as in a table that is separated by semicolons

    @property
    def missing(self) -> list[str]:
        found = {*self.roles, *(["data"] if self.byte_columns else [])}
        return [role for role in ("time", "id", "data") if role not in found]


def read_header(cells: Sequence[str], options: ReadOptions) -> Layout:
    names = [plain_name(cell) for cell in cells]
    mapped = _mapped(names, options.columns)
    layout = Layout(dict(mapped))
    for role, spellings in _NAMES.items():
        suffixes = _SUFFIXES.get(role, {})
        candidates = [name + suffix for name in spellings.split() for suffix in ("", *suffixes)]
        free = [names.index(name) for name in candidates if name in names and names.index(name) not in mapped.values()]
        if free and role not in options.columns:
            layout.roles[role] = free[0]
        if role in layout.roles and suffixes and layout.roles[role] < len(cells):
            layout.stated |= _stated(role, cells[layout.roles[role]])
    numbered = sorted((int(match[1]), at) for at, name in enumerate(names) if (match := _BYTE.fullmatch(name)))
    data = layout.roles.get("data")
    if data is None or (numbered and data == numbered[0][1]):
        layout.roles.pop("data", None)
        layout.byte_columns = [at for _, at in numbered]
    for needed, conventions in _KNOWN:
        if needed <= set(names):
            layout.stated = conventions | layout.stated
            layout.may_be_base64 = "remote" in needed
    layout.own = set(OWN_COLUMNS[:4]) <= set(names) - {""} <= set(OWN_COLUMNS)
    if "flags" in names and names.index("flags") not in layout.roles.values():
        layout.roles["flags"] = names.index("flags")
    return with_options(layout, options)


def with_options(layout: Layout, options: ReadOptions) -> Layout:
    given = {"time": options.time_unit, "id": options.id_base, "data": options.data_base}
    layout.stated |= {role: value for role, value in given.items() if value}
    return layout


def plain_name(cell: str) -> str:
    return re.sub(r"[^a-z0-9]", "", _MICRO.sub("u", cell.lower()))


def _mapped(names: list[str], columns: Mapping[str, str | int]) -> dict[str, int]:
    positions = {}
    for role, column in columns.items():
        if isinstance(column, int):
            positions[role] = column - 1
        elif plain_name(column) in names:
            positions[role] = names.index(plain_name(column))
    return {role: at for role, at in positions.items() if 0 <= at < len(names)}


def _stated(role: str, cell: str) -> dict[str, str]:
    """The unit or base that ends a name: `Time (ms)`, `time_us`, `TimeMs`, `ID hex`."""
    words = re.findall("[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", _MICRO.sub("u", cell)).lower())
    suffix = _SUFFIXES[role].get(words[-1]) if len(words) > 1 else None
    return {role: suffix} if suffix else {}
