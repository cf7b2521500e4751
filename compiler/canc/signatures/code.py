"""The signature stage's table and call in C. The matcher itself is in canc_signatures.h."""

from __future__ import annotations

import textwrap
from collections.abc import Sequence

from canc.emit.c_text import block
from canc.signatures.index import CELLS_A_PATTERN
from canc.signatures.model import Signatures
from canc.signatures.table import build_table
from canc_runtime.frames import split_stream


class SignatureCode:
    header = "canc_signatures.h"

    def __init__(self, signatures: Signatures, stage: str, prefix: str, buses: Sequence[str]) -> None:
        self._signatures, self._stage, self._symbol = signatures, stage, f"{prefix}_{stage}"
        self._table = build_table(signatures, buses)

    def members(self) -> dict[str, str]:
        name = f"{self._stage}_progress"
        return {name: f"canc_progress {name}[{self._signatures.capacity}]"}

    def definitions(self) -> str:
        capacity, index = self._signatures.capacity, self._table.index
        # A row of zeros is never reached, and C has no empty initialiser.
        rows = [f"{_initialiser(row)}," for row in self._table.rows] or ["{.signature = 0u}"]
        gates = [f"{_initialiser(gate)}," for gate in index.gates] or ["{.bare = 0u}"]
        roots = [f"[0x{bits:03X}]={gate}," for bits, gate in enumerate(index.roots) if gate] or ["0"]
        contents = [
            block(".roots =", _filled(roots)) + ",",
            block(".gates =", gates) + ",",
            block(".patterns =", rows) + ",",
            block(".cells =", _filled([f"0x{cell:X}," for cell in index.cells])) + ",",
            f".shift = {index.shift}u,",
        ]
        return (
            f"typedef CANC_SIGNATURE_TABLE({capacity}, {CELLS_A_PATTERN * capacity}) {self._symbol}_table;\n\n"
            f"{block(f'static const {self._symbol}_table {self._symbol}_built_in =', contents)};\n"
        )

    def observe(self, stage_constant: str) -> list[str]:
        stage, table = self._stage, f"{self._stage}_table"
        conditions = [f"CANC_RARELY({stage}_match != CANC_NO_MATCH)"]
        for bus, extended, id in map(split_stream, self._signatures.waived):
            conditions.append(f"!canc_is_on_id(frame, {bus}u, {int(extended)}u, 0x{id:X}u)")
        return [
            f"const {self._symbol}_table *const {table} = &{self._symbol}_built_in;",
            f"const uint32_t {stage}_match = CANC_MATCH_SIGNATURES({table}, state->{stage}_progress, frame);",
            f"const bool {stage}_alerts = " + " &&\n    ".join(conditions) + ";",
            f"canc_report_match({stage}_alerts ? canc_match_word(&{table}->patterns[{stage}_match]) : 0u, "
            f"&{stage}_finding);",
        ]

    def poll(self, stage_constant: str) -> None:
        return None


def _initialiser(value: object) -> str:
    if isinstance(value, tuple):
        return f"{{{', '.join(map(_initialiser, value))}}}"
    return f"0x{value:X}u" if isinstance(value, int) else str(value)


def _filled(words: Sequence[str]) -> list[str]:
    return textwrap.wrap(" ".join(words), 112, break_on_hyphens=False)
