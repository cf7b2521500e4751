"""The signature stage's table and call in C. The matcher itself is in canc_signatures.h."""

from __future__ import annotations

from collections.abc import Sequence

from canc.emit.c_text import block, c_bytes
from canc.signatures.model import Signatures
from canc.signatures.table import encode_table, table_initialiser
from canc_runtime.frames import split_stream


class SignatureCode:
    header = "canc_signatures.h"

    def __init__(self, signatures: Signatures, stage: str, prefix: str, buses: Sequence[str]) -> None:
        self._signatures, self._stage, self._symbol = signatures, stage, f"{prefix}_{stage}"
        self._prefix, self._buses = prefix, buses
        self._live: str | None = None  # the bank that holds the table, if a pack can replace it
        self._trials = len(signatures.signatures) if any(s.shadow for s in signatures.signatures) else 0

    def members(self) -> dict[str, str]:
        word = {f"{self._stage}_word": f"uint32_t {self._stage}_word"}  # 0, except during a step that matches
        return word if self._live else word | self._working_memory()

    def _working_memory(self) -> dict[str, str]:
        stage = self._stage
        members = {f"{stage}_progress": f"canc_progress {stage}_progress[{self._signatures.capacity}]"}
        if self._trials:
            members[f"{stage}_trials"] = f"canc_trial {stage}_trials[{self._trials}]"
            members[f"{stage}_round"] = f"canc_shadow_round {stage}_round"
        return members

    def types(self) -> str:
        return f"typedef CANC_SIGNATURE_TABLE({self._signatures.capacity}) {self._symbol}_table;\n"

    def definitions(self) -> str:
        stage, name = self._signatures, f"{self._symbol}_built_in"
        if self._live:  # as a pack's section: that is smaller, and the self-test then runs the code that reads one
            return f"static const uint8_t {name}[] = {c_bytes(encode_table(stage, stage.signatures, self._buses))};\n"
        return block(f"static const {self._symbol}_table {name} =", table_initialiser(stage, self._buses)) + ";\n"

    def ahead_of(self, inner: str, head: str) -> str:
        """Functions that match a frame and then call `inner`, which has the arguments of step. `head` starts the outer.

        Inside `inner`, the matcher would take registers from the other stages, at about 20 instructions a frame.
        """
        stage, stopped = self._stage, f"{self._symbol}_stopped"
        home = f"{self._live}.{stage}" if self._live else f"state->{stage}"
        source = f"{home}_table" if self._live else f"{self._symbol}_built_in"
        table = f"const {self._symbol}_table *const table = &{source};"
        conditions = ["match != CANC_NO_MATCH"]
        for bus, extended, id in map(split_stream, self._signatures.waived):
            conditions.append(f"!canc_is_on_id(frame, {bus}u, {int(extended)}u, 0x{id:X}u)")
        matched = [f"state->{stage}_word = CANC_LIVE_WORD(table, match);"]
        if self._trials:
            number = "CANC_SHADOW_WORD(table, match) & 0xFFFFu"
            matched.append(f"canc_note_shadow({home}_trials, {self._trials}u, {number}, frame);")
        walk = [
            table,
            f"const uint32_t match = CANC_WALK(table, {home}_progress, frame);",
            block("if (" + " &&\n    ".join(conditions) + ")", matched),
            f"const canc_verdict verdict = {inner}(state, frame);",
            f"state->{stage}_word = 0u;",
            "return verdict;",
        ]
        stops = f"CANC_GATE_STOPS(table, {home}_progress, frame)"
        gate = [table, block(f"if (CANC_RARELY({stops}))", [f"return {stopped}(state, frame);"])]
        parameters = f"({self._prefix}_state *state, const canc_frame *frame)"
        return (
            f"{block(f'CANC_SELDOM static canc_verdict {stopped}{parameters}', walk)}\n\n"
            f"{block(head + parameters, [*gate, f'return {inner}(state, frame);'])}\n"
        )

    def observe(self, stage_constant: str) -> list[str]:
        return [f"canc_report_match(state->{self._stage}_word, &{self._stage}_finding);"]

    def poll(self, stage_constant: str) -> None:
        return None

    def raising(self) -> list[str]:
        """Statements that run before `alert` is raised."""
        mark = f"canc_mark_alert(&state->alarms, &state->updates, &{self._live}.origin, &alert);"
        return [mark] if self._live else []

    def shadow_events(self, stage_constant: str, paced: bool) -> list[str]:
        """Expressions like `poll`'s. The last pack's bank still has matches to tell after a swap."""
        stage, expressions = self._stage, []
        for owner in ["state->banks[0].", "state->banks[1]."] if self._live else ["state->"] if self._trials else []:
            trials = f"{owner}{stage}_trials, {self._trials}u, {stage_constant}"
            call = f"canc_take_shadow({trials}, 0u, out)"
            call = f"canc_shadow_poll(&{owner}{stage}_round, {trials}, now_us, out)" if paced else call
            expressions.append(f"({call} &&\n     canc_mark_event(&{owner}origin, out))" if self._live else call)
        return expressions

    def take_packs(self, live: str) -> list[str]:
        """Read the table from the bank `live` from now on. Gives the members that each bank needs."""
        self._live, self._trials = live, self._signatures.capacity
        progress, *trials = self._working_memory().values()
        return [progress, f"{self._symbol}_table {self._stage}_table", *trials]  # both within one addition of the start

    def read_table(self) -> str:
        """An expression of `bank`, `section` and `length` that gives a canc_table_result."""
        return f"CANC_LOAD_SIGNATURES(&bank->{self._stage}_table, section, length, {len(self._signatures.classes())}u)"

    def forget(self) -> list[str]:
        """Statements that clear what `bank` has seen."""
        return [f"canc_pack_clear(&bank->{name}, sizeof(bank->{name}));" for name in self._working_memory()]
