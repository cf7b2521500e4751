"""What the protocol stage knows. IDs, addresses and NAMEs are hex, as logs spell them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from pydantic import BaseModel

from canc.protocols.addressing import ADDRESS_CLAIMED, TP_CONTROL, TP_DATA, is_reserved_for_diagnostics, j1939_format
from canc.protocols.causes import PROTOCOL_CAUSES, UNKNOWN_SERVICE, refusal
from canc.protocols.services import SERVICES
from canc.rule_stage import Learned
from canc_runtime.frames import format_id, split_stream

if TYPE_CHECKING:
    from canc.rule_stage import StageCode


class J1939(BaseModel):
    names: dict[str, list[str]]  # for every source address seen, the NAMEs that claimed it
    sessions: int
    claims_a_second: int


class BusProtocols(BaseModel):
    name: str
    diagnostic_ids: list[str] = []  # beside the reserved ones
    ordinary_ids: list[str] = []  # reserved for diagnostics, but used for something else
    waived: dict[str, list[str]] = {}  # rules, by ID
    j1939: J1939 | None = None

    def rule_for(self, id: int, extended: bool) -> str | None:
        """The rule that looks at this ID's frames."""
        spelled = format_id(id, extended)
        if spelled in self.diagnostic_ids:
            return "diagnostic"
        if is_reserved_for_diagnostics(extended, id):
            return None if spelled in self.ordinary_ids else "diagnostic"
        if not (self.j1939 and extended):
            return None
        return {TP_DATA: "transport", TP_CONTROL: "transport", ADDRESS_CLAIMED: "address_claim"}.get(j1939_format(id))


class Protocols(Learned):
    allow: dict[str, list[int] | None]  # each service's sub-functions, or None for all
    requests_a_second: int
    other_frames_a_second: int
    buses: list[BusProtocols]  # in the detector's order
    notes: list[str] = []  # what the rules found in the training data

    def code(self, stage: str, prefix: str, buses: Sequence[str]) -> StageCode:
        from canc.protocols.code import ProtocolCode

        return ProtocolCode(self, stage, prefix)

    def claims(self, stream: int) -> bool:
        number, extended, id = split_stream(stream)
        if number >= len(self.buses):
            return False
        bus = self.buses[number]
        rule = bus.rule_for(id, extended)
        if bus.j1939 and rule == "transport":
            return f"{id & 0xFF:02X}" in bus.j1939.names or rule in bus.waived.get(format_id(id, extended), ())
        return rule is not None

    def details(self) -> list[str]:
        return [*PROTOCOL_CAUSES, UNKNOWN_SERVICE, *map(refusal, SERVICES)]
