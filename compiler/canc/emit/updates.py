"""What a detector that loads packs has beside its stages: two banks of tables, and the calls that swap them."""

from __future__ import annotations

from collections.abc import Mapping

from canc.detector import Detector
from canc.emit.c_text import block, c_bytes, lines, render
from canc.emit.profile import ProfileCode
from canc.rule_stage import StageCode
from canc.signatures.code import SignatureCode
from canc_runtime.packs import VARIANT_BYTES

_LIVE = "(*state->live)"


class UpdatesCode:
    """Making one turns the stages that a pack updates to the live bank, so do that before asking for their code."""

    def __init__(self, detector: Detector, codes: Mapping[str, StageCode], stage_constants: Mapping[str, str]) -> None:
        self._entry = entry = detector.interface["updates"]
        self._prefix, self._constants = detector.prefix, stage_constants
        signatures = codes[entry["stage"]]
        assert isinstance(signatures, SignatureCode)
        self._signatures = signatures
        self._profiles = {
            s: code for s, code in codes.items() if s in entry["limits"] and isinstance(code, ProfileCode)
        }
        self._bank = [*signatures.take_packs(_LIVE), "canc_origin origin"]
        self._bank += [member for code in self._profiles.values() for member in code.take_limits(_LIVE)]

    @property
    def stage(self) -> str:
        return self._entry["stage"]

    def pointer(self) -> str:
        """The member that every step reads, which belongs near the start of the state."""
        return f"{self._prefix}_bank *live"

    def members(self) -> dict[str, str]:
        return {"updates": "canc_updates updates", "banks": f"{self._prefix}_bank banks[2]"}

    def bank_type(self) -> str:
        members = lines(f"{member};" for member in self._bank)
        comment = "/* All that a pack replaces. Step reads one bank while load fills the other. */"
        return f"{comment}\ntypedef struct {{\n{members}\n}} {self._prefix}_bank;\n"

    def declarations(self) -> str:
        return render("updates.h", prefix=self._prefix, variant=self._entry["variant"], layout=self._entry["layout"])

    def definitions(self) -> str:
        entry = self._entry
        variant = entry["variant"].encode().ljust(VARIANT_BYTES, b"\0")
        trust = [block(".roots =", (f"{c_bytes(bytes.fromhex(key))}," for key in entry["keys"])) + ","]
        trust += [f".variant = {c_bytes(variant)},", f".layout = {c_bytes(bytes.fromhex(entry['layout']))},"]
        limits = [
            block(
                f"if (found->type == CANC_SECTION_LIMITS && found->stage == {self._constants[stage]})",
                [f"return {code.read_limits()} ? CANC_PACK_OK : CANC_PACK_BAD_LIMITS;"],
            )
            for stage, code in self._profiles.items()
        ]
        return render(
            "updates.c",
            prefix=self._prefix,
            trust=lines([*trust, f".root_count = {len(entry['keys'])}u,"]),
            stage=self._constants[self.stage],
            read_signatures=self._signatures.read_table(),
            read_limits=lines(limits),
            built_in_limits=lines(self._built_in_limits()),
            forget=lines(self._signatures.forget(), 2),
        )

    def start(self) -> list[str]:
        """Statements for init, which has zeroed the state."""
        bank = f"{self._prefix}_bank *const bank = &state->banks[0];"
        table = f"{self._prefix}_{self.stage}_built_in"
        read = f"(void){self._prefix}_pack_signatures(bank, {table}, sizeof({table}));"
        return [bank, read, *self._built_in_limits(), "state->live = bank;"]

    def _built_in_limits(self) -> list[str]:
        return [statement for code in self._profiles.values() for statement in code.built_in_limits()]
