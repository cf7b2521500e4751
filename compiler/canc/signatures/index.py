"""The index that leads a frame to the few patterns that it could match. canc_signatures.h describes its cells.

It changes only how long matching takes: every pattern that it leads to is then compared in full.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

ROOTS = 2048
# Under one root a pattern takes at most 3 cells and half a branch of 17, and the common ones are written twice at most.
CELLS_A_PATTERN = 24

_END, _JUMP, _BRANCH = 0x4000, 0x8000, 0xC000
_NOWHERE = 0
_SCREENS = 4
_WORD_BITS, _ID_BITS, _ROOT_BITS = 32, 29, 11
_FIELD = 0xF
_FIELD_PLACES = (*range(_ID_BITS - 3), *range(_WORD_BITS, 3 * _WORD_BITS, 4))
# A branch takes about as long as one comparison, so it must spare two.
_LEAST_SPARED = 2


@dataclass(frozen=True)
class Group:
    """Patterns to compare in this order, and the bits that they all ask of the key: the ID, then 8 payload bytes."""

    patterns: tuple[int, ...]
    value: int
    mask: int
    bare: bool = False  # one pattern, which asks nothing of the payload

    def overlaps(self, other: Group) -> bool:
        return not (self.value ^ other.value) & self.mask & other.mask

    def then(self, other: Group) -> Group:
        mask = self.mask & other.mask & ~(self.value ^ other.value)
        return Group(self.patterns + other.patterns, self.value & mask, mask)


class Bits(NamedTuple):
    value: int
    mask: int


class Gate(NamedTuple):
    """canc_gate in canc_signatures.h."""

    bare: int
    first_cell: int
    screens: tuple[tuple[Bits, Bits], ...]


@dataclass(frozen=True)
class Index:
    shift: int  # of the ID bits that choose a root
    roots: list[int]
    gates: list[Gate]
    cells: list[int]


def payload_words(value: int, mask: int) -> tuple[Bits, Bits]:
    """canc_payload_bits, for eight bytes that are read as one number with the first byte lowest."""
    low, high = (Bits(value >> at & 0xFFFFFFFF, mask >> at & 0xFFFFFFFF) for at in (0, _WORD_BITS))
    return low, high


def build_index(groups: Sequence[Group], capacity: int) -> Index:
    values = np.array([group.value % (1 << _ID_BITS) for group in groups], np.uint32)
    masks = np.array([group.mask % (1 << _ID_BITS) for group in groups], np.uint32)
    telling = (values[:, None] ^ values) & masks[:, None] & masks  # the ID bits that tell two groups apart
    shift = max(range(_ID_BITS - _ROOT_BITS + 1), key=lambda at: np.count_nonzero((telling >> at) % ROOTS))
    reaches = (np.arange(ROOTS)[:, None] ^ values >> shift) & (masks >> shift) % ROOTS == 0

    # A group under many roots can take a gate and cells for each. If they do not fit, it becomes common to all roots.
    for most_roots in (ROOTS - 1, 1):
        rooted = reaches.sum(axis=0) <= most_roots
        common = tuple(groups[n] for n in np.flatnonzero(~rooted).tolist())
        own = [tuple(np.flatnonzero(row).tolist()) for row in reaches & rooted]
        numbers = {key: n for n, key in enumerate(dict.fromkeys(key for key in own if key or common), 1)}
        if len(numbers) <= capacity + 1:
            cells = _Cells()
            gates = [_gate(tuple(groups[n] for n in key), common, cells) for key in numbers]
            if len(cells.written) <= CELLS_A_PATTERN * capacity:
                break
    return Index(shift, [numbers.get(key, 0) for key in own], gates, cells.written)


def _gate(own: tuple[Group, ...], common: tuple[Group, ...], cells: _Cells) -> Gate:
    bare = next((group for group in own + common if group.bare), None)
    own, common = (tuple(group for group in part if group is not bare) for part in (own, common))
    screens = [*dict.fromkeys(payload_words(g.value >> _WORD_BITS, g.mask >> _WORD_BITS) for g in own + common)]
    none_pass, all_pass = payload_words(1, 0), payload_words(0, 0)
    screens = [*(screens if len(screens) <= _SCREENS else [all_pass]), *[none_pass] * _SCREENS]
    first_cell = cells.add(own, cells.add(common, _NOWHERE))
    return Gate(1 + bare.patterns[0] if bare else 0, first_cell, tuple(screens[:_SCREENS]))


class _Cells:
    def __init__(self) -> None:
        self.written = [_END]  # at _NOWHERE
        self._starts: dict[tuple[tuple[Group, ...], int], int] = {}

    def add(self, groups: tuple[Group, ...], then: int) -> int:
        """The first of some cells that try these groups and go on to the cell `then`."""
        if groups and (groups, then) not in self._starts:
            self._starts[groups, then] = self._write(groups, then)
        return self._starts[groups, then] if groups else then

    def _write(self, groups: tuple[Group, ...], then: int) -> int:
        place = max(_FIELD_PLACES, key=lambda place: _spared(groups, place))
        if _spared(groups, place) >= _LEAST_SPARED:
            by_field = defaultdict(list)
            for group in groups:
                by_field[_field(group, place)].append(group)
            then = self.add(tuple(by_field[None]), then)
            cells = [_BRANCH + place, *(self.add(tuple(by_field[value]), then) for value in range(_FIELD + 1))]
        else:
            cells = [pattern for group in groups for pattern in group.patterns]
            cells += [_END] if then == _NOWHERE else [_JUMP, then]
        self.written += cells
        return len(self.written) - len(cells)


def _field(group: Group, place: int) -> int | None:
    return group.value >> place & _FIELD if group.mask >> place & _FIELD == _FIELD else None


def _spared(groups: Sequence[Group], place: int) -> int:
    """The comparisons that a branch on this field spares every frame."""
    sizes = Counter(field for group in groups if (field := _field(group, place)) is not None)
    return sizes.total() - max(sizes.values(), default=0)
