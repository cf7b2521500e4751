"""The index that leads a frame to the few patterns that it could match. canc_signatures.h describes its cells.

It changes only how long matching takes: every pattern that it leads to is then compared in full.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

ROOTS = 2048
CELLS_A_PATTERN = 16

_END, _JUMP, _BRANCH = 0x4000, 0x8000, 0xC000
_NOWHERE, _BARE = 0, 0x4000  # roots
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


@dataclass(frozen=True)
class Index:
    shift: int  # of the ID bits that choose a root
    roots: list[int]
    cells: list[int]


def build_index(groups: Sequence[Group], capacity: int) -> Index:
    values = np.array([group.value % (1 << _ID_BITS) for group in groups], np.uint32)
    masks = np.array([group.mask % (1 << _ID_BITS) for group in groups], np.uint32)
    telling = (values[:, None] ^ values) & masks[:, None] & masks  # the ID bits that tell two groups apart
    shift = max(range(_ID_BITS - _ROOT_BITS + 1), key=lambda at: np.count_nonzero((telling >> at) % ROOTS))
    reaches = (np.arange(ROOTS)[:, None] ^ values >> shift) & (masks >> shift) % ROOTS == 0

    # A group under many roots takes cells for each. The last plan always fits: it needs three for a pattern.
    for most_roots, branching in ((ROOTS - 1, True), (1, True), (1, False)):
        rooted = reaches.sum(axis=0) <= most_roots
        cells = _Cells(branching)
        common = cells.add(tuple(groups[n] for n in np.flatnonzero(~rooted)), _NOWHERE)
        roots = [cells.root(tuple(groups[n] for n in np.flatnonzero(row)), common) for row in reaches & rooted]
        if len(cells.written) <= CELLS_A_PATTERN * capacity:
            break
    return Index(shift, roots, cells.written)


class _Cells:
    def __init__(self, branching: bool) -> None:
        self.written = [_END]  # at _NOWHERE
        self._branching = branching
        self._starts: dict[tuple[tuple[Group, ...], int], int] = {}
        self._pairs: dict[tuple[Group, ...], int] = {}

    def root(self, groups: tuple[Group, ...], then: int) -> int:
        """Like `add`, with a short way for one group that needs no payload."""
        bare = next((group for group in groups if group.bare), None)
        if bare is None:
            return self.add(groups, then)
        if groups not in self._pairs:
            rest = self.add(tuple(group for group in groups if group is not bare), then)
            self._pairs[groups] = self._append([*bare.patterns, rest])
        return _BARE + self._pairs[groups]

    def add(self, groups: tuple[Group, ...], then: int) -> int:
        """The first of some cells that try these groups and go on to the cell `then`."""
        if groups and (groups, then) not in self._starts:
            self._starts[groups, then] = self._write(groups, then)
        return self._starts[groups, then] if groups else then

    def _write(self, groups: tuple[Group, ...], then: int) -> int:
        place = max(_FIELD_PLACES, key=lambda place: _spared(groups, place))
        if self._branching and _spared(groups, place) >= _LEAST_SPARED:
            by_field = defaultdict(list)
            for group in groups:
                by_field[_field(group, place)].append(group)
            then = self.add(tuple(by_field[None]), then)
            cells = [_BRANCH + place, *(self.add(tuple(by_field[value]), then) for value in range(_FIELD + 1))]
        else:
            cells = [pattern for group in groups for pattern in group.patterns]
            cells += [_END] if then == _NOWHERE else [_JUMP, then]
        return self._append(cells)

    def _append(self, cells: list[int]) -> int:
        self.written += cells
        return len(self.written) - len(cells)


def _field(group: Group, place: int) -> int | None:
    return group.value >> place & _FIELD if group.mask >> place & _FIELD == _FIELD else None


def _spared(groups: Sequence[Group], place: int) -> int:
    """The comparisons that a branch on this field spares every frame."""
    sizes = Counter(field for group in groups if (field := _field(group, place)) is not None)
    return sizes.total() - max(sizes.values(), default=0)
