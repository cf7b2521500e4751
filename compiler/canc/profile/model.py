"""The learned profile, as it is stored in an artifact. Times are microseconds; canc_message.h explains each limit."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

from pydantic import BaseModel

from canc.payload.checksums import Checksum as PayloadChecksum
from canc.payload.checksums import Method
from canc.payload.fields import Field
from canc.rule_stage import Learned, StageCode
from canc_runtime.frames import SECOND, spells_extended

Format = Literal["classic", "fd", "remote"]
Kind = Literal["periodic", "two_rate", "event_driven"]
Extras = Literal["none", "presumed", "on_change", "any"]

LONGEST_WAIT = 300 * SECOND


class Bits(BaseModel):
    byte: int
    shift: int
    bits: int

    @property
    def field(self) -> Field:
        return Field(8 * self.byte + self.shift, self.bits)


class Counter(Bits):
    first: int
    modulus: int
    step: int
    stated: bool = False


class Checksum(Bits):
    method: Method
    constant: int
    polynomial: int = 0
    suffix_bytes: int = 0
    length: int
    stated: bool = False  # by the spec, and so an alarm on the first wrong frame
    certain: bool = False  # checked even when bits move that never did in training

    @property
    def formula(self) -> PayloadChecksum:
        return PayloadChecksum(self.field, self.method, self.constant, self.polynomial, self.suffix_bytes)


class Multiplexer(Bits):
    pages: list[int] | None = None  # None where training does not show that it has seen them all


class Message(BaseModel):
    """One ID on one bus."""

    bus: str
    id: str
    name: str | None = None
    frames_seen: int
    formats: list[Format]
    shortest: int
    longest: int
    kind: Kind = "event_driven"
    period: int = 0
    tolerance: int = 0
    credit: int = 0
    spread: int = 0
    jitter: int = 0
    deadline: int = 0
    extras: Extras = "none"
    burst: int = 0
    refill: int = 0
    counter: Counter | None = None
    checksum: Checksum | None = None
    multiplexer: Multiplexer | None = None
    # In hex, of the payload folded to 8 bytes by XOR.
    busy: str = "00" * 8
    fixed: str = "00" * 8
    fixed_value: str = "00" * 8
    usual_flips: int = 64
    disabled: dict[str, str] = {}  # each rule that is off for this ID, and why

    @property
    def periodic(self) -> bool:
        return self.period > 0

    @property
    def extended(self) -> bool:
        return spells_extended(self.id)

    @property
    def number(self) -> int:
        return int(self.id, 16)

    @property
    def slot(self) -> tuple[str, str]:
        return self.bus, self.id.upper()


class BusLimits(BaseModel):
    stall: int
    silence: int
    error_burst: int
    remote_burst: int


class Profile(Learned):
    startup: int
    shutdown: int
    buses: dict[str, BusLimits]
    messages: list[Message]

    def limits_layout(self) -> dict[str, object]:
        """All that a pack's limits mean by their places."""
        from canc.profile.section import SECTION_FORMAT

        return {"format": SECTION_FORMAT, "slots": [message.slot for message in self.messages]}

    def code(self, stage: str, prefix: str, buses: Sequence[str]) -> StageCode:
        from canc.emit.profile import ProfileCode

        return ProfileCode(self, stage, prefix, buses)
