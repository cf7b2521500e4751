"""Parts of a payload, as a `message` block describes them."""

from __future__ import annotations

from typing import Annotated, ClassVar, Literal, Self

from pydantic import Field, model_validator

from canc.language.arguments import Mistake
from canc.language.operator import Operator

Octet = Annotated[int, Field(ge=0, le=255)]


class _InOneByte(Operator):
    byte: Annotated[int, Field(ge=0, le=63)]
    bits: Annotated[int, Field(ge=1, le=8)] = 8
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
    step: Annotated[int, Field(ge=1, le=255)] = 1
    modulus: Annotated[int, Field(ge=2, le=256)] | None = None
    first: Octet = 0

    @model_validator(mode="after")
    def _fits_its_bits(self) -> Self:
        modulus = self.modulus or (1 << self.bits) - self.first
        if not self.step < modulus <= (1 << self.bits) - self.first:
            raise Mistake(f"this count does not fit {self.bits} bits", "check `step`, `modulus` and `first`")
        return self


class ChecksumRule(_InOneByte):
    """A byte or nibble computed from the rest of the payload. Left out, `constant` is learned."""

    keyword: ClassVar = "checksum"
    method: Literal["sum", "negated_sum", "xor", "crc", "reflected_crc"] = "sum"
    polynomial: Octet = 0x1D
    constant: Octet | None = None

    @model_validator(mode="after")
    def _is_a_byte_or_nibble(self) -> Self:
        if (self.bits, self.shift) not in ((8, 0), (4, 0), (4, 4)) or (self.bits == 4 and "crc" in self.method):
            raise Mistake("a sum or XOR takes a byte or a nibble, and a CRC a byte", "check `bits` and `shift`")
        return self
