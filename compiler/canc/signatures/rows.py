"""Signatures as the numbers in the device's table."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

from canc.signatures.index import Bits, Index, Key, build_index
from canc.signatures.model import Pattern, Signature, Signatures
from canc_runtime.errors import CancError
from canc_runtime.frames import CLASSIC_BYTES, ERROR, EXTENDED, MAX_EXTENDED_ID, MAX_STANDARD_ID, REMOTE
from canc_runtime.replay import ANOMALY
from canspec.diagnostics import suggest

_LEAD = 0x20000  # CANC_LEAD


class Role(IntEnum):
    """canc_role in canc_signatures.h."""

    COUNTED = 0
    ALONE = 1
    FIRST_STEP = 2
    MIDDLE_STEP = 3
    LAST_STEP = 4


class Row(NamedTuple):
    """canc_pattern in canc_signatures.h."""

    payload: tuple[Bits, Bits]
    id: Bits
    header: Bits
    span: int
    more_than: int
    signature: int
    label: int
    role: Role
    shadow: bool
    reach: int
    far: tuple[Bits, Bits]


@dataclass(frozen=True)
class Table:
    rows: list[Row]
    index: Index


def build_table(stage: Signatures, signatures: Sequence[Signature], buses: Sequence[str]) -> Table:
    """Labels are places in the stage's classes. A class that it lacks becomes `anomaly`."""
    if (needed := sum(len(signature.patterns) for signature in signatures)) > stage.capacity:
        raise CancError(f"the signatures have {needed} patterns, and the detector has room for {stage.capacity}")
    rows, classes = [], stage.classes()
    for number, signature in enumerate(signatures, 1):
        label = classes.index(signature.attack if signature.attack in classes else ANOMALY)
        rows += [_row(signature, step, number, label, buses) for step in range(len(signature.patterns))]
    return Table(rows, build_index(list(map(_key, rows)), stage.capacity))


def _key(row: Row) -> Key:
    payload = Bits(*(low | high << 32 for low, high in zip(*row.payload, strict=True)))
    return Key(row.id, payload, row.role in (Role.COUNTED, Role.FIRST_STEP) and not row.reach)


def _row(signature: Signature, step: int, number: int, label: int, buses: Sequence[str]) -> Row:
    pattern = signature.patterns[step]
    if pattern.bus is not None and pattern.bus not in buses:
        raise CancError(f"signature `{signature.name}`: there is no bus `{pattern.bus}`; {suggest(pattern.bus, buses)}")
    value, mask = (bytes(pattern.offset) + bytes.fromhex(text) for text in (pattern.payload, pattern.payload_mask))
    always_zero = MAX_EXTENDED_ID - MAX_STANDARD_ID if pattern.extended is False else 0
    role = _role(signature, step)
    # To a gate, a first step is a rate whose window has no length: each frame opens it anew.
    opens_only = role == Role.FIRST_STEP
    return Row(
        payload=_payload_words(value[:CLASSIC_BYTES], mask[:CLASSIC_BYTES]),
        id=Bits(pattern.id, pattern.id_mask | always_zero),
        header=_header(pattern, buses),
        span=0 if opens_only else (signature.within_us or 0) + _LEAD,
        more_than=1 if opens_only else signature.more_than or 0,
        signature=number,
        label=label,
        role=role,
        shadow=signature.shadow,
        reach=len(value),
        far=_payload_words(value[-CLASSIC_BYTES:], mask[-CLASSIC_BYTES:]),
    )


def _payload_words(value: bytes, mask: bytes) -> tuple[Bits, Bits]:
    bits = Bits(int.from_bytes(value, "little"), int.from_bytes(mask, "little"))
    return bits.part(0, 32), bits.part(32, 32)


def _header(pattern: Pattern, buses: Sequence[str]) -> Bits:
    """As canc_header lays it out."""
    flags = {ERROR: False, EXTENDED: pattern.extended, REMOTE: pattern.remote}
    parts = [Bits(wanted * flag << 8, flag << 8) for flag, wanted in flags.items() if wanted is not None]
    parts += [] if pattern.bus is None else [Bits(buses.index(pattern.bus), 0xFF)]
    parts += [] if pattern.length is None else [Bits(pattern.length << 16, 0xFF << 16)]
    return Bits(*map(sum, zip(*parts, strict=True)))


def _role(signature: Signature, step: int) -> Role:
    last = len(signature.patterns) - 1
    if not last:
        return Role.COUNTED if signature.more_than else Role.ALONE
    return {0: Role.FIRST_STEP, last: Role.LAST_STEP}.get(step, Role.MIDDLE_STEP)
