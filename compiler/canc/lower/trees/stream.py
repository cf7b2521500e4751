"""The smallest form of an ensemble: its trees as one stream of bytes, each branch followed by its low side.

A branch    its key, the bytes to skip to its high side, and its threshold or that one's place in a table
A far one   a mark and two bytes to skip, before the same
A leaf      its place in the table of leaves: one byte for the commonest, and else two
"""

from __future__ import annotations

import struct
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from canc.lower.code.function import block
from canc.lower.code.values import c_literal, c_table
from canc.lower.graphs.trees import Leaf, TreeGraph, key_value
from canc.lower.trees.walks import Walk, index_table, key_statements, leaf_tables, score_statement

_MAX_PATHS = 500_000
_INSTRUCTIONS_A_KEY, _SAVED_A_TEST = 13, 4


@dataclass(frozen=True)
class Stream:
    """`definitions` end with `uint32_t <name>_leaf(values, tree)`, where the values are the keys or the inputs."""

    name: str
    definitions: list[str]
    keys: list[str]  # the statements that compute them, if it has any
    leaves: list[Leaf]
    size: int  # in bytes, without the leaves

    def walk(self, graph: TreeGraph, first_score: int, name: str, number: str) -> Walk:
        """Sums the leaves' weights for the scores from `first_score` on, as those of `graph`."""
        own = range(first_score, first_score + graph.scores)
        leaves = [Leaf(tuple((s - first_score, w) for s, w in leaf.weights if s in own)) for leaf in self.leaves]
        tables, adding = leaf_tables(graph, leaves, name, number)
        return Walk(tables, [score_statement(graph, number), *self.keys], lambda trees: self.each_tree(trees, adding))

    def each_tree(self, trees: range, adding: list[str]) -> list[str]:
        """`adding` reads `node`, the place of the tree's leaf."""
        find = f"const uint32_t node = {self.name}_leaf({'key' if self.keys else 'input'}, tree);"
        head = f"for (uint32_t tree = {trees.start}; tree < {trees.stop}u; ++tree)"
        return ["#pragma GCC unroll 1", *block(head, [find, *adding])]


def write_stream(graph: TreeGraph, name: str, together: Callable[[Leaf], bool] = lambda _: False) -> Stream | None:
    """None for too many keys or leaves, or too large a tree. The leaves that `together` picks get adjacent places."""
    keys, far = graph.keys, len(graph.keys)
    uses = Counter(number for tree in graph.trees for number in tree if number in graph.leaves)
    shorts = min(len(uses), 255 - far - -(-len(uses) // 256) * (len(uses) > 255 - far))
    if shorts < 0 or not keys or sum(graph.leaf_counts[root] for root in graph.roots) > _MAX_PATHS:
        return None
    first_long, by_use = far + 1 + shorts, [number for number, _ in uses.most_common()]
    order = sorted(by_use[:shorts], key=lambda number: together(graph.leaves[number]))
    order += sorted(by_use[shorts:], key=lambda number: not together(graph.leaves[number]))
    code = {
        number: bytes([far + 1 + place]) if place < shorts else struct.pack(">H", 256 * first_long + place - shorts)
        for place, number in enumerate(order)
    }
    has_keys = _INSTRUCTIONS_A_KEY * len(keys) < _SAVED_A_TEST * graph.tests
    thresholds, tables, read = _thresholds(graph, name, has_keys)
    step = 2 + len(next(iter(thresholds.values())))
    for number in sorted({number for tree in graph.trees for number in tree}.difference(code)):
        key, threshold, low, high = graph.branches[number]
        if (skip := step + len(code[low])) > 0xFFFF:
            return None
        prefix = struct.pack("<BH", far, skip) if skip > 0xFF else b""
        code[number] = (
            prefix + bytes([keys[key], 0 if prefix else skip]) + thresholds[threshold] + code[low] + code[high]
        )
    content, starts = b"", []
    for root in graph.roots:
        starts.append(len(content))
        content += code[root]

    low_keys = sum(not key.missing_is_high for key in keys)
    is_low = [f"return values[at[0]] <= {read};"]
    if not has_keys:
        is_low = [
            f"const float x = values[{name}_features[at[0]]];",
            f"return x != x ? at[0] + 1u <= {low_keys}u : x <= {read};",
        ]
    values = f"const {'int32_t' if has_keys else 'float'} *values"
    descend = [
        f"while (*at < {far}u) at += {name}_is_low(values, at) ? {step}u : at[1];",
        f"if (*at != {far}u) break;",
        f"at += 3u + ({name}_is_low(values, at + 3) ? {step}u : at[1] + 256u * at[2]);",
    ]
    place = f"*at - {far + 1}u"
    if shorts < len(uses):
        place = f"*at < {first_long}u ? {place} : 256u * (*at - {first_long}u) + at[1] + {shorts}u"
    find = [
        f"const uint8_t *at = {name}_stream + {name}_starts[tree];",
        *block("for (;;)", descend),
        f"return {place};",
    ]
    definitions = [
        index_table(f"{name}_features", [key.feature for key in keys]),
        index_table(f"{name}_starts", starts),
        c_table("uint8_t", f"{name}_stream", content),
        *tables,
        "\n".join(block(f"static inline int {name}_is_low({values}, const uint8_t *at)", is_low)),
        "\n".join(block(f"static uint32_t {name}_leaf({values}, uint32_t tree)", find)),
    ]
    size = len(content) + 4 * len(thresholds) * bool(tables) + 2 * len(starts) + len(keys)
    leaves = [graph.leaves[number] for number in order]
    return Stream(name, definitions, key_statements(list(keys), name) if has_keys else [], leaves, size)


def _thresholds(graph: TreeGraph, name: str, as_keys: bool) -> tuple[dict[int, bytes], Sequence[str], str]:
    """Each one's bytes in the stream, their table if that is smaller, and the C that reads one."""
    distinct = sorted({branch.threshold for branch in graph.branches.values()})
    values: Sequence[float] = distinct if as_keys else list(map(key_value, distinct))
    width = 1 + (len(distinct) > 256)
    if len(distinct) <= 0xFFFF and 4 * len(distinct) < (4 - width) * len(graph.branches):
        places = {threshold: place.to_bytes(width, "little") for place, threshold in enumerate(distinct)}
        known = c_table("int32_t" if as_keys else "float", f"{name}_thresholds", list(map(c_literal, values)))
        return places, [known], f"{name}_thresholds[at[2]{' + 256u * at[3]' * (width - 1)}]"
    packed = (struct.pack("<i" if as_keys else "<f", value) for value in values)
    return dict(zip(distinct, packed, strict=True)), [], f"canc_{'key' if as_keys else 'float'}_at(at + 2)"
