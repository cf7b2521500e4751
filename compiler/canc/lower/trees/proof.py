"""The proof tree: one small tree whose leaves are boxes of inputs in which the ensemble's answer cannot change.

In a box each tree can reach only some of its leaves, and the worst of those bound the sums. Usual rows only choose
where to cut. They never decide an answer, so any rows give a sound tree.
"""

from __future__ import annotations

import heapq
import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from canc.lower.code.values import c_literal
from canc.lower.graphs.trees import TreeGraph, key_value
from canc.lower.trees.cells import Cells
from canc.lower.trees.questions import Question

# A row for each node, with the root first: a feature, its threshold's key, and the places of the children for low,
# high and missing values. A leaf has ANSWER for its feature, and then a label.
Proof = NDArray[np.int64]
ANSWER, NO_CHILD = -1, 0

_MAX_CUTS = 1_500
_MAX_WORK = 150_000_000  # array elements, about two seconds. Counting them and not the time keeps builds repeatable.
_WORK_A_BOX = 25_000
_MAX_STEPS = 3_000_000  # rows times trees
_MAX_RIVAL_LEAVES = 1_500
_ROWS_SAMPLED = 24
_INVENTED_ROWS = 2_000
_LEAST_SHARE = 1 / 8_000  # of the rows, that a box must hold to be worth its code
_TEST_COST = 2  # of one of these tests, in tests of the ensemble


@dataclass(eq=False)
class _Box:
    rows: NDArray[np.intp]
    leaves: NDArray[np.intp]  # that inputs in it can reach, tree by tree
    depth: int
    count: float = 0
    label: int | None = None
    cut: tuple[int, int] = (0, 0)  # a column, and the last of its cells on the low side
    children: list[_Box | None] = field(default_factory=list)


def grow_proof(graph: TreeGraph, question: Question, rows: NDArray[np.float32] | None) -> Proof:
    """Without rows it takes each threshold to lie where inputs do, and works less hard."""
    table: list[list[int]] = []
    if Cells.can_hold(graph):
        cells = Cells(graph)
        most = _MAX_STEPS // len(graph.roots)
        placed = cells.invent(min(most, _INVENTED_ROWS)) if rows is None else cells.place(rows[:most])
        root = _Grower(graph, question, cells, placed).grow(effort=0.2 if rows is None else 1)
        if _prune(root, graph.tests / _TEST_COST) > 0:
            _tabulate(root, cells, table)
    return np.array(table, np.int64).reshape(-1, 5)


def proof_statements(proof: Proof, node: int = 0, numbers: frozenset[int] = frozenset()) -> Iterator[str]:
    """C that returns a label, or runs off its end. The features in `numbers` are known not to be NaN."""
    feature, value, low, high, missing = proof[node].tolist()
    if feature == ANSWER:
        yield f"return {value}u;"
        return
    x, threshold = f"input[{feature}]", c_literal(key_value(value))
    sides = [(f"{x} <= {threshold}", low), (f"{x} > {threshold}", high), (f"{x} != {x}", missing)]
    sides = [side for side in sides if side[1] != NO_CHILD]
    for index, (condition, child) in enumerate(sides):
        is_rest = index + 1 == (2 if feature in numbers else 3)
        yield "} else {" if is_rest else f"{'} else ' * bool(index)}if ({condition}) {{"
        yield from (f"  {line}" for line in proof_statements(proof, child, numbers | {feature}))
    yield "}"


class _Grower:
    def __init__(self, graph: TreeGraph, question: Question, cells: Cells, rows: NDArray[np.int32]) -> None:
        self._cells, self._answers = cells, question.answers
        self._rows, self._counts = np.unique(rows, axis=0, return_counts=True)
        self._least = max(2, _LEAST_SHARE * len(rows))
        self._weights, self._start = graph.weights, np.array(graph.start)
        self._reached = cells.walk(self._rows)
        sums = self._start + sum(graph.weights[nodes] for nodes in self._reached.T)
        self._wanted = np.full(len(self._rows), -1)  # each row's answer, by its place in the question
        for index, answer in enumerate(question.answers):
            self._wanted[(sums @ answer.contrasts.T).min(axis=1) > answer.lead] = index
        # Every input that it cannot settle pays for the tests on its way, so they stay few beside the ensemble's.
        self._max_depth = int(np.clip(graph.tests / 10, 12, 32))
        self._work = 0

    def grow(self, effort: float) -> _Box:
        root = _Box(np.arange(len(self._rows)), np.arange(len(self._cells.leaf_nodes)), 0)
        order = itertools.count()
        waiting = [(-self._examine(root), next(order), root)]
        for _ in range(int(_MAX_CUTS * effort)):
            if not waiting or waiting[0][0] >= 0 or self._work > _MAX_WORK * effort:
                break
            box = heapq.heappop(waiting)[2]
            for child in filter(None, self._divide(box)):
                heapq.heappush(waiting, (-self._examine(child), next(order), child))
        return root

    def _divide(self, box: _Box) -> list[_Box | None]:
        (column, last), cells = box.cut, self._cells
        values, missing = self._rows[box.rows, column], cells.missing[column]
        sides = (
            (values <= last, cells.lowest[box.leaves, column] <= last),
            ((values > last) & (values != missing), cells.highest[box.leaves, column] > last),
            (values == missing, cells.takes_missing[box.leaves, column]),
        )
        box.children = [
            _Box(box.rows[rows], box.leaves[leaves], box.depth + 1) if rows.any() else None for rows, leaves in sides
        ]
        box.rows = box.leaves = np.empty(0, np.intp)
        return box.children

    def _examine(self, box: _Box) -> float:
        """Prove the box, or else choose its cut. Returns how many rows' worth of progress that cut makes."""
        cells, counts, wanted = self._cells, self._counts[box.rows], self._wanted[box.rows]
        box.count = counts.sum()
        shares = np.bincount(wanted + 1, counts, len(self._answers) + 1)[1:]
        trees = cells.leaf_trees[box.leaves]
        firsts = np.flatnonzero(np.diff(trees, prepend=-1))
        weights = self._weights[cells.leaf_nodes[box.leaves]]
        gains = np.zeros(cells.total)
        for index in np.argsort(-shares, kind="stable")[:2]:
            if shares[index] < max(self._least, box.count / 20):
                break
            answer, rows = self._answers[index], box.rows[wanted == index]
            values = weights @ answer.contrasts.T
            least = np.minimum.reduceat(values, firsts)
            lacking = answer.lead - answer.contrasts @ self._start - least.sum(axis=0)
            self._work += _WORK_A_BOX + 3 * values.size
            if lacking.max() < 0:
                box.label = answer.label
                return 0
            if box.depth < self._max_depth:
                # A leaf harms the proof as far as it falls short of what rows here get from its tree.
                rival = lacking.argmax()
                sampled = self._reached[rows[:: -(-len(rows) // _ROWS_SAMPLED)]]
                usual = (self._weights[sampled] @ answer.contrasts[rival]).mean(axis=0)
                harm = (usual[trees] - values[:, rival]).clip(min=0) ** 2
                harm *= ((usual - least[:, rival]) / (np.add.reduceat(harm, firsts) + 1e-30))[trees]
                gains += self._gains(rows, box.leaves, harm / (lacking[rival] + 1e-30))
        box.cut = cells.cut_at(int(gains.argmax()))
        return float(gains.max())

    def _gains(
        self, rows: NDArray[np.intp], leaves: NDArray[np.intp], harm: NDArray[np.float64]
    ) -> NDArray[np.float64]:
        """For every cut, the rows on each side times the share of the harm that the side is rid of."""
        cells, kept = self._cells, np.flatnonzero(harm > 0)
        if len(kept) > _MAX_RIVAL_LEAVES:
            scale, kept = harm.sum(), np.argsort(-harm, kind="stable")[:_MAX_RIVAL_LEAVES]
            harm = harm * (scale / harm[kept].sum())
        leaves, harm = leaves[kept], harm[kept]
        self._work += (2 * len(leaves) + len(rows)) * len(cells.missing) + 12 * cells.total
        low, numbers = cells.up_to(self._rows[rows], self._counts[rows])
        missing = self._counts[rows].sum() - numbers
        starting, _ = cells.up_to(cells.lowest[leaves], harm)
        ended, _ = cells.up_to(cells.highest[leaves], harm)
        without_missing = (harm @ ~cells.takes_missing[leaves])[cells.columns]
        sides = ((low, harm.sum() - starting), (numbers - low, ended), (missing, without_missing))
        gains = sum(count * _progress(removed) for count, removed in sides)
        return np.where(cells.can_cut & (gains > 1e-6), gains, 0)


def _progress(removed: NDArray[np.float64]) -> NDArray[np.float64]:
    """Removing harm is only an estimate of what a bound gains, so more than enough still counts for something."""
    return removed / (1 + 0.5 * removed)


def _prune(box: _Box, saving: float) -> float:
    """Drop the cuts that cost their rows more than they save. Returns the tests saved."""
    if box.label is not None:
        return box.count * saving
    savings = [_prune(child, saving) if child else 0 for child in box.children]
    box.children = [child if saved > 0 else None for child, saved in zip(box.children, savings, strict=True)]
    return max(sum(savings) - box.count, 0)


def _tabulate(box: _Box, cells: Cells, table: list[list[int]]) -> int:
    place = len(table)
    if box.label is not None:
        table.append([ANSWER, box.label, NO_CHILD, NO_CHILD, NO_CHILD])
        return place
    column, last = box.cut
    table.append([cells.features[column], int(cells.thresholds[column][last])])
    table[place] += [_tabulate(child, cells, table) if child else NO_CHILD for child in box.children]
    return place
