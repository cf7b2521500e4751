"""An ensemble as arrays, on the grid that its thresholds cut the inputs into.

Each tested feature is a column. With n thresholds its numbers fall in the cells 0 to n, and a NaN in cell n + 1.
"""

from __future__ import annotations

from collections import defaultdict
from typing import Any

import numpy as np
from numpy.typing import NDArray

from canc.lower.graphs.trees import TreeGraph, key_value

_MAX_LEAVES = 200_000
_MAX_BOUNDS = 12_000_000  # leaves times columns


class Cells:
    """Each path to a leaf is a box: in every column a run of cells from `lowest` to `highest`, and perhaps NaN."""

    @staticmethod
    def can_hold(graph: TreeGraph) -> bool:
        leaves = sum(graph.leaf_counts[root] for root in graph.roots)
        return bool(graph.branches) and leaves <= _MAX_LEAVES and leaves * len(graph.keys) <= _MAX_BOUNDS

    def __init__(self, graph: TreeGraph) -> None:
        self._used: dict[int, list[int]] = defaultdict(list)
        for branch in graph.branches.values():
            self._used[branch.key.feature].append(branch.threshold)
        self.features = sorted(self._used)
        self.thresholds = [np.unique(self._used[feature]) for feature in self.features]
        self.missing = np.array([len(own) + 1 for own in self.thresholds], np.int32)
        # All the columns' cells in one line, in which a cut is known by the cell before it.
        self.columns = np.repeat(np.arange(len(self.features)), self.missing + 1)
        self.total = len(self.columns)
        self._firsts = np.cumsum(self.missing + 1) - (self.missing + 1)
        self.can_cut = np.concatenate(
            [[*(not np.isnan(key_value(key)) for key in own.tolist()), False, False] for own in self.thresholds]
        )

        cuts = {
            (feature, key): (column, cell)
            for column, feature in enumerate(self.features)
            for cell, key in enumerate(self.thresholds[column].tolist())
        }
        nodes = np.zeros((len(graph.nodes), 5), np.int32)
        nodes[list(graph.branches)] = [
            (*cuts[key.feature, threshold], key.missing_is_high, low, high)
            for key, threshold, low, high in graph.branches.values()
        ]
        self._column, self._last, self._missing_is_high, self._low, self._high = nodes.T.copy()
        self._is_branch, self._roots = self._low != self._high, np.array(graph.roots)
        self.leaf_trees, self.leaf_nodes, self.lowest, self.highest, self.takes_missing = self._boxes()

    def place(self, rows: NDArray[np.float32]) -> NDArray[np.int32]:
        columns = []
        for feature, keys, missing in zip(self.features, self.thresholds, self.missing, strict=True):
            values = np.nan_to_num(
                [key_value(key) for key in keys.tolist()], nan=-np.inf, posinf=np.inf, neginf=-np.inf
            )
            columns.append(np.where(np.isnan(rows[:, feature]), missing, np.searchsorted(values, rows[:, feature])))
        return np.column_stack(columns).astype(np.int32)

    def invent(self, count: int) -> NDArray[np.int32]:
        """Rows whose values each lie beside one of the ensemble's tests."""
        random = np.random.default_rng(0)
        columns = [
            np.searchsorted(keys, random.choice(self._used[feature], count)) + random.integers(2, size=count)
            for feature, keys in zip(self.features, self.thresholds, strict=True)
        ]
        return np.column_stack(columns).astype(np.int32)

    def walk(self, rows: NDArray[np.int32]) -> NDArray[np.int32]:
        """[rows, trees]: the leaves that they reach."""
        reached = np.empty((len(rows), len(self._roots)), np.int32)
        for tree, root in enumerate(self._roots):
            reached[:, tree] = root
            own, live = reached[:, tree], np.arange(len(rows) * self._is_branch[root])
            while len(live):
                nodes = own[live]
                columns = self._column[nodes]
                values = rows[live, columns]
                is_missing = values == self.missing[columns]
                is_high = np.where(is_missing, self._missing_is_high[nodes], values > self._last[nodes])
                own[live] = nodes = np.where(is_high, self._high[nodes], self._low[nodes])
                live = live[self._is_branch[nodes]]
        return reached

    def up_to(self, cells: NDArray[np.int32], weights: NDArray[Any]) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """For every cell, the weight of the rows of `cells` that are in it or below, and of those that are not NaN."""
        spread = np.bincount((cells + self._firsts).ravel(), np.repeat(weights, cells.shape[1]), self.total)
        sums = spread.cumsum() - self.columns * weights.sum()
        return sums.clip(min=0), sums[self._firsts + self.missing - 1][self.columns]

    def cut_at(self, place: int) -> tuple[int, int]:
        column = int(self.columns[place])
        return column, place - int(self._firsts[column])

    def _boxes(self) -> list[NDArray[Any]]:
        """Descends all the trees a level at a time, and leaves out the paths that no input takes."""
        count, shape = len(self._roots), (len(self._roots), len(self.features))
        level = [np.arange(count), self._roots, np.zeros(shape, np.int32), np.tile(self.missing - 1, (count, 1))]
        level.append(np.ones(shape, bool))
        done = []
        while len(level[0]):
            is_branch = self._is_branch[level[1]]
            done.append([array[~is_branch] for array in level])
            sides = [self._side([array[is_branch] for array in level], is_high) for is_high in (False, True)]
            level = [np.concatenate(pair) for pair in zip(*sides, strict=True)]
        boxes = [np.concatenate(parts) for parts in zip(*done, strict=True)]
        order = np.argsort(boxes[0], kind="stable")
        return [array[order] for array in boxes]

    def _side(self, level: list[NDArray[Any]], is_high: bool) -> list[NDArray[Any]]:
        trees, nodes, lowest, highest, takes_missing = level
        at = np.arange(len(nodes)), self._column[nodes]
        if is_high:
            lowest[at] = np.maximum(lowest[at], self._last[nodes] + 1)
        else:
            highest[at] = np.minimum(highest[at], self._last[nodes])
        takes_missing[at] &= self._missing_is_high[nodes] == is_high
        is_empty = lowest[at] > highest[at]
        # An empty run is written so that both sides of any cut exclude it.
        lowest[at] = np.where(is_empty, self.missing[at[1]] - 1, lowest[at])
        highest[at] = np.where(is_empty, 0, highest[at])
        level = [trees, (self._high if is_high else self._low)[nodes], lowest, highest, takes_missing]
        return [array[~is_empty | takes_missing[at]] for array in level]
