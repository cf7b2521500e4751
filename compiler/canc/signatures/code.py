"""The signature stage's table and call in C. The matcher itself is in canc_signatures.h."""

from __future__ import annotations

from collections.abc import Sequence

from canc.emit.c_text import block
from canc.signatures.model import Signatures
from canc.signatures.table import table_initialiser
from canc_runtime.frames import split_stream


class SignatureCode:
    header = "canc_signatures.h"

    def __init__(self, signatures: Signatures, stage: str, prefix: str, buses: Sequence[str]) -> None:
        self._signatures, self._stage, self._symbol = signatures, stage, f"{prefix}_{stage}"
        self._contents = table_initialiser(signatures, buses)

    def members(self) -> dict[str, str]:
        name = f"{self._stage}_progress"
        return {name: f"canc_progress {name}[{self._signatures.capacity}]"}

    def definitions(self) -> str:
        return (
            f"typedef CANC_SIGNATURE_TABLE({self._signatures.capacity}) {self._symbol}_table;\n\n"
            f"{block(f'static const {self._symbol}_table {self._symbol}_built_in =', self._contents)};\n"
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
            f"canc_report_match({stage}_alerts ? CANC_LIVE_WORD({table}, {stage}_match) : 0u, &{stage}_finding);",
        ]

    def poll(self, stage_constant: str) -> None:
        return None
