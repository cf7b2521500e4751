"""The common payload checksums, and finding which one a message uses."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from canc.payload.fields import Field, Payloads

Method = Literal["sum", "negated_sum", "xor", "crc", "reflected_crc"]

SAE_J1850 = 0x1D
_POLYNOMIALS = (SAE_J1850, 0x2F, 0x07, 0x31, 0x9B, 0xD5, 0x39)
_PLAIN_METHODS: tuple[Method, ...] = ("sum", "negated_sum", "xor")
_CRC_METHODS: tuple[Method, ...] = ("crc", "reflected_crc")

_MIN_PAYLOADS, _MAX_PAYLOADS = 12, 256
_MIN_SHARE = 0.98
_MIN_CHANGE = 0.5  # a checksum changes with most changes of the rest, though two may cancel
_END_BONUS = 0.2


@dataclass(frozen=True)
class Checksum:
    """A byte or nibble computed from all the payload's other bytes or nibbles.

    `constant` is added to a sum, and XORed into the rest. At a fixed length it stands for whatever else the sender
    mixes in: the ID, or a CRC's initial value, final XOR and data ID.
    """

    field: Field
    method: Method
    constant: int = 0
    polynomial: int = 0
    suffix_bytes: int = 0  # constant bytes that a CRC covers after the payload, as some data IDs are

    def expected(self, data: Payloads) -> NDArray[np.uint8]:
        """What the field should hold. `data` is exactly as wide as the message."""
        return self._of(_others(self.field, data))

    def _of(self, others: Payloads) -> NDArray[np.uint8]:
        if self.method == "sum":
            return others.sum(axis=1, dtype=np.uint8) + np.uint8(self.constant) & self.field.highest
        if self.method == "negated_sum":
            return np.uint8(self.constant) - others.sum(axis=1, dtype=np.uint8) & self.field.highest
        if self.method == "xor":
            return np.bitwise_xor.reduce(others, axis=1) ^ self.constant
        reflected = self.method == "reflected_crc"
        remainder = crc8(others, self.polynomial, reflected=reflected)
        for _ in range(self.suffix_bytes):
            remainder = crc_table(self.polynomial, reflected).take(remainder)
        return remainder ^ np.uint8(self.constant)

    def fitted(self, data: Payloads) -> Checksum:
        """With the constant that makes the most payloads right."""
        counts = _residue_counts(replace(self, constant=0), self.field.read(data), _others(self.field, data))
        return replace(self, constant=int(counts.argmax()))

    def repair(self, data: Payloads) -> None:
        self.field.write(data, self.expected(data))


def crc8(data: Payloads, polynomial: int, *, initial: int = 0, reflected: bool = False) -> NDArray[np.uint8]:
    table = crc_table(polynomial, reflected)
    remainder = np.full(len(data), initial, np.uint8)
    for column in data.T:
        remainder = table.take(remainder ^ column)
    return remainder


def find_checksum(data: Payloads) -> Checksum | None:
    """The checksum that nearly all distinct payloads obey. `data` is exactly as wide as the message."""
    if data.shape[1] < 2:
        return None
    changes = data[np.flatnonzero((data[1:] != data[:-1]).any(axis=1))]
    distinct = np.unique(_spread(changes, 4 * _MAX_PAYLOADS), axis=0)
    if len(distinct) < _MIN_PAYLOADS:
        return None
    sample = _spread(distinct, _MAX_PAYLOADS)
    for field in _likely_fields(changes):
        found, others = field.read(sample), _others(field, sample)
        for checksum in _candidates(field):
            counts = _residue_counts(checksum, found, others)
            if counts.max() / len(sample) >= _MIN_SHARE:
                return replace(checksum, constant=int(counts.argmax()))
    return None


def _others(field: Field, data: Payloads) -> Payloads:
    """The bytes or nibbles that a checksum in this field covers."""
    units = data if field.bits == 8 else np.dstack([data & 0xF, data >> 4]).reshape(len(data), -1)
    return np.delete(units, field.start // field.bits, axis=1)


def _residue_counts(checksum: Checksum, found: NDArray[np.int64], others: Payloads) -> NDArray[np.intp]:
    """How many payloads each constant would make right, for a checksum that has none yet."""
    expected = checksum._of(others)
    residue = found - expected if checksum.method in ("sum", "negated_sum") else found ^ expected
    return np.bincount(residue & checksum.field.highest)


def _spread(data: Payloads, count: int) -> Payloads:
    """At most `count` rows, at random: a regular stride could keep in step with a counter."""
    return data if len(data) <= count else data[np.random.default_rng(0).choice(len(data), count, replace=False)]


def _likely_fields(changes: Payloads) -> list[Field]:
    """Bytes before nibbles. Every byte of an XOR is the XOR of the others, so busy ones at either end come first."""
    flips, last = np.ascontiguousarray((changes[1:] ^ changes[:-1]).T), changes.shape[1] - 1
    ranks = {}
    for bits in (8, 4):
        for start in range(0, 8 * len(flips), bits):
            own = flips[start // 8] >> start % 8 & (1 << bits) - 1
            if (own != 0).mean() >= _MIN_CHANGE:
                busy = np.bitwise_count(own).mean() / bits
                ranks[Field(start, bits)] = (bits, busy + _END_BONUS * (start // 8 in (0, last)), start)
    return sorted(ranks, key=ranks.__getitem__, reverse=True)


def _candidates(field: Field) -> Iterator[Checksum]:
    yield from (Checksum(field, method) for method in _PLAIN_METHODS)
    if field.bits == 8:
        for suffix_bytes, method, polynomial in itertools.product((0, 1), _CRC_METHODS, _POLYNOMIALS):
            yield Checksum(field, method, 0, polynomial, suffix_bytes)


@functools.cache
def crc_table(polynomial: int, reflected: bool) -> NDArray[np.uint8]:
    table = np.arange(256)
    mirrored = int(f"{polynomial:08b}"[::-1], 2)
    for _ in range(8):
        table = table >> 1 ^ (table & 1) * mirrored if reflected else (table << 1 ^ (table >> 7) * polynomial) & 0xFF
    return table.astype(np.uint8)
