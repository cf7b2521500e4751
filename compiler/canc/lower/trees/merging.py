"""Joining consecutive trees into one, so that a test that several of them make is made once.

Boosting on easy data repeats the same few splits for many rounds. A joined leaf lists its trees' weights in their
order, so the sums keep their bits. No path grows longer than its parts together.
"""

from __future__ import annotations

import dataclasses
import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from canc.lower.graphs.trees import Branch, Key, Leaf, NodePool, TreeGraph
from canc.lower.trees.questions import rounding_error

_MAX_LEAVES = 256
_MAX_GROWTH, _ROOMY_LEAVES = 4, 4_000  # code may grow by the first, until it is the size of so many leaves
_WEIGHTS_A_LEAF = 5  # that take as many bytes as a leaf and its branch

Reach = tuple[float, float, bool]  # an input's lowest and highest key, and whether it can be NaN


class _End(NamedTuple):
    weights: tuple[float, ...]
    known: dict[int, Reach]


class _Fork(NamedTuple):
    key: Key
    threshold: int
    low: _Fork | _End
    high: _Fork | _End


class _TooLargeError(Exception):
    pass


def merge_trees(graph: TreeGraph, runs: Sequence[range], most_weights: int) -> tuple[TreeGraph, list[range]]:
    """The same sums after each run, and the runs' new places. Only trees that each add to one score are joined."""
    touched = [{s for n in tree if n in graph.leaves for s, _ in graph.leaves[n].weights} for tree in graph.trees]
    counts = [graph.leaf_counts[root] for root in graph.roots]
    can_fold = math.isfinite(rounding_error(graph))  # no sum overflows
    if max(map(len, touched)) > 1 or max(counts) > _MAX_LEAVES or sum(counts) > 2 * _ROOMY_LEAVES or not can_fold:
        return graph, list(runs)
    merger = _Merger(graph, min(_MAX_GROWTH, max(1, _ROOMY_LEAVES / sum(counts))), most_weights)
    places = []
    for run in runs:
        by_score = defaultdict(list)  # the order matters only within a score
        for tree in run:
            by_score[min(touched[tree], default=0)].append(graph.roots[tree])
        first = len(merger.roots)
        for score, roots in by_score.items():
            merger.add(score, roots)
        places.append(range(first, len(merger.roots)))
    nodes = tuple(merger.pool.numbers)
    return dataclasses.replace(graph, nodes=nodes, roots=tuple(merger.roots), start=tuple(merger.start)), places


class _Merger:
    def __init__(self, graph: TreeGraph, growth: float, most_weights: int) -> None:
        self._graph, self._growth, self._most_weights = graph, growth, most_weights
        self.pool, self.start = NodePool(), list(graph.start)
        self.roots: list[int] = []
        self._begun: set[int] = set()
        self._room = 0.0

    def add(self, score: int, roots: Iterable[int]) -> None:
        """A score's first trees begin at a known sum, so their leaves are added up here."""
        tree: _Fork | _End = _End((), {})
        if folds := score not in self._begun:
            tree, self.start[score] = _End((self.start[score],), {}), 0.0
            self._begun.add(score)
        joined = leaves = 0
        for root in roots:
            joined, leaves = joined + 1, leaves + self._graph.leaf_counts[root]
            room = min(_MAX_LEAVES, self._growth * leaves / (1 + (joined - 1) * (not folds) / _WEIGHTS_A_LEAF))
            self._room = math.inf if joined == 1 else room if folds or joined <= self._most_weights else 0
            try:
                tree = self._extended(tree, root, folds)
            except _TooLargeError:
                self.roots.append(self._stored(tree, score))
                joined, leaves, folds, self._room = 1, self._graph.leaf_counts[root], False, math.inf
                tree = self._extended(_End((), {}), root, folds)
        self.roots.append(self._stored(tree, score))

    def _extended(self, tree: _Fork | _End, number: int, folds: bool) -> _Fork | _End:
        if isinstance(tree, _Fork):
            return tree._replace(
                low=self._extended(tree.low, number, folds), high=self._extended(tree.high, number, folds)
            )
        node = self._graph.nodes[number]
        if isinstance(node, Leaf):
            self._room -= 1
            if self._room < 0:
                raise _TooLargeError
            weights = (*tree.weights, *(weight for _, weight in node.weights))
            return _End((float(np.array(weights, np.float32).sum()),) if folds else weights, tree.known)
        (feature, is_high), threshold = node.key, node.threshold
        least, most, can_miss = tree.known.get(feature, (-math.inf, math.inf, True))
        sides = (
            (node.low, (least, min(most, threshold), can_miss and not is_high)),
            (node.high, (max(least, threshold + 1), most, can_miss and is_high)),
        )
        reached = [
            self._extended(_End(tree.weights, tree.known | {feature: reach}), child, folds)
            for child, reach in sides
            if reach[0] <= reach[1] or reach[2]
        ]
        return _Fork(node.key, threshold, *reached) if len(reached) == 2 else reached[0]

    def _stored(self, tree: _Fork | _End, score: int) -> int:
        if isinstance(tree, _End):
            return self.pool.add(Leaf(tuple((score, weight) for weight in tree.weights if weight)))
        return self.pool.add(
            Branch(tree.key, tree.threshold, self._stored(tree.low, score), self._stored(tree.high, score))
        )
