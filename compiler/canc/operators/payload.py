"""Parts of a payload, as a `message` block describes them."""

from __future__ import annotations

from typing import Annotated, ClassVar, Literal, Self

from pydantic import Field, model_validator

from canc.language.arguments import Form, Mistake
from canc.language.operator import Operator

Octet = Annotated[int, Field(ge=0, le=255)]


class _InOneByte(Operator):
    byte: Annotated[int, Field(ge=0, le=63)] = Field(description="the byte of the payload, from 0")
    bits: Annotated[int, Field(ge=1, le=8)] = Field(default=8, description="how many bits")
    shift: Annotated[int, Field(ge=0, le=7)] = Field(0, description="the place of its lowest bit in the byte")

    @model_validator(mode="after")
    def _fits_its_byte(self) -> Self:
        if self.shift + self.bits > 8:
            raise Mistake(f"{self.bits} bits from bit {self.shift} leave the byte", "lower `bits` or `shift`")
        return self


class Bits(_InOneByte):
    """Some bits of one byte."""

    keyword: ClassVar = "field"


class CounterRule(_InOneByte):
    """A field that moves by `step` in every frame, through `modulus` values from `first` up."""

    keyword: ClassVar = "counter"
    step: Annotated[int, Field(ge=1, le=255)] = Field(default=1, description="what each frame adds")
    modulus: Annotated[int, Field(ge=2, le=256)] | None = Field(
        default=None, description="how many values it goes through; else all from `first` up"
    )
    first: Octet = Field(default=0, description="its lowest value")

    @model_validator(mode="after")
    def _fits_its_bits(self) -> Self:
        modulus = self.modulus or (1 << self.bits) - self.first
        if not self.step < modulus <= (1 << self.bits) - self.first:
            raise Mistake(f"this count does not fit {self.bits} bits", "check `step`, `modulus` and `first`")
        return self


class ChecksumRule(_InOneByte):
    """A byte or nibble computed from the rest of the payload. Left out, `constant` is learned."""

    keyword: ClassVar = "checksum"
    method: Literal["sum", "negated_sum", "xor", "crc", "reflected_crc"] = Field(
        default="sum", description="how it is computed"
    )
    polynomial: Annotated[Octet, Form("a whole number", default="0x1D")] = Field(
        default=0x1D, description="that of a CRC"
    )
    constant: Octet | None = Field(default=None, description="what is mixed in beside the payload; else learned")

    @model_validator(mode="after")
    def _is_a_byte_or_nibble(self) -> Self:
        if (self.bits, self.shift) not in ((8, 0), (4, 0), (4, 4)) or (self.bits == 4 and "crc" in self.method):
            raise Mistake("a sum or XOR takes a byte or a nibble, and a CRC a byte", "check `bits` and `shift`")
        return self
