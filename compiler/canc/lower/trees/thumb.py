"""Trees as Thumb-2 assembly, in which a test is as little as a compare and a branch.

A C compiler keeps few keys in registers, builds each constant with two instructions, and takes minutes over a large
ensemble. Here r6 points to the scores and then the keys, r7 is left to the compiler, and r0 and r1 are
temporaries. The scores stay in s0 and up.
"""

from __future__ import annotations

import json
import math
from collections import Counter

import numpy as np

from canc.lower.code.values import c_float
from canc.lower.graphs.trees import Branch, Leaf, TreeGraph, key_value
from canc.lower.trees.keys import KeyPlan, is_immediate, plan_keys
from canc.lower.trees.merging import merge_trees
from canc.lower.trees.walks import Walk
from canc_targets.products.assembly import register_list

_KEY_REGISTERS = ("r2", "r3", "r4", "r5", "r8", "r9", "r10", "r11", "r12", "lr")
_INPUT = _KEY_REGISTERS[-1]
_MAX_SCORES = 24
_MAX_ROW = 12  # weights that one instruction loads
_MAX_BRANCHES = 40_000  # about 700 kB. Past that the tables of walks.py take half as much.
_BYTES_A_LEAF = 3
_MAX_WORD_OFFSET = 4095
_MAX_FLOAT_OFFSET = 1020
# A constant must lie within 1020 bytes of its load. These count words, with every instruction taken as one.
_POOL_WANTED, _POOL_DUE = 170, 240
_OPPOSITE = {"le": "gt", "lt": "ge", "ls": "hi", "lo": "hs"}
_OPPOSITE |= {opposite: condition for condition, opposite in _OPPOSITE.items()}


def thumb_walk(graph: TreeGraph, name: str, runs: list[range], is_compact: bool, most_bytes: float) -> Walk | None:
    """It adds only these `runs` of trees. None if it is too large, or if its tests would take over `most_bytes`."""
    if graph.scores > _MAX_SCORES:
        return None
    graph, places = (graph, runs) if is_compact else _merged(graph, runs)
    branches = sum(number in graph.branches for tree in graph.trees for number in tree)
    if not 0 < branches <= _MAX_BRANCHES:
        return None
    plan = plan_keys(graph, len(_KEY_REGISTERS), is_compact)
    if plan.bytes + _BYTES_A_LEAF * branches > most_bytes:
        return None
    definitions, statements = plan.code(name, "frame.key")
    start = [
        f"struct {{ float score[{graph.scores}]; int32_t key[{len(plan.keys) or 1}]; }} frame;",
        "float *const score = frame.score;",
        *(f"score[{index}] = {c_float(value)};" for index, value in enumerate(graph.start)),
        *statements,
    ]
    return Walk(
        definitions, start, lambda trees: _Block(graph, plan, places[runs.index(trees)], is_compact).statements()
    )


def splitting_is_dear(graph: TreeGraph, runs: list[range]) -> bool:
    """Whether ending runs of trees at these places keeps apart too many that could be joined."""

    def instructions(runs: list[range]) -> float:
        merged, _ = _merged(graph, runs)
        return 3 * merged.tests + sum(merged.visits[n] * (2 + len(leaf.weights)) for n, leaf in merged.leaves.items())

    return graph.scores <= _MAX_SCORES and instructions(runs) > 1.15 * instructions([range(len(graph.roots))])


def _merged(graph: TreeGraph, runs: list[range]) -> tuple[TreeGraph, list[range]]:
    return merge_trees(graph, runs, _longest_row(graph))


def _longest_row(graph: TreeGraph) -> int:
    return min(_MAX_ROW, 30 - graph.scores)


def _float_bits(value: float) -> int:
    return int(np.float32(value).view(np.uint32))


class _Listing:
    """Instructions, with their constants in pools between them."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self._pool: dict[tuple[int, ...], str] = {}
        self._words = 0  # from the first load of a waiting constant to the end of its pool
        self._labels = 0
        self._placed: set[str] = set()

    def new_label(self) -> str:
        """Local numbers, because clang takes time with the square of the text over names made unique by `%=`."""
        self._labels += 1
        return f"{self._labels}f"

    def place(self, label: str) -> None:
        self._placed.add(label)
        self.lines.append(f"{label[:-1]}:")

    def write(self, instruction: str) -> None:
        is_backward = instruction.rpartition(" ")[2] in self._placed
        self.lines.append(f"{instruction[:-1]}b" if is_backward else instruction)
        self._words += bool(self._pool)

    def constant(self, *words: int) -> str:
        if words not in self._pool:
            self._pool[words] = self.new_label()
            self._words += len(words)
        return self._pool[words]

    def jump(self, label: str) -> None:
        self.write(f"b {label}")
        if self._words > _POOL_WANTED:
            self._write_pool()

    def make_room(self, words: float) -> None:
        """Jump over a pool, if the waiting constants cannot wait for so many more words."""
        if self._pool and self._words + words > _POOL_DUE:
            after = self.new_label()
            self.write(f"b {after}")
            self._write_pool()
            self.place(after)

    def _write_pool(self) -> None:
        self.lines.append(".p2align 2")
        for words, label in self._pool.items():
            self.place(label)
            self.lines += [f".word {word & 0xFFFFFFFF:#x}" for word in words]
        self._pool, self._words = {}, 0


class _Block:
    """One asm statement, which adds a run of trees to the scores."""

    def __init__(self, graph: TreeGraph, plan: KeyPlan, trees: range, is_compact: bool) -> None:
        self._graph, self._plan, self._trees, self._is_compact = graph, plan, trees, is_compact
        self._out = _Listing()
        self._tests = {n: plan.test(graph.branches[n]) for t in trees for n in graph.trees[t] if n in graph.branches}
        # The input's address takes the last key's register, if any test reads the floats.
        self._reads_floats = None in self._tests.values()
        self._registers = _KEY_REGISTERS[: min(len(plan.keys), len(_KEY_REGISTERS) - self._reads_floats)]
        leaves = [graph.leaves[n] for tree in trees for n in graph.trees[tree] if n in graph.leaves]
        self._rows = {tree: self._row(tree) for tree in trees}
        self._spare = graph.scores
        first_held = self._spare + max(2, *map(len, self._rows.values()))
        weights = Counter(_float_bits(weight) for leaf in leaves for _, weight in leaf.weights)
        common = [
            bits for bits, count in weights.most_common(max(1, 16 - first_held)) if count >= max(3, len(trees) / 4)
        ]
        self._held = {bits: first_held + index for index, bits in enumerate(common)}
        self._floats = first_held + len(common)

    def statements(self) -> list[str]:
        out, scores = self._out, register_list(0, self._graph.scores)
        out.write(f"vldmia r6, {scores}")
        if self._registers:
            out.write(f"add r0, r6, #{4 * self._graph.scores}")
            out.write(f"ldm r0, {{{', '.join(self._registers)}}}" if self._registers[1:] else "ldr r2, [r0]")
        for bits, register in self._held.items():
            out.write(f"vldr s{register}, {out.constant(bits)}")
        for tree in self._trees:
            self._write_tree(tree)
        out.write(f"vstmia r6, {scores}")
        out.make_room(math.inf)
        bound = {"r6": "&frame"} | ({_INPUT: "input"} if self._reads_floats else {})
        operands = [f'"r"({register})' for register in bound]
        clobbers = ["r0", "r1", *self._registers, *(f"s{n}" for n in range(self._floats)), "cc", "memory"]
        return [
            "{",
            *(f'  register const void *{name} __asm__("{name}") = {value};' for name, value in bound.items()),
            "  __asm__ volatile(",
            *(f'    "{line}\\n"' for line in out.lines),
            f"    : : {', '.join(operands)} : {', '.join(map(json.dumps, clobbers))});",
            "}",
        ]

    def _row(self, tree: int) -> list[int]:
        """The scores of the additions at the tree's end, which its leaves can share."""
        leaves = [self._graph.leaves[number] for number in self._graph.trees[tree] if number in self._graph.leaves]
        touched = sorted({score for leaf in leaves for score, _ in leaf.weights})
        longest = max(len(leaf.weights) for leaf in leaves)
        row = touched * longest if len(touched) == 1 else touched
        return (
            row
            if len(row) <= _longest_row(self._graph) and (longest == len(row) == 1 or 2 * longest > len(row) + 1)
            else []
        )

    def _write_tree(self, tree: int) -> None:
        """Leaves that load their weights go on to one addition at the tree's end, and the others past it."""
        graph, out = self._graph, self._out
        leaves = {number: graph.leaves[number] for number in graph.trees[tree] if number in graph.leaves}
        labels = {number: out.new_label() for number in graph.trees[tree]}
        adding, end = out.new_label(), out.new_label()
        labels |= {number: end for number, leaf in leaves.items() if not leaf.weights}
        row = self._rows[tree]
        loaded = {number for number, leaf in leaves.items() if self._loads(leaf, row)}
        written = {number for number, leaf in leaves.items() if not leaf.weights}
        pending, owed = [graph.roots[tree]], None  # `owed` is a jump that is not needed if its place comes next
        if pending[0] in written:
            return
        while pending:
            number = pending.pop()
            if number in written:
                continue
            if owed and owed != labels[number]:
                out.jump(owed)
            out.place(labels[number])
            written.add(number)
            out.make_room(8 + 3 * max(graph.scores, _MAX_ROW))
            if number not in leaves:
                branch = graph.branches[number]
                condition = self._compare(number, branch)
                # What comes next needs no jump. A small subtree there keeps the other within a short branch.
                near, far = sorted((branch.low, branch.high), key=lambda n: (n in written, graph.leaf_counts[n]))
                if labels[near] == end:
                    near, far = far, near
                out.write(f"b{condition if far == branch.low else _OPPOSITE[condition]} {labels[far]}")
                pending += [far, near]
                owed = labels[near]
                if near not in written or near not in leaves or self._is_compact:
                    continue
                number = near  # a copy of a leaf is quicker than a jump to it
            owed = adding if number in loaded else end
            self._write_leaf(leaves[number], row if number in loaded else [])
        if loaded:
            if owed and owed != adding:
                out.jump(owed)
            out.place(adding)
            self._write_addition(row)
        elif owed and owed != end:
            out.jump(owed)
        out.place(end)

    def _loads(self, leaf: Leaf, row: list[int]) -> bool:
        held = sum(_float_bits(weight) in self._held for _, weight in leaf.weights)
        if len(row) == 1:
            return held < len(leaf.weights)
        return bool(row) and 2 * len(leaf.weights) - held >= len(row) + 2

    def _write_leaf(self, leaf: Leaf, row: list[int]) -> None:
        """With a `row` it leaves its additions to the tree's end."""
        out = self._out
        if len(row) > 1:
            weights = [weight for _, weight in leaf.weights] + [0.0] * (len(row) - len(leaf.weights))
            if row[0] != row[1]:
                weights = [dict(leaf.weights).get(score, 0.0) for score in row]
            out.write(f"adr r0, {out.constant(*map(_float_bits, weights))}")
            return
        for score, weight in leaf.weights:
            if (bits := _float_bits(weight)) not in self._held:
                out.write(f"vldr s{self._spare}, {out.constant(bits)}")
            if not row:
                out.write(f"vadd.f32 s{score}, s{score}, s{self._held.get(bits, self._spare)}")

    def _write_addition(self, row: list[int]) -> None:
        self._out.make_room(8 + len(row))
        if len(row) > 1:
            self._out.write(f"vldmia r0, {register_list(self._spare, len(row))}")
        for index, score in enumerate(row):
            self._out.write(f"vadd.f32 s{score}, s{score}, s{self._spare + index}")

    def _compare(self, number: int, branch: Branch) -> str:
        """Returns the condition under which the walk goes low."""
        out, test = self._out, self._tests[number]
        if test is None:
            address = self._address(_INPUT, 4 * branch.key.feature, _MAX_FLOAT_OFFSET)
            out.write(f"vldr s{self._spare}, {address}")
            value = key_value(branch.threshold)
            if np.isnan(value):  # no number goes low, so this only asks whether the input is one
                out.write(f"vldr s{self._spare + 1}, {out.constant(_float_bits(-np.inf))}")
            elif value:
                out.write(f"vldr s{self._spare + 1}, {out.constant(_float_bits(value))}")
            out.write(f"vcmp.f32 s{self._spare}, {f's{self._spare + 1}' if value else '#0'}")
            out.write("vmrs APSR_nzcv, fpscr")
            return _condition(is_strict=bool(np.isnan(value)), is_unsigned=branch.key.missing_is_high)
        key = self._registers[test.place] if test.place < len(self._registers) else "r0"
        if key == "r0":
            out.write(f"ldr r0, {self._address('r6', 4 * (self._graph.scores + test.place), _MAX_WORD_OFFSET)}")
        is_strict = is_immediate(test.bound + 1) and not is_immediate(test.bound)
        if is_immediate(test.bound + is_strict):
            out.write(f"cmp {key}, #{test.bound + is_strict}")
        else:
            out.write(f"movw r1, #{test.bound}" if test.bound < 1 << 16 else f"ldr r1, {out.constant(test.bound)}")
            out.write(f"cmp {key}, r1")
        condition = _condition(is_strict, test.is_unsigned)
        return _OPPOSITE[condition] if test.is_reversed else condition

    def _address(self, base: str, offset: int, reach: int) -> str:
        if offset <= reach:
            return f"[{base}, #{offset}]"
        self._out.write(f"ldr r0, {self._out.constant(offset)}")
        self._out.write(f"add r0, {base}")
        return "[r0]"


def _condition(is_strict: bool, is_unsigned: bool) -> str:
    """After a compare of floats too, the signed conditions hold for a NaN and the unsigned ones do not."""
    return (("le", "lt"), ("ls", "lo"))[is_unsigned][is_strict]
