"""What the signature stage knows."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from pydantic import BaseModel

from canc.rule_stage import Learned

if TYPE_CHECKING:
    from canc.rule_stage import StageCode


class Pattern(BaseModel):
    """What one frame must be like. None stands for anything."""

    bus: str | None
    id: int
    id_mask: int
    extended: bool | None
    remote: bool | None
    length: int | None
    offset: int  # of `payload` in the frame
    payload: str  # in hex, like its mask
    payload_mask: str


class Signature(BaseModel):
    name: str
    attack: str
    patterns: list[Pattern]  # several for a sequence
    more_than: int | None
    within_us: int | None


class Signatures(Learned):
    capacity: int
    signatures: list[Signature]
    waived: list[int] = []  # streams
    normal_frames: int = 0
    normal_matches: dict[str, int] = {}  # by signature

    def code(self, stage: str, prefix: str, buses: Sequence[str]) -> StageCode:
        from canc.signatures.code import SignatureCode

        return SignatureCode(self, stage, prefix, buses)

    def classes(self) -> list[str]:
        return list(dict.fromkeys(signature.attack for signature in self.signatures))

    def details(self) -> list[str]:
        return [signature.name for signature in self.signatures]
