"""Operators that turn a frame into features. The features are integers that a float holds exactly."""

from __future__ import annotations

from typing import Annotated, ClassVar, Literal

from pydantic import Field

from canc.encoding import Column
from canc.language.arguments import Microseconds, OneOrMany
from canc.language.operator import FixedEncoder, Pipeline, reference
from canc.language.types import ProfileFindings

_FIELDS = {
    "gap": [Column("gap", "canc_exact((int32_t)clock->gap)")],
    # 29 bits do not fit a float, so an ID is its two parts on the wire.
    "id": [Column("id", "canc_base_id(frame)"), Column("id_extension", "canc_id_extension(frame)")],
    "bus": [Column("bus", "(float)frame->bus")],
    "flags": [Column(flag.lower(), f"(float)((frame->flags & CANC_{flag}) != 0u)") for flag in ("REMOTE", "FD")],
    "length": [Column("length", "(float)frame->length")],
}


class Fields(FixedEncoder):
    """The frame's own fields. A payload byte past the frame's length is missing."""

    keyword: ClassVar = "fields"
    names: Annotated[
        list[Literal["gap", "id", "bus", "flags", "length", "payload"]], OneOrMany, Field(min_length=1)
    ] = Field(description="`gap` is microseconds since the bus's last frame; `id` is two columns, base and extension")
    payload_bytes: Annotated[int, Field(ge=1, le=64)] = Field(
        default=8, description="how many bytes `payload` stands for"
    )

    def columns(self) -> list[Column]:
        payload = [Column(f"byte_{n}", f"canc_byte(frame, {n}u)", missing=True) for n in range(self.payload_bytes)]
        return [column for name in dict.fromkeys(self.names) for column in _FIELDS.get(name, payload)]


class Bits(FixedEncoder):
    """The frame's fields as single bits, the most significant first. Bytes past the frame's length are zero."""

    keyword: ClassVar = "bits"
    names: Annotated[list[Literal["gap", "id", "payload"]], OneOrMany, Field(min_length=1)] = Field(
        description="the fields; `gap` has 16 bits, and `payload` the 64 of its first 8 bytes"
    )
    id_bits: Literal[11, 16, 29] = Field(16, description="11 and 16 hold the base ID; 29 adds the extension after it")
    gap_unit: Annotated[Microseconds, Field(ge=1, le=1_000_000)] = Field(1, description="one count of the 16 gap bits")

    def columns(self) -> list[Column]:
        identifier = "canc_wire_id(frame)" if self.id_bits == 29 else "canc_wire_id(frame) >> 18"
        words = {
            "gap": [Column("gap", f"canc_gap_counts(clock->gap, {self.gap_unit}u)", bits=16)],
            "id": [Column("id", identifier, bits=self.id_bits)],
            "payload": [Column(f"bytes_{n}_to_{n + 3}", f"canc_four_bytes(frame, {n}u)", bits=32) for n in (0, 4)],
        }
        return [column for name in dict.fromkeys(self.names) for column in words[name]]


class Residuals(FixedEncoder):
    """How far the frame is from what a profile expects of its ID. It holds no ID and no payload value."""

    keyword: ClassVar = "residuals"
    profile: Annotated[Pipeline, reference(ProfileFindings, "a profile")] = Field(
        description="what the frame is compared with"
    )

    def profiles(self) -> list[Pipeline]:
        return [self.profile]

    def columns(self) -> list[Column]:
        finding = f"{self.profile.name}_evidence"
        timed = {
            "periodic": f"(float)({finding}.message->period != 0)",
            "gap_permille": f"canc_permille({finding}.gap, {finding}.message->period)",
            "lateness_permille": f"canc_permille({finding}.lateness, {finding}.message->period)",
            "earlier_lateness_permille": f"canc_permille({finding}.earlier_lateness, {finding}.message->period)",
            "jitter_permille": f"canc_permille({finding}.message->jitter, {finding}.message->period)",
            "flipped_bits": f"(float){finding}.flips",
            "extra_flipped_bits": f"(float)((int32_t){finding}.flips - {finding}.message->usual_flips)",
        }
        return [
            Column(
                "broken_rule",
                f"(float)({self.profile.name}_finding.blames_back != 0u ? 0u : {self.profile.name}_finding.alert.rule)",
            ),
            *(Column(name, f"{finding}.timed ? {value} : canc_missing()", True) for name, value in timed.items()),
        ]
