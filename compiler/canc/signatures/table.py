"""The two forms in which a table reaches a device: a section of a pack, and constants in C."""

from __future__ import annotations

import struct
from collections.abc import Sequence

from canc.signatures.index import ROOTS, Gate
from canc.signatures.initialiser import initialiser
from canc.signatures.model import Signature, Signatures
from canc.signatures.rows import Role, Row, build_table
from canc_runtime.frames import CLASSIC_BYTES

TABLE_FORMAT = 1  # of the section. It is part of a detector's layout.


def table_initialiser(stage: Signatures, buses: Sequence[str]) -> list[str]:
    """The lines between the braces of a CANC_SIGNATURE_TABLE that holds the stage's own signatures."""
    return initialiser(build_table(stage, stage.signatures, buses))


def encode_table(stage: Signatures, signatures: Sequence[Signature], buses: Sequence[str]) -> bytes:
    """The section that puts these signatures in place of the stage's own. canc_signature_section.h reads it."""
    table = build_table(stage, signatures, buses)
    index = table.index
    parts = [struct.pack("<4H", len(table.rows), len(index.lists), len(index.gates), index.shift)]
    parts += [*map(_encode_row, table.rows), struct.pack(f"<{len(index.lists)}H", *index.lists)]
    return b"".join([*parts, *map(_encode_gate, index.gates)])


def _encode_row(row: Row) -> bytes:
    head = struct.pack("<H4B2I", row.signature, row.label, row.role, row.shadow, row.reach, *row.id)
    words = [] if row.role == Role.ALONE else [row.span, row.more_than]
    for bits, start in zip((*row.payload, *row.far), (0, 4, CLASSIC_BYTES, CLASSIC_BYTES), strict=True):
        words += bits if row.reach > start else ()
    return head + b"".join(part.to_bytes(3, "little") for part in row.header) + struct.pack(f"<{len(words)}I", *words)


def _encode_gate(gate: Gate) -> bytes:
    roots, rate = (gate.roots.value, ROOTS - 1 - gate.roots.mask), 0 if gate.rate is None else gate.rate + 1
    head = struct.pack("<5H2B", *roots, gate.first, gate.length, rate, bool(gate.sieve), len(gate.screens))
    return head + gate.sieve + struct.pack(f"<{len(gate.screens)}H", *(place + 1 for place in gate.screens))
