"""Choosing and joining an ensemble's vector code for x86-64. It gives the bits that the scalar code gives."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from canc.lower.code.function import block, loop
from canc.lower.graphs.trees import TreeGraph, key_value
from canc.lower.trees.vector_blocks import BLOCK_ROWS, block_code, block_cycles
from canc.lower.trees.vector_cells import UsualCells
from canc.lower.trees.vector_rows import RowPlan

HEADER = "canc_vector_trees.h"
OPEN = "UINT32_MAX"  # what a proof returns for a row that it does not settle

_HAS_VECTORS = "#if CANC_LANES > 4"
_LEAST_ROWS_STUDIED, _MOST_ROWS_STUDIED, _MOST_PATHS_STUDIED = 64, 8192, 400_000
_MOST_UNROLLED_SCORES = 16
_TEST_CYCLES, _TABLE_TEST_CYCLES, _LEAF_CYCLES, _SURPRISE_CYCLES = 0.8, 8, 0.8, 20


class VectorCode:
    """Single rows and blocks each get vector code where an estimate of cycles says that it is the quicker."""

    def __init__(
        self,
        graph: TreeGraph,
        width: int,
        name: str,
        usual_rows: NDArray[np.float32] | None,
        is_unrolled: bool,
        batches: bool,
    ) -> None:
        """`is_unrolled` tells whether the scalar walk is nested branches, or a loop over tables."""
        self._graph, self._width, self._name = graph, width, name
        lengths, surprises, cells = _study(graph, usual_rows)
        branches = (_TEST_CYCLES if is_unrolled else _TABLE_TEST_CYCLES) * lengths.sum(
            axis=1
        ).mean() + _LEAF_CYCLES * len(graph.roots)
        branches += _SURPRISE_CYCLES * surprises + (0 if is_unrolled else len(graph.keys))
        plan, in_blocks = RowPlan(graph, width, lengths), block_cycles(graph)
        # Walks take the same time with AVX2, but lanes need AVX-512.
        self._row_condition = _HAS_VECTORS if plan.walk_cycles < branches else "#if CANC_LANES == 16"
        self._row = plan.code(f"{name}_sums") if plan.cycles < branches else ""
        alone = min(branches, plan.cycles)
        self._cells = cells.code(f"{name}_recall") if cells and cells.cycles(alone) < 0.9 * alone else ""
        self._block = block_code(graph, width, f"{name}_block") if batches and in_blocks < alone else None
        self._least_rows = math.ceil(BLOCK_ROWS * min(in_blocks / alone, 1))
        self.scratch_floats = self._block.scratch_floats if self._block else 0  # 0 if it has no code for blocks

    def definitions(self, scalar: Sequence[str]) -> list[str]:
        """`scalar` is what the scalar walk needs."""
        single = _either(self._row_condition, [self._row], scalar) if self._row else list(scalar)
        return single + _either(_HAS_VECTORS, [self._cells, self._block.source if self._block else ""])

    def sums(self, scalar: list[str]) -> list[str]:
        """Statements that declare `score` and sum the trees into it, as `scalar` does."""
        own = [f"float score[{self._graph.scores}];", f"{self._name}_sums(input, score);"]
        summing, scores = _either(self._row_condition, own, scalar) if self._row else scalar, self._graph.scores
        if not self._cells:
            return summing
        return [
            f"float known[{scores}];",
            *_either(_HAS_VECTORS, [f"if (!{self._name}_recall(input, known))"]),
            "{",
            *(f"  {line}" for line in [*summing, *loop("i", scores, "known[i] = score[i];")]),
            "}",
            "float *const score = known;",
        ]

    def outputs(self, scalar: list[str]) -> list[str]:
        """Statements that turn one row's `score` into `output`, as `scalar` does, but with a softmax in lanes."""
        scores = self._graph.scores
        if self._graph.transform != "softmax" or not 2 < scores <= _MOST_UNROLLED_SCORES:
            return scalar
        lanes, each = 2 ** (scores - 1).bit_length(), range(scores)
        own = [
            "float top = score[0];",
            f"float powers __attribute__((vector_size({4 * lanes}))) = {{{', '.join(f'score[{i}]' for i in each)}}};",
            *(f"top = score[{i}] > top ? score[{i}] : top;" for i in each[1:]),
            "powers -= top;",
            f"CANC_APPLY(canc_expf, powers, {lanes});",
            f"powers /= {' + '.join(f'powers[{i}]' for i in each)};",
            *(f"output[{i}] = powers[{i}];" for i in each),
        ]
        return _either(_HAS_VECTORS, own, scalar)

    def scores_batch(self, finish: list[str], outputs: int) -> list[str]:
        """The body of `(int32_t rows, input, output, scratch)`. `finish` turns `score` into `output`."""
        pointers = loop("row", BLOCK_ROWS, f"own[row] = input + (size_t)(row < rows ? row : 0) * {self._width}u;")
        results = [
            f"float output[{outputs}];",
            *finish,
            *loop("i", outputs, f"sums[i * {BLOCK_ROWS} + row] = output[i];"),
        ]
        copy = loop("i", outputs, f"output[row * {outputs} + i] = sums[i * {BLOCK_ROWS} + row];")
        whole = [
            f"const float *own[{BLOCK_ROWS}];",
            *pointers,
            *self._each_row(results),
            *block("for (int32_t row = 0; row < rows; ++row)", copy),
            "return;",
        ]
        head = f"for (; rows > 0; --rows, input += {self._width}, output += {outputs})"
        return [
            "(void)scratch;",
            *_either(_HAS_VECTORS, block(f"if (rows >= {self._least_rows})", whole)),
            *block(head, [f"{self._name}(input, output);"]),
        ]

    def classes_batch(self, prove: str, decide: str, class_of_sums: str) -> list[str]:
        """The body of `(uint32_t rows, input, uint32_t *classes, scratch)`. The rest names functions."""
        gather = [
            f"*classes = {prove}(input);",
            *block(f"if (*classes == {OPEN})", ["own[count] = input, places[count++] = classes;"]),
        ]
        whole = [
            f"uint32_t found[{BLOCK_ROWS}];",
            f"for (int32_t row = count; row < {BLOCK_ROWS}; ++row) own[row] = own[0];",
            *self._each_row([f"found[row] = {class_of_sums}(score);"]),
            "for (int32_t row = 0; row < count; ++row) {",
            f"  *places[row] = found[row] == {OPEN} ? {decide}(own[row]) : found[row]; /* a near tie */",
            "}",
            "continue;",
        ]
        blocks = [
            f"const float *own[{BLOCK_ROWS}];",
            f"uint32_t *places[{BLOCK_ROWS}];",
            "int32_t count = 0;",
            *block(f"for (; rows > 0u && count < {BLOCK_ROWS}; --rows, ++classes, input += {self._width})", gather),
            *_either(_HAS_VECTORS, block(f"if (count >= {self._least_rows})", whole)),
            f"for (int32_t row = 0; row < count; ++row) *places[row] = {decide}(own[row]);",
        ]
        return ["(void)scratch;", *block("while (rows > 0u)", blocks)]

    def _each_row(self, statements: list[str]) -> list[str]:
        """Sum the block `own`. With its inner loops unrolled, the loop over its rows vectorises."""
        scores = self._graph.scores
        body = [f"float score[{scores}];", *loop("i", scores, f"score[i] = sums[i * {BLOCK_ROWS} + row];"), *statements]
        if scores <= _MOST_UNROLLED_SCORES:
            body = [f"CANC_UNROLLED {line}" if line.startswith("for ") else line for line in body]
        return [f"float *sums = {self._name}_block(own, scratch);", *loop("row", BLOCK_ROWS, *body)]


def _either(condition: str, first: Sequence[str], second: Sequence[str] = ()) -> list[str]:
    return [condition, *first, *(["#else", *second] if second else []), "#endif"]


def _study(graph: TreeGraph, rows: NDArray[np.float32] | None) -> tuple[NDArray[np.int64], float, UsualCells | None]:
    """The tests that each row meets in each tree, the mean number of branches that one mispredicts, and their cells."""
    if rows is None or len(rows) < _LEAST_ROWS_STUDIED:
        deepest = graph.depths
        even = np.array([[min(deepest[root], graph.leaf_counts[root].bit_length() + 2) for root in graph.roots]])
        return even, float(even.sum() / 4), None
    most = int(np.clip(_MOST_PATHS_STUDIED // len(graph.roots), _LEAST_ROWS_STUDIED, _MOST_ROWS_STUDIED))
    rows = rows[:: -(-len(rows) // most)]
    nodes = np.zeros((len(graph.nodes), 4), np.int64)
    thresholds = np.zeros(len(graph.nodes), np.float32)
    for number, (key, threshold, low, high) in graph.branches.items():
        nodes[number], thresholds[number] = (*key, low, high), key_value(threshold)
    features, missing_is_high, lows, highs = nodes.T
    reached = np.tile(graph.roots, (len(rows), 1))
    paths, lengths = np.ones(reached.shape, np.uint64), np.zeros(reached.shape, np.int64)
    while (is_live := (lows != highs)[reached]).any():
        row, at = np.nonzero(is_live)[0], reached[is_live]
        x = rows[row, features[at]]
        is_high = np.where(np.isnan(x), missing_is_high[at], ~(x <= thresholds[at])).astype(bool)
        reached[is_live] = np.where(is_high, highs[at], lows[at])
        paths[is_live] = paths[is_live] * 2 + is_high
        lengths += is_live
    return lengths, _surprises(paths, lengths), UsualCells(graph, rows, paths)


def _surprises(paths: NDArray[np.uint64], lengths: NDArray[np.int64]) -> float:
    """A predictor is taken to expect the path that followed when the trees before last went the same ways.

    On any other path it misses one branch, or a third of them if that is more.
    """
    wrong = 0.0
    for tree in range(paths.shape[1]):
        history = paths[:, max(0, tree - 3) : tree] @ np.array([1, 1 << 20, 1 << 40], np.uint64)[: min(tree, 3)]
        order = np.argsort(history, kind="stable")
        wrong += np.maximum(lengths[order[1:], tree] / 3, 1)[np.diff(paths[order, tree]) != 0].sum()
    return wrong / len(paths)
