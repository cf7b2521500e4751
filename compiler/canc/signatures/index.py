"""The index that lets most frames by, and leads the rest to the patterns that they could fit. See canc_gate.h.

It changes only how long matching takes: every pattern that it leads to is then compared in full.
"""

from __future__ import annotations

import functools
import operator
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

ROOTS = 2048
SCREENS = 16
STOP_ALL = -1  # in place of a pattern: a screen that stops every frame

_ID_BITS, _ROOT_BITS = 29, 11
_HEAD_WORDS, _SIEVE_WORDS, _SCREEN_WORDS, _RATE_WORDS = 3, 65, 5, 7
_LEAST_GATE_WORDS = _HEAD_WORDS + _SCREEN_WORDS + 1  # one screen, and no rate
_SIEVE_WORTH = 4  # screens, which take longer than a sieve


class Bits(NamedTuple):
    value: int
    mask: int

    def part(self, shift: int, bits: int) -> Bits:
        return Bits(*(number >> shift & (1 << bits) - 1 for number in self))


class Key(NamedTuple):
    """What the index knows of a pattern."""

    id: Bits
    payload: Bits  # the first eight bytes, with the first lowest
    is_plain_rate: bool  # or the first step of a sequence, with no payload


@dataclass(frozen=True)
class Gate:
    roots: Bits  # unless a later gate takes them
    first: int  # of its stretch of the lists
    length: int
    sieve: bytes
    screens: tuple[int, ...]  # places of patterns, like the rate
    rate: int | None

    @property
    def words(self) -> int:
        rate = 1 if self.rate is None else _RATE_WORDS
        return _HEAD_WORDS + _SIEVE_WORDS * bool(self.sieve) + _SCREEN_WORDS * len(self.screens) + rate


@dataclass(frozen=True)
class Index:
    shift: int  # of the ID bits that choose a root
    gates: list[Gate]
    lists: list[int]


def build_index(keys: Sequence[Key], capacity: int) -> Index:
    values, masks = np.array([key.id for key in keys], np.uint32).reshape(-1, 2).T
    shift = _best_shift(values, masks)
    cubes = [key.id.part(shift, _ROOT_BITS) for key in keys]
    reaches = (np.arange(ROOTS)[:, None] ^ values >> shift) & (masks >> shift) % ROOTS == 0

    # Overlapping ranges of IDs can need more gates than there is room for. The widest then become common to all roots.
    for most_roots in (ROOTS, 64, 8, 1):
        common = reaches.sum(axis=0) > most_roots
        rows = dict.fromkeys(map(np.ndarray.tobytes, reaches | common))
        sets = [np.flatnonzero(np.frombuffer(row, bool))[::-1].tolist() for row in rows if any(row)]
        if len(sets) <= capacity + 1:
            break

    # A gate's roots are those that reach all of its patterns, so one with more patterns must come later.
    sets.sort(key=len)
    spare_words = 18 * capacity + 16 - _LEAST_GATE_WORDS * len(sets)  # as in CANC_SIGNATURE_TABLE, like the lists' room
    gates, lists = [], _Lists(len(keys), 4 * capacity)
    for places in sets:
        own = [cubes[place] for place in places if not common[place]]
        roots = Bits(*(functools.reduce(operator.or_, numbers) for numbers in zip(Bits(0, 0), *own, strict=True)))
        first, length = lists.add(places)
        gate = Gate(roots, first, length, *_tests(places, keys))
        if gate.words - _LEAST_GATE_WORDS > spare_words:
            gate = replace(gate, sieve=b"", screens=(STOP_ALL,), rate=None)
        spare_words -= max(0, gate.words - _LEAST_GATE_WORDS)
        gates.append(gate)
    return Index(shift, gates, lists.written)


def _best_shift(values: np.ndarray, masks: np.ndarray) -> int:
    """The one that parts the most pairs of patterns."""
    telling = (values[:, None] ^ values) & masks[:, None] & masks
    return max(range(_ID_BITS - _ROOT_BITS + 1), key=lambda at: np.count_nonzero((telling >> at) % ROOTS))


class _Lists:
    """A gate whose own list does not fit gets the list of all patterns."""

    def __init__(self, patterns: int, room: int) -> None:
        self.written: list[int] = []
        self._all, self._room = list(reversed(range(patterns))), room - patterns
        self._all_at: int | None = None

    def add(self, places: list[int]) -> tuple[int, int]:
        start = len(self.written)
        if start + len(places) <= self._room:
            self.written += places
            return start, len(places)
        if self._all_at is None:
            self._all_at = start
            self.written += self._all
        return self._all_at, len(self._all)


def _tests(places: list[int], keys: Sequence[Key]) -> tuple[bytes, tuple[int, ...], int | None]:
    """A gate's sieve, screens and rate."""
    rate = next((place for place in places if keys[place].is_plain_rate), None)
    payloads = {keys[place].payload: place for place in places if place != rate}
    if Bits(0, 0) in payloads:
        return b"", (STOP_ALL,), None
    asked = {payload: [(at, bits) for at in range(8) if (bits := payload.part(8 * at, 8)).mask] for payload in payloads}
    if len(asked) <= SCREENS and sum(len(parts) == 1 for parts in asked.values()) < _SIEVE_WORTH:
        return b"", tuple(payloads.values()), rate

    # The sieve is exact for one byte. A wider payload that finds no screen is sieved by its least usual byte.
    uses = Counter(part for parts in asked.values() for part in parts)

    def usualness(part: tuple[int, Bits]) -> tuple[int, bool, int]:
        return -part[1].mask.bit_count(), part[1].value in (0, part[1].mask), uses[part]

    anchors = {payload: min(parts, key=usualness) for payload, parts in asked.items()}
    wide = [payload for payload, parts in asked.items() if parts[1:]]
    screened = sorted(wide, key=lambda payload: usualness(anchors[payload]))[-SCREENS:]
    sieve = np.zeros(256, np.uint8)
    for at, bits in (anchor for payload, anchor in anchors.items() if payload not in screened):
        sieve[np.arange(256) & bits.mask == bits.value] |= 1 << at
    return sieve.tobytes(), tuple(payloads[payload] for payload in screened), rate
