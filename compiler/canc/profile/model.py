"""The learned profile, as it is stored in an artifact. Times are microseconds."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

from pydantic import BaseModel

from canc.rule_stage import Learned, StageCode
from canc_runtime.frames import format_id

Format = Literal["classic", "fd", "remote"]


class Multiplexer(BaseModel):
    byte: int
    shift: int
    bits: int


class Message(BaseModel):
    """One ID on one bus. canc_profile.h says what each limit does."""

    bus: str
    id: str
    frames_seen: int
    formats: list[Format]
    shortest: int
    longest: int
    periodic: bool
    period: int
    tolerance: int
    credit: int = 0
    jitter: int = 0
    deadline: int = 0
    usual_flips: int = 0
    multiplexer: Multiplexer | None = None

    @property
    def extended(self) -> bool:
        return self.id == format_id(self.number, extended=True)

    @property
    def number(self) -> int:
        return int(self.id, 16)


class Profile(Learned):
    silence: dict[str, int]  # for each bus, the gap that means it has stopped
    messages: list[Message]

    def code(self, stage: str, prefix: str, buses: Sequence[str]) -> StageCode:
        from canc.emit.profile import ProfileCode

        return ProfileCode(self, stage, prefix, buses)
