"""A table as a C initialiser: what canc_signature_section.h would make of its section."""

from __future__ import annotations

import textwrap
from collections.abc import Iterable

import numpy as np

from canc.emit.c_text import block
from canc.signatures.index import ROOTS, STOP_ALL, Gate
from canc.signatures.rows import Row, Table

_FIRST_ROOT = 1024  # CANC_FIRST_ROOT


def initialiser(table: Table) -> list[str]:
    words: list[int] = []
    roots = np.zeros(ROOTS, int)
    for gate in table.index.gates:
        roots[np.arange(ROOTS) & gate.roots.mask == gate.roots.value] = _FIRST_ROOT + len(words)
        words += _gate_words(gate, table.rows)
    # A row of zeros is never reached, and C has no empty initialiser.
    rows = [f"{_braced(row)}," for row in table.rows] or ["{.signature = 0u}"]
    return [
        f".roots.shift = {table.index.shift}u,",
        _member("roots.by_id", (f"[0x{bits:03X}]={gate}," for bits, gate in enumerate(roots.tolist()) if gate)),
        _member("words", (f"{_braced(word)}," for word in words)),
        block(".patterns =", rows) + ",",
        _member("lists", (f"{place}," for place in table.index.lists)),
    ]


def _gate_words(gate: Gate, rows: list[Row]) -> list[int]:
    words = [gate.first | gate.length << 16, bool(gate.sieve)]
    words += [0, *np.frombuffer(gate.sieve, "<u4").tolist()] if gate.sieve else []
    words.append(len(gate.screens))
    for number, place in enumerate(gate.screens, 1):
        low, high = ((0, 0), (0, 0)) if place == STOP_ALL else rows[place].payload
        words += [len(gate.screens) - number, *low, *high]
    if gate.rate is None:
        return [*words, 0]
    rate = rows[gate.rate]
    return [*words, gate.rate + 1, *rate.id, *rate.header, rate.span, rate.more_than]


def _braced(value: int | tuple[object, ...]) -> str:
    return f"{{{', '.join(map(_braced, value))}}}" if isinstance(value, tuple) else f"0x{value:X}u"  # type: ignore[arg-type]


def _member(name: str, items: Iterable[str]) -> str:
    return block(f".{name} =", textwrap.wrap(" ".join(items) or "0", 112)) + ","
