"""Signatures as the numbers in the device's table."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from canc.signatures.index import Bits, Group, Index, build_index, payload_words
from canc.signatures.model import Pattern, Signature, Signatures
from canc_runtime.errors import CancError
from canc_runtime.frames import CLASSIC_BYTES, ERROR, EXTENDED, MAX_EXTENDED_ID, MAX_STANDARD_ID, REMOTE
from canspec.diagnostics import suggest

_LEAD = 0x20000  # CANC_LEAD


class Row(NamedTuple):
    """canc_pattern in canc_signatures.h."""

    payload: tuple[Bits, Bits]
    id: Bits
    header: Bits
    span: int
    more_than: int
    signature: int
    label: int
    role: str
    reach: int
    far_start: int
    far_value: tuple[int, ...]
    far_mask: tuple[int, ...]


@dataclass(frozen=True)
class Table:
    rows: list[Row]
    index: Index


def build_table(stage: Signatures, buses: Sequence[str]) -> Table:
    rows: list[Row] = []
    groups: list[Group] = []
    classes = stage.classes()
    for number, signature in enumerate(stage.signatures, 1):
        steps = []
        for step in range(len(signature.patterns)):
            row = _row(signature, step, number, classes.index(signature.attack), buses)
            value, mask = (id | low << 32 | high << 64 for id, low, high in zip(row.id, *row.payload, strict=True))
            steps.append(Group((len(rows),), value, mask, bare=not row.reach))
            rows.append(row)
        # A frame that could match two steps must meet the later one first, or it would take both.
        ordered = any(first.overlaps(second) for first, second in itertools.pairwise(steps))
        groups += [functools.reduce(Group.then, reversed(steps))] if ordered else steps
    return Table(rows, build_index(groups, stage.capacity))


def _row(signature: Signature, step: int, number: int, label: int, buses: Sequence[str]) -> Row:
    pattern = signature.patterns[step]
    if pattern.bus is not None and pattern.bus not in buses:
        raise CancError(f"signature `{signature.name}`: there is no bus `{pattern.bus}`; {suggest(pattern.bus, buses)}")
    value, mask = (bytes(pattern.offset) + bytes.fromhex(text) for text in (pattern.payload, pattern.payload_mask))
    near = [int.from_bytes(part[:CLASSIC_BYTES], "little") for part in (value, mask)]
    far_start = max(CLASSIC_BYTES, pattern.offset)
    always_zero = MAX_EXTENDED_ID - MAX_STANDARD_ID if pattern.extended is False else 0
    return Row(
        payload=payload_words(*near),
        id=Bits(pattern.id, pattern.id_mask | always_zero),
        header=_header(pattern, buses),
        span=(signature.within_us or 0) + _LEAD,
        more_than=signature.more_than or 0,
        signature=number,
        label=label,
        role=_role(signature, step),
        reach=len(value),
        far_start=far_start,
        far_value=tuple(value[far_start:]) or (0,),
        far_mask=tuple(mask[far_start:]) or (0,),
    )


def _header(pattern: Pattern, buses: Sequence[str]) -> Bits:
    """As canc_header lays it out."""
    flags = {ERROR: False, EXTENDED: pattern.extended, REMOTE: pattern.remote}
    parts = [Bits(wanted * flag << 8, flag << 8) for flag, wanted in flags.items() if wanted is not None]
    parts += [] if pattern.bus is None else [Bits(buses.index(pattern.bus), 0xFF)]
    parts += [] if pattern.length is None else [Bits(pattern.length << 16, 0xFF << 16)]
    return Bits(*map(sum, zip(*parts, strict=True)))


def _role(signature: Signature, step: int) -> str:
    last = len(signature.patterns) - 1
    if not last:
        return "CANC_COUNTED" if signature.more_than else "CANC_ALONE"
    return {0: "CANC_FIRST_STEP", last: "CANC_LAST_STEP"}.get(step, "CANC_MIDDLE_STEP")
