"""Reading and writing bit fields in many payloads at once. A payload array has one row of bytes for each frame."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

Payloads = NDArray[np.uint8]
ByteOrder = Literal["big", "little"]

MAX_FIELD_BITS = 32


@dataclass(frozen=True)
class Field:
    """An integer of up to 32 bits. `start` places its least significant bit, as 8 * byte + bit.

    From the top of one byte, a little-endian field continues in the next byte and a big-endian one in the previous.
    """

    start: int
    bits: int
    order: ByteOrder = "little"
    signed: bool = False

    @classmethod
    def from_dbc(cls, start: int, bits: int, little: bool, signed: bool) -> Field:
        """A DBC file places a big-endian field by its most significant bit."""
        # Flipping the low three bits counts in the order of sending.
        return cls(start, bits, "little", signed) if little else cls(((start ^ 7) + bits - 1) ^ 7, bits, "big", signed)

    @property
    def in_dbc(self) -> str:
        big = self.order == "big"
        return f"{self.positions[-1] if big else self.start}|{self.bits}@{int(not big)}{'+-'[self.signed]}"

    @property
    def lowest(self) -> int:
        return -(1 << self.bits - 1) if self.signed else 0

    @property
    def highest(self) -> int:
        return self.lowest + (1 << self.bits) - 1

    @property
    def positions(self) -> list[int]:
        """Where each bit lies, least significant first."""
        columns, shift = self._columns(), self.start % 8
        return [8 * columns[bit // 8] + bit % 8 for bit in range(shift, shift + self.bits)]

    def read(self, data: Payloads) -> NDArray[np.int64]:
        word = np.zeros(len(data), np.int64)
        for place, column in enumerate(self._columns()):
            word |= data[:, column].astype(np.int64) << 8 * place
        return ((word >> self.start % 8) - self.lowest & self._mask()) + self.lowest

    def write(self, data: Payloads, values: ArrayLike) -> None:
        """Store the low bits of `values` in place."""
        mask = self._mask() << self.start % 8
        word = np.asarray(values).astype(np.int64) << self.start % 8 & mask
        for place, column in enumerate(self._columns()):
            kept = data[:, column] & (~mask >> 8 * place & 0xFF)
            data[:, column] = kept | (word >> 8 * place & 0xFF)

    def _mask(self) -> int:
        return (1 << self.bits) - 1

    def _columns(self) -> list[int]:
        step = 1 if self.order == "little" else -1
        return [self.start // 8 + step * place for place in range((self.start % 8 + self.bits + 7) // 8)]


def bit_flips(data: Payloads) -> NDArray[np.bool_]:
    """Which bits change from each payload to the next, in columns numbered like `Field.start`."""
    return np.unpackbits(data[1:] ^ data[:-1], axis=1, bitorder="little").view(np.bool_)


def commonest(values: NDArray[np.integer]) -> tuple[int, float]:
    """The most frequent value and its share."""
    distinct, counts = np.unique(values, return_counts=True)
    return int(distinct[counts.argmax()]), float(counts.max() / len(values))
