"""Sums worked out in advance for the cells that most usual rows fall in.

A cell is a box of inputs that reach the same leaf in every tree. One small tree finds the only cell that a row can be
in, and a vector compare checks that it is.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from canc.lower.code.function import block, loop
from canc.lower.code.values import array_table, c_float
from canc.lower.graphs.trees import TreeGraph, key_value

_MOST_CELLS, _MOST_INPUTS, _MOST_LEAVES_SUMMED = 512, 256, 100_000
_MOST_NESTING = 40
_FINDING_CYCLES, _MISS_CYCLES = 35, 20


class UsualCells:
    """`paths[row, tree]` tells apart the ways through a tree."""

    def __init__(self, graph: TreeGraph, rows: NDArray[np.float32], paths: NDArray[np.uint64]) -> None:
        self._graph, is_finite = graph, np.isfinite(rows).all(axis=1)
        whole_rows = np.ascontiguousarray(paths[is_finite]).view(f"V{paths[0].nbytes}").ravel()
        _, firsts, counts = np.unique(whole_rows, return_index=True, return_counts=True)
        most = min(_MOST_CELLS, _MOST_LEAVES_SUMMED // len(graph.roots)) * (rows.shape[1] <= _MOST_INPUTS)
        kept = np.argsort(-counts, kind="stable")[: min(most, np.count_nonzero(counts > 1))]
        self._rows, self._counts = rows[is_finite][firsts[kept]], counts[kept]
        self._share = (self._counts - 1).sum() / len(rows)  # of new rows: a cell's first row does not count

    def cycles(self, otherwise: float) -> float:
        return _FINDING_CYCLES + self._rows.shape[1] / 4 + (1 - self._share) * (otherwise + _MISS_CYCLES)

    def code(self, name: str) -> str:
        """C that defines `int <name>(const float *input, float *score)`, which returns 0 outside the cells."""
        width, scores = self._rows.shape[1], self._graph.scores
        lows, highs, sums = map(np.array, zip(*map(self._cell, self._rows), strict=True))
        padded = -(-width // 16) * 16
        bounds = np.pad(np.stack([lows, highs], axis=1), ((0, 0), (0, 0), (0, padded - width)))
        bounds[:, 0, width:] = -np.inf  # around the zeros that are loaded past the input's end
        body = [
            "size_t cell;",
            *self._finding(np.arange(len(lows)), lows, highs, _MOST_NESTING),
            f"if (!canc_is_inside(input, {width}, {name}_bounds + cell * {2 * padded}u, {padded})) return 0;",
            *loop("i", scores, f"score[i] = {name}_sums[cell * {scores}u + (size_t)i];"),
            "return 1;",
        ]
        function = "\n".join(block(f"static inline int {name}(const float *input, float *score)", body))
        return "\n\n".join([array_table(f"{name}_bounds", bounds), array_table(f"{name}_sums", sums), function])

    def _cell(self, row: NDArray[np.float32]) -> tuple[NDArray[np.float32], ...]:
        """Each input is above its first bound and at most its second."""
        graph, values, leaves = self._graph, row.tolist(), []
        lows, highs = [-np.inf] * len(row), [np.inf] * len(row)
        for number in graph.roots:
            while branch := graph.branches.get(number):
                feature, threshold = branch.key.feature, key_value(branch.threshold)
                if values[feature] <= threshold:
                    number, highs[feature] = branch.low, min(highs[feature], threshold)
                else:
                    number, lows[feature] = branch.high, threshold if threshold > lows[feature] else lows[feature]
            leaves.append(number)
        terms = np.vstack([graph.start, np.where(graph.weights[leaves] == 0, -0.0, graph.weights[leaves])])
        with np.errstate(over="ignore"):
            sums = np.add.accumulate(terms.astype(np.float32))[-1]  # in order, unlike a sum
        return np.array(lows, np.float32), np.array(highs, np.float32), sums

    def _finding(
        self, cells: NDArray[np.int64], lows: NDArray[np.float32], highs: NDArray[np.float32], nesting: int
    ) -> Iterator[str]:
        """Each test halves the rows as nearly as it can without cutting a cell. Some test of the ensemble cuts none."""
        if len(cells) == 1 or not nesting:
            yield f"cell = {cells.min()}u;"
            return
        order = cells[np.argsort(lows[cells], axis=0, kind="stable")]
        tops = np.maximum.accumulate(np.take_along_axis(highs, order, 0))[:-1]
        below = self._counts[order].cumsum(axis=0)
        evenness = np.minimum(below, below[-1] - below)[:-1] * (tops <= np.take_along_axis(lows, order, 0)[1:])
        last, feature = np.unravel_index(evenness.argmax(), evenness.shape)
        low, high = (self._finding(own, lows, highs, nesting - 1) for own in np.split(order[:, feature], [last + 1]))
        yield from block(f"if (input[{feature}] <= {c_float(tops[last, feature].item())})", low)
        yield from block("else", high)
