"""The sums of one row, without a branch that depends on it.

Walks go down several trees at once, a step at a time. With AVX-512, trees of up to 32 leaves may instead lie in lanes,
where every test strikes out the leaves that it rules out. Either way the leaves are then added in the trees' order.
"""

from __future__ import annotations

import itertools
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from canc.lower.code.function import block, loop
from canc.lower.code.values import array_table, c_literal
from canc.lower.graphs.trees import Branch, TreeGraph, key_value

_LANES, _BANK, _MOST_BANKS = 16, 32, 4
_LANE_LEAVES = 32
_MOST_WALKS = 11  # at once: each takes a register, and a step's latency is about as many cycles
_MOST_ON_STACK = 16_384  # trees, and keys
_MOST_DENSE_WEIGHTS = 1 << 24
_MOST_UNROLLED_SCORES, _MOST_UNROLLED_TREES = 32, 600
_USUAL_SHARE = 0.9  # of the usual rows, that a walk's fixed steps should bring to their leaves
_TEST_CYCLES, _STEP_CYCLES, _STEP_LATENCY, _CALL_CYCLES = 3.5, 1.4, 10, 20


class _Tables:
    def __init__(self, name: str) -> None:
        self.texts: list[str] = []
        self._name = name

    def add(self, title: str, values: ArrayLike) -> str:
        """Integers get the narrowest unsigned type."""
        array = np.asarray(values)
        kind = np.float32 if array.dtype.kind == "f" else np.min_scalar_type(array.max())
        return self.add_words(title, array.astype(kind))

    def add_words(self, title: str, array: NDArray[Any]) -> str:
        self.texts.append(array_table(f"{self._name}_{title}", array))
        return f"{self._name}_{title}"


class _Sums:
    """Adds `leaf[slot]` for each tree. A leaf is a row of the weights; row 0 adds nothing."""

    def __init__(self, graph: TreeGraph) -> None:
        self._graph = graph
        self._touched = [np.flatnonzero(graph.weights[tree].any(axis=0)) for tree in graph.trees]
        self.is_dense = any(len(scores) > 1 for scores in self._touched)
        self.rows = {number: row for row, number in enumerate(graph.leaves, 1)}
        self._leaves = list(graph.leaves)
        self._width = 4 if graph.scores <= 4 else -(-graph.scores // 8) * 8

    @property
    def cycles(self) -> float:
        return _CALL_CYCLES + len(self._touched) * (max(2.5, self._width / 8) if self.is_dense else 1.6)

    def append(self, leaves: list[int]) -> int:
        self._leaves += leaves
        return 1 + len(self._leaves) - len(leaves)

    def weights(self) -> NDArray[np.float32]:
        own = np.pad(self._graph.weights[self._leaves], ((1, 0), (0, self._width - self._graph.scores)))
        weights = (own if self.is_dense else own.sum(axis=1)).astype(np.float32)
        return np.where(weights == 0, np.float32(-0.0), weights)  # adding it changes no sum, not even another -0

    def statements(self, slots: dict[int, int], spare_slot: int, tables: _Tables, title: str, name: str) -> list[str]:
        graph, weights = self._graph, f"{name}_weights"
        if self.is_dense:
            order = tables.add(f"{title}_order", [slots[tree] for tree in range(len(slots))])
            lanes = min(self._width, 8)
            parts = self._width // lanes
            start = ", ".join(map(c_literal, graph.start))
            return [
                f"typedef float part __attribute__((vector_size({4 * lanes}), aligned(4), may_alias));",
                f"union {{ float each[{self._width}]; part parts[{parts}]; }} sum = {{{{{start}}}}};",
                *loop(
                    "tree",
                    len(slots),
                    f"const part *own = (const part *){weights} + (size_t)leaf[{order}[tree]] * {parts}u;",
                    *loop("i", parts, "sum.parts[i] += own[i];"),
                ),
                *loop("i", graph.scores, "score[i] = sum.each[i];"),
            ]
        # A round adds one tree to each score, so that the scores' additions overlap.
        by_score: list[list[int]] = [[] for _ in graph.start]
        for tree, scores in enumerate(self._touched):
            by_score[scores[0] if len(scores) else 0].append(slots[tree])
        rounds = list(itertools.zip_longest(*by_score, fillvalue=spare_slot))
        order = tables.add(f"{title}_order", rounds)
        adding = f"canc_add_leaf(sum[i], {weights}[leaf[{order}[round * {graph.scores} + i]]])"
        unrolled = [f"#pragma GCC unroll {_MOST_UNROLLED_SCORES}"] * (graph.scores <= _MOST_UNROLLED_SCORES)
        return [
            f"float sum[{graph.scores}] = {{{', '.join(map(c_literal, graph.start))}}};",
            f"leaf[{spare_slot}] = 0u;",
            *[f"#pragma GCC unroll {len(rounds)}"] * (len(rounds) * graph.scores <= _MOST_UNROLLED_TREES),
            *loop("round", len(rounds), *unrolled, *loop("i", graph.scores, f"sum[i] = {adding};")),
            *loop("i", graph.scores, "score[i] = sum[i];"),
        ]


class _Nodes:
    """The walks' nodes. A branch's two children are neighbours, and a leaf leads to itself."""

    def __init__(self, graph: TreeGraph, rows: dict[int, int]) -> None:
        self.numbers = list(graph.roots)
        children: dict[int, int] = {}
        for number in self.numbers:  # level by level, so that the nodes met most often share cache lines
            if (branch := graph.branches.get(number)) and number not in children:
                children[number] = len(self.numbers)
                self.numbers += [branch.low, branch.high]
        blocks = sorted({(key.feature // _LANES, key.missing_is_high) for key, *_ in graph.branches.values()})
        self.first_keys = {own: _LANES * place for place, own in enumerate(blocks, 1)}  # key 0 marks a leaf
        self.steps, self.keys = [], []
        for place, number in enumerate(self.numbers):
            if branch := graph.branches.get(number):
                group, lane = divmod(branch.key.feature, _LANES)
                self.steps += [2**31 - 1 - branch.threshold, children[number]]
                self.keys.append(self.first_keys[group, branch.key.missing_is_high] + lane)
            else:
                self.steps += [0, place]
                self.keys.append(0)
        self.leaves = [rows.get(number, 0) for number in self.numbers]


class _Walks:
    """`lengths[row, tree]` is the number of tests that a usual row meets in a tree."""

    def __init__(self, graph: TreeGraph, trees: Sequence[int], lengths: NDArray[np.int64]) -> None:
        self._graph, deepest = graph, graph.depths
        ordered = sorted(trees, key=lambda tree: (-lengths[:, tree].mean(), -deepest[graph.roots[tree]]))
        self._at_once = -(-len(ordered) // -(-len(ordered) // _MOST_WALKS)) if ordered else 1
        self.trees = ordered + ordered[-1:] * (-len(ordered) % self._at_once)
        self._steps, self._is_open, self.cycles = [], False, 0.0
        for group in np.reshape(self.trees, (-1, self._at_once)).tolist():
            most = max(deepest[graph.roots[tree]] for tree in group)
            usual = int(np.quantile(lengths[:, group].max(axis=1), _USUAL_SHARE, method="higher"))
            self._steps.append(most if most <= usual + 1 else usual)
            self._is_open |= self._steps[-1] < most
            self.cycles += self._steps[-1] * max(_STEP_CYCLES * len(group), _STEP_LATENCY / 2) + 2 * len(group)
        if ordered:
            self.cycles += 3 * len({(key.feature // _LANES, key.missing_is_high) for key in graph.keys})

    def statements(
        self, nodes: _Nodes, width: int, first_slot: int, tables: _Tables, title: str, name: str
    ) -> list[str]:
        if not self.trees:
            return []
        tested = {self._graph.branches.get(number) for tree in self.trees for number in self._graph.trees[tree]}
        used = sorted({(branch.key.feature // _LANES, branch.key.missing_is_high) for branch in tested if branch})
        roots, counts = tables.add(f"{title}_roots", self.trees), tables.add(f"{title}_counts", self._steps)
        walks = range(self._at_once)
        step = [f"n{i} = canc_walk_step({name}_steps, n{i}, key[{name}_keys[n{i}]]);" for i in walks]
        group = [
            *(f"uint64_t n{i} = {roots}[group * {self._at_once} + {i}];" for i in walks),
            "#pragma GCC unroll 1",
            *block(f"for (uint32_t count = {counts}[group]; count > 0u; --count)", step),
            *(block(f"while ({' | '.join(f'{name}_keys[n{i}]' for i in walks)})", step) if self._is_open else []),
            *(f"leaf[{first_slot} + group * {self._at_once} + {i}] = {name}_leaves[n{i}];" for i in walks),
        ]
        return [
            f"uint32_t key[{_LANES * (1 + len(nodes.first_keys))}] __attribute__((aligned(64)));",
            "key[0] = 0u;",
            *(
                f"canc_walk_keys(key + {nodes.first_keys[part, is_high]}, input + {part * _LANES}, "
                f"{width - part * _LANES}, {int(is_high)});"
                for part, is_high in used
            ),
            *loop("group", len(self._steps), *group, rolled=True),
        ]


class _Lanes:
    """The most tested inputs are held in registers, in banks that one permutation can pick from."""

    def __init__(self, graph: TreeGraph, width: int) -> None:
        small = [tree for tree, root in enumerate(graph.roots) if graph.leaf_counts[root] <= _LANE_LEAVES]
        self._graph = graph
        self._tests = {tree: list(self._strikes(graph.roots[tree], 0)) for tree in small}
        uses = Counter(branch.key.feature for tests in self._tests.values() for branch, _ in tests)
        inputs = list(range(width)) if width <= _BANK else [feature for feature, _ in uses.most_common()]
        self._banks = [sorted(inputs[first : first + _BANK]) for first in range(0, len(inputs), _BANK)][:_MOST_BANKS]
        self._places = {input: (bank, i) for bank, own in enumerate(self._banks) for i, input in enumerate(own)}
        fitting = [tree for tree in small if all(test.key.feature in self._places for test, _ in self._tests[tree])]
        self.trees = sorted(fitting, key=lambda tree: -len(self._tests[tree])) if uses else []
        self._groups = [self.trees[first : first + _LANES] for first in range(0, len(self.trees), _LANES)]
        self._counts = [
            [max(len(self._in_bank(tree, bank)) for tree in group) for bank in range(len(self._banks))]
            for group in self._groups
        ]
        self.slots = _LANES * len(self._groups)
        self.cycles = _TEST_CYCLES * np.sum(self._counts) + len(self._banks) * (len(self._groups) + width / _LANES)

    def _strikes(self, number: int, first: int) -> Iterator[tuple[Branch, int]]:
        """Each test with the leaves that are left if it goes high. The first leaf is the highest bit."""
        if branch := self._graph.branches.get(number):
            low = self._graph.leaf_counts[branch.low]
            yield branch, (2**_LANE_LEAVES - 1) ^ ((2**low - 1) << (_LANE_LEAVES - first - low))
            yield from self._strikes(branch.low, first)
            yield from self._strikes(branch.high, first + low)

    def _leaves(self, number: int) -> list[int]:
        branch = self._graph.branches.get(number)
        return self._leaves(branch.low) + self._leaves(branch.high) if branch else [number]

    def _in_bank(self, tree: int, bank: int) -> list[tuple[Branch, int]]:
        return [test for test in self._tests[tree] if self._places[test[0].key.feature][0] == bank]

    def _table(self) -> Iterator[NDArray[np.uint32]]:
        for group, counts in zip(self._groups, self._counts, strict=True):
            for bank, count in enumerate(counts):
                inputs, thresholds = np.zeros((count, _LANES), np.uint32), np.zeros((count, _LANES), np.float32)
                left = np.full((count, _LANES), 2**_LANE_LEAVES - 1, np.uint32)
                for lane, tree in enumerate(group):
                    for row, (branch, leaves) in enumerate(self._in_bank(tree, bank)):
                        left[row, lane] = leaves
                        inputs[row, lane] = self._places[branch.key.feature][1]
                        thresholds[row, lane] = key_value(branch.threshold)
                yield np.hstack([inputs, thresholds.view(np.uint32), left])

    def statements(self, width: int, sums: _Sums, tables: _Tables, fallback: str) -> list[str]:
        firsts = [sums.append(self._leaves(self._graph.roots[tree])) for tree in self.trees]
        first_leaves = np.array(firsts + [0] * (self.slots - len(firsts)), np.uint32)
        inputs, words = np.hsplit(np.vstack(list(self._table())), [_LANES])
        picks, tests = tables.add("lane_inputs", inputs), tables.add_words("lane_tests", words)
        starts, counts = tables.add_words("lane_leaves", first_leaves), tables.add("lane_counts", self._counts)
        halves = [bank[first : first + _LANES] for bank in self._banks for first in (0, _LANES)]
        lines = []
        for half, held in enumerate(halves):
            lines.append(f"__m512 x{half} = _mm512_setzero_ps();")
            lanes = ", ".join(str(input % _LANES) for input in (held + [0] * _LANES)[:_LANES])
            for part in sorted({input // _LANES for input in held}):
                value = f"canc_load_first(input + {part * _LANES}, {width - part * _LANES})"
                if width > _BANK:
                    taken = sum(1 << lane for lane, input in enumerate(held) if input // _LANES == part)
                    value = f"_mm512_mask_permutexvar_ps(x{half}, {taken}, _mm512_setr_epi32({lanes}), {value})"
                lines.append(f"x{half} = {value};")
        banks = range(len(self._banks))
        missing = " | ".join(f"_mm512_cmp_ps_mask(x{2 * bank}, x{2 * bank + 1}, _CMP_UNORD_Q)" for bank in banks)
        group = ["__m512i left = _mm512_set1_epi32(-1);"]
        for bank in banks:
            head = f"for (uint32_t count = {counts}[group * {len(banks)} + {bank}]; count > 0u; --count, at += 16u)"
            strike = f"left = canc_strike_leaves(left, x{2 * bank}, x{2 * bank + 1}, {picks} + at, {tests} + 2u * at);"
            group += ["#pragma GCC unroll 1", *block(head, [strike])]
        leaves = f"_mm512_add_epi32(_mm512_lzcnt_epi32(left), _mm512_loadu_si512({starts} + 16 * group))"
        return [
            *lines,
            *block(f"if ({missing})", [f"{fallback}(input, score);", "return;"]),
            "size_t at = 0u;",
            *loop(
                "group", len(self._groups), *group, f"_mm512_storeu_si512(leaf + 16 * group, {leaves});", rolled=True
            ),
        ]


class RowPlan:
    """`cycles` estimates a call with AVX-512 and `walk_cycles` one with AVX2. Both are infinite past the limits."""

    def __init__(self, graph: TreeGraph, width: int, lengths: NDArray[np.int64]) -> None:
        self._graph, self._width = graph, width
        self.cycles = self.walk_cycles = math.inf
        key_blocks = {(key.feature // _LANES, key.missing_is_high) for key in graph.keys}
        is_too_large = max(len(graph.roots), _LANES * len(key_blocks), graph.scores) > _MOST_ON_STACK
        if not key_blocks or is_too_large or len(graph.nodes) * graph.scores > _MOST_DENSE_WEIGHTS:
            return
        trees = range(len(graph.roots))
        self._sums, self._walks, self._lanes = _Sums(graph), _Walks(graph, trees, lengths), _Lanes(graph, width)
        self._rest = _Walks(graph, sorted(set(trees).difference(self._lanes.trees)), lengths)
        self.walk_cycles = self._sums.cycles + self._walks.cycles
        self.cycles = min(self.walk_cycles, self._sums.cycles + self._lanes.cycles + self._rest.cycles)

    def code(self, name: str) -> str:
        """C that defines `void <name>(const float *input, float *score)`."""
        tables, nodes = _Tables(name), _Nodes(self._graph, self._sums.rows)
        tables.add_words("steps", np.array(nodes.steps, np.uint32))
        tables.add("keys", nodes.keys)
        tables.add("leaves", nodes.leaves)

        def function(title: str, own: _Tables, first: list[str], slots: dict[int, int], walks: _Walks) -> str:
            first_slot = -(-len(slots) // _LANES) * _LANES
            slots |= {tree: slot for slot, tree in enumerate(walks.trees, first_slot)}
            spare_slot = first_slot + len(walks.trees)
            body = [
                f"uint32_t leaf[{spare_slot + 1}] __attribute__((aligned(64)));",
                *first,
                *walks.statements(nodes, self._width, first_slot, own, title, name),
                *self._sums.statements(slots, spare_slot, own, title, name),
            ]
            head = f"__attribute__((noinline))\nstatic void {name}_{title}(const float *input, float *score)"
            return "\n".join(block(head, body))

        walks = function("walks", tables, [], {}, self._walks)
        choice = f"#define {name} {name}_walks"
        if self.cycles < self.walk_cycles:
            wide = _Tables(name)
            first = self._lanes.statements(self._width, self._sums, wide, f"{name}_walks")
            lanes = function("lanes", wide, first, {t: slot for slot, t in enumerate(self._lanes.trees)}, self._rest)
            chosen = "\n\n".join([*wide.texts, lanes, f"#define {name} {name}_lanes"])
            choice = f"#if CANC_LANES == 16\n{chosen}\n#else\n{choice}\n#endif"
        tables.add("weights", self._sums.weights())
        return "\n\n".join([*tables.texts, walks, choice])
