"""What the signature stage knows."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from pydantic import BaseModel

from canc.rule_stage import Learned
from canc_runtime.constants import ANOMALY

if TYPE_CHECKING:
    from canc.rule_stage import StageCode

MAX_NAME = 64  # characters, of a signature or a class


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
    shadow: bool = False  # on trial: a match is reported, and changes no verdict

    def with_shadow(self, shadow: bool) -> Signature:
        return self.model_copy(update={"shadow": shadow})


class Signatures(Learned):
    capacity: int
    signatures: list[Signature]
    reserved_classes: list[str] = []  # for the signatures of later packs
    waived: list[int] = []  # streams
    normal_frames: int = 0
    normal_matches: dict[str, int] = {}  # by signature

    def code(self, stage: str, prefix: str, buses: Sequence[str]) -> StageCode:
        from canc.signatures.code import SignatureCode

        return SignatureCode(self, stage, prefix, buses)

    def classes(self) -> list[str]:
        """Sorted, so that builds with the same classes take the same packs. The first stands for any other."""
        named = {*(signature.attack for signature in self.signatures), *self.reserved_classes}
        return [ANOMALY, *sorted(named - {ANOMALY})]

    def details(self) -> list[str]:
        return [signature.name for signature in self.signatures]
