"""The common payload checksums, and finding which one a message uses."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from canc.payload.fields import Field, Payloads, bit_flips, commonest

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
        units = data if self.field.bits == 8 else np.dstack([data & 0xF, data >> 4]).reshape(len(data), -1)
        others = np.delete(units, self.field.start // self.field.bits, axis=1)
        if self.method == "sum":
            return others.sum(axis=1, dtype=np.uint8) + np.uint8(self.constant) & self.field.highest
        if self.method == "negated_sum":
            return np.uint8(self.constant) - others.sum(axis=1, dtype=np.uint8) & self.field.highest
        if self.method == "xor":
            return np.bitwise_xor.reduce(others, axis=1) ^ self.constant
        covered = np.pad(others, ((0, 0), (0, self.suffix_bytes))) if self.suffix_bytes else others
        return crc8(covered, self.polynomial, reflected=self.method == "reflected_crc") ^ np.uint8(self.constant)

    def best_constant(self, data: Payloads) -> tuple[int, float]:
        """The constant that makes the most payloads right, and their share."""
        found, expected = self.field.read(data), replace(self, constant=0).expected(data)
        residue = found - expected if self.method in ("sum", "negated_sum") else found ^ expected
        return commonest(residue & self.field.highest)

    def repair(self, data: Payloads) -> None:
        self.field.write(data, self.expected(data))


def crc8(data: Payloads, polynomial: int, *, initial: int = 0, reflected: bool = False) -> NDArray[np.uint8]:
    table = crc_table(polynomial, reflected)
    remainder = np.full(len(data), initial, np.uint8)
    for column in data.T:
        remainder = table[remainder ^ column]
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
        for checksum in _candidates(field):
            constant, share = checksum.best_constant(sample)
            if share >= _MIN_SHARE:
                return replace(checksum, constant=constant)
    return None


def _spread(data: Payloads, count: int) -> Payloads:
    """At most `count` rows, at random: a regular stride could keep in step with a counter."""
    return data if len(data) <= count else data[np.random.default_rng(0).choice(len(data), count, replace=False)]


def _likely_fields(changes: Payloads) -> list[Field]:
    """Bytes before nibbles. Every byte of an XOR is the XOR of the others, so busy ones at either end come first."""
    flips, last = bit_flips(changes), changes.shape[1] - 1
    ranks = {}
    for bits in (8, 4):
        for start in range(0, flips.shape[1], bits):
            own = flips[:, start : start + bits]
            if own.any(axis=1).mean() >= _MIN_CHANGE:
                ranks[Field(start, bits)] = (bits, own.mean() + _END_BONUS * (start // 8 in (0, last)), start)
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
