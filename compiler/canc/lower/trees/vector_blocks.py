"""The sums of a block of rows, with the rows in byte lanes: each input is ranked, and every row meets every test.

This file lays out the tables. canc_vector_trees.h reads them.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from canc.lower.code.function import block, loop
from canc.lower.code.values import array_table
from canc.lower.graphs.trees import Branch, TreeGraph, key_value

BLOCK_ROWS = 256

_SEARCH_THRESHOLDS = 63
_PLACES = 128  # that two registers of bytes can look up
_MAX_DEPTH = 60  # a part of a tree needs places for the paths to its first and last leaves
_MAX_LEAVES = 1 << 18
_MAX_SCRATCH_FLOATS = 1 << 18
_VECTOR_FLOATS = 16
_EVERY_BYTE = 0x01010101
_NO_LEAF = -1


@dataclass(frozen=True)
class BlockCode:
    """C that defines `float *<name>(const float *const *rows, float *scratch)`, for BLOCK_ROWS rows.

    It returns their sums as [scores, BLOCK_ROWS], somewhere in `scratch`.
    """

    source: str
    scratch_floats: int


@dataclass(frozen=True)
class _Part:
    """Some neighbouring leaves of a tree, and the tests above them."""

    tests: list[tuple[Branch, int]]  # each with the place that it takes rows from
    leaves: list[int]  # by place


def block_cycles(graph: TreeGraph) -> float:
    """An estimate for each row with AVX-512, or infinity if the ensemble is beyond this method."""
    sizes = [graph.leaf_counts[root] for root in graph.roots]
    searches = sum(-(-len(own) // _SEARCH_THRESHOLDS) for own in _thresholds(graph).values())
    is_too_large = sum(sizes) > _MAX_LEAVES or (graph.scores + searches / 2) * BLOCK_ROWS > _MAX_SCRATCH_FLOATS
    if not graph.branches or is_too_large or max(graph.depths) > _MAX_DEPTH:
        return math.inf
    scores = (np.count_nonzero(graph.weights[tree].any(axis=0)) for tree in graph.trees)
    adding = sum(-(-size // _PLACES) * count for size, count in zip(sizes, scores, strict=True))
    return sum(sizes) / 28 + adding / 4 + searches * 1.4


def block_code(graph: TreeGraph, width: int, name: str) -> BlockCode:
    ranks = _Ranks(graph, width)
    plan: list[int] = []
    planes: list[NDArray[np.uint8]] = []
    weights = np.vstack([graph.weights, np.zeros(graph.scores)]).astype(np.float32)  # the last is for _NO_LEAF
    weights[weights == 0] = -0.0  # adding it changes no sum, not even another -0
    parts = [part for root in graph.roots for part in _parts(graph, root)]
    for part in parts:
        plan.append(len(part.tests))
        for branch, place in part.tests:
            column, rank = ranks.tests[branch.key.feature, branch.key.missing_is_high, branch.threshold]
            plan += [column * BLOCK_ROWS, rank * _EVERY_BYTE, place * _EVERY_BYTE]
        own = weights[part.leaves + [_NO_LEAF] * (-len(part.leaves) % 16)]
        scores = np.flatnonzero(own.any(axis=0)).tolist()
        plan += [len(scores), *scores]
        planes += [own[:, [score]].copy().view(np.uint8).T.ravel() for score in scores]
    tables = {
        "searches": np.array(ranks.plan, np.int32),
        "heaps": np.array(ranks.heaps + [0.0] * _VECTOR_FLOATS, np.float32),  # as whole vectors are loaded
        "trees": np.array(plan, np.int32),
        "planes": np.concatenate([*planes, np.zeros(4 * _VECTOR_FLOATS, np.uint8)]).view(np.uint32),
        "start": np.array(graph.start, np.float32),
    }
    sums = max(graph.scores, 2) * BLOCK_ROWS  # one score may become two outputs
    body = [
        "float *sums = scratch + (0u - (uintptr_t)scratch / 4u) % 16u;",
        f"canc_integers *columns = (canc_integers *)(sums + {sums});",
        *loop("i", graph.scores, *loop("row", BLOCK_ROWS, f"sums[i * {BLOCK_ROWS} + row] = {name}_start[i];")),
        f"canc_rank_rows(rows, {width}, {name}_searches, {ranks.quads}, {name}_heaps, columns);",
        f"canc_add_trees(sums, {name}_trees, {len(parts)}, (const uint8_t *){name}_planes, columns);",
        "return sums;",
    ]
    function = block(f"__attribute__((noinline))\nstatic float *{name}(const float *const *rows, float *scratch)", body)
    source = "\n\n".join(
        [*(array_table(f"{name}_{title}", table) for title, table in tables.items()), "\n".join(function)]
    )
    return BlockCode(source, _VECTOR_FLOATS + sums + ranks.columns * BLOCK_ROWS // 4)


def _thresholds(graph: TreeGraph) -> dict[int, dict[int, set[bool]]]:
    """By feature and threshold: whether its tests send missing values high."""
    found: dict[int, dict[int, set[bool]]] = defaultdict(lambda: defaultdict(set))
    for key, threshold, _, _ in graph.branches.values():
        found[key.feature][threshold].add(key.missing_is_high)
    return found


class _Ranks:
    """The searches that turn inputs into columns of bytes, and each test's column and byte."""

    def __init__(self, graph: TreeGraph, width: int) -> None:
        self.plan: list[int] = []
        self.heaps: list[float] = []
        self.tests: dict[tuple[int, bool, int], tuple[int, int]] = {}
        self.quads = self.columns = 0
        first = counter = -4
        for feature, sides in sorted(_thresholds(graph).items()):
            if feature >= first + 4:
                first, counter = max(0, min(feature, width - 4)), len(self.plan) + 1
                self.plan += [first, 0]
                self.quads += 1
            ordered = sorted(sides)
            for start in range(0, len(ordered), _SEARCH_THRESHOLDS):
                self.plan[counter] += 1
                self.plan.append(feature - first)
                self._add_search(feature, {key: sides[key] for key in ordered[start : start + _SEARCH_THRESHOLDS]})

    def _add_search(self, feature: int, sides: dict[int, set[bool]]) -> None:
        # Every number is above the threshold whose value is a NaN, so that one needs no searching for.
        values = [value for value in map(key_value, sides) if not math.isnan(value)]
        levels = max(1, len(values).bit_length())
        first_rank = 2**levels + len(values) - len(sides)
        values += [math.inf] * (2**levels - 1 - len(values))
        self.heaps.append(0.0)
        for stride in (2 ** (levels - level) for level in range(levels)):
            self.heaps += values[stride // 2 - 1 :: stride]
        self.plan.append(levels)
        for is_high in (False, True):
            own = {
                (feature, is_high, threshold): (self.columns, rank)
                for rank, threshold in enumerate(sides, first_rank)
                if is_high in sides[threshold]
            }
            self.tests |= own
            self.plan.append(self.columns if own else -1)
            self.columns += bool(own)


def _parts(graph: TreeGraph, root: int) -> Iterator[_Part]:
    start, total = 0, graph.leaf_counts[root]
    while start < total:
        part, start = _part(graph, root, start)
        yield part


def _part(graph: TreeGraph, root: int, start: int) -> tuple[_Part, int]:
    """As many leaves as fit, from the one numbered `start`, and the number of the next."""
    part, end = _Part([], [_NO_LEAF]), start
    pending = [(root, 0, 0)]  # a node, its place, and the number of its first leaf
    while pending:
        number, place, first = pending.pop()
        if first + graph.leaf_counts[number] <= start:
            continue
        if number in graph.leaves:
            part.leaves[place], end = number, first + 1
            continue
        if len(part.leaves) == _PLACES:
            break
        branch = graph.branches[number]
        part.tests.append((branch, place))
        part.leaves.append(_NO_LEAF)
        pending += [(branch.high, len(part.tests), first + graph.leaf_counts[branch.low]), (branch.low, place, first)]
    return part, end
