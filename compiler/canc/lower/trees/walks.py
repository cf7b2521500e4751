"""Two ways to walk trees in plain C. Each reads the array `key`, or the inputs, and adds to the array `score`."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from canc.lower.code.values import c_float, c_literal, c_table
from canc.lower.graphs.trees import Branch, Key, Leaf, TreeGraph, key_value

_MAX_UNROLLED_NODES = 4_000  # code is faster than tables, but larger and slow to compile
_MAX_UNROLLED_DEPTH = 48  # C99 promises only 63 nested if statements
_TESTS_TO_REPAY_A_KEY = 8

_KEY_LOOP = """\
for (uint32_t i = {first}; i < {end}u; ++i) key[i] = canc_ordered_key(input[{name}_features[i]], {missing});"""


@dataclass(frozen=True)
class Walk:
    definitions: list[str]
    start: list[str]  # statements that declare `score` and give it its first values
    add: Callable[[range], list[str]]  # statements that add these trees' leaves to it
    is_unrolled: bool = False


def c_walk(graph: TreeGraph, name: str, is_compact: bool) -> Walk:
    nodes = sum(2 * graph.leaf_counts[root] - 1 for root in graph.roots)
    if graph.branches and (is_compact or nodes > _MAX_UNROLLED_NODES or max(graph.depths) >= _MAX_UNROLLED_DEPTH):
        return table_walk(graph, name, "float")
    keys = graph.keys if graph.tests > _TESTS_TO_REPAY_A_KEY * len(graph.keys) else {}

    def nested_ifs(trees: range) -> list[str]:
        return [line for tree in trees for line in _nested_ifs(graph, keys, graph.roots[tree])]

    return Walk(*_keys_and_scores(graph, list(keys), name, "float"), nested_ifs, is_unrolled=True)


def table_walk(graph: TreeGraph, name: str, number: str) -> Walk:
    """`number` is the C type of the sums."""
    tables, start = _keys_and_scores(graph, list(graph.keys), name, number)
    weights, adding = leaf_tables(graph, list(graph.leaves.values()), name, number)
    tables += [*_branch_tables(graph, graph.keys, name), *weights]
    return Walk(tables, start, lambda trees: _descents(graph, trees, adding, name))


def _keys_and_scores(graph: TreeGraph, keys: list[Key], name: str, number: str) -> tuple[list[str], list[str]]:
    tables = [index_table(f"{name}_features", [key.feature for key in keys])] if keys else []
    return tables, [score_statement(graph, number), *key_statements(keys, name)]


def score_statement(graph: TreeGraph, number: str) -> str:
    return f"{number} score[{graph.scores}] = {{{', '.join(map(_LITERALS[number], graph.start))}}};"


_LITERALS: dict[str, Callable[[float], str]] = {"float": c_float, "double": repr}


def index_table(name: str, values: Sequence[int]) -> str:
    bits = next(bits for bits in (8, 16, 32, 64) if max(values) < 1 << bits)
    return c_table(f"uint{bits}_t", name, values)


def _nested_ifs(graph: TreeGraph, keys: dict[Key, int], number: int, indent: str = "") -> Iterator[str]:
    node = graph.nodes[number]
    if isinstance(node, Leaf):
        yield from (f"{indent}score[{score}] += {c_float(weight)};" for score, weight in node.weights)
        return
    test = f"key[{keys[node.key]}] <= {node.threshold}" if keys else _float_test(node)
    yield f"{indent}if ({test}) {{"
    yield from _nested_ifs(graph, keys, node.low, indent + "  ")
    yield f"{indent}}} else {{"
    yield from _nested_ifs(graph, keys, node.high, indent + "  ")
    yield f"{indent}}}"


def _float_test(branch: Branch) -> str:
    x, threshold = f"input[{branch.key.feature}]", key_value(branch.threshold)
    if branch.key.missing_is_high:
        return f"{x} <= {c_literal(threshold)}"
    return f"{x} != {x}" if np.isnan(threshold) else f"!({x} > {c_literal(threshold)})"


def key_statements(keys: list[Key], name: str) -> list[str]:
    if not keys:
        return ["(void)input;"]
    low = sum(not key.missing_is_high for key in keys)
    groups = ((0, low, "INT32_MIN"), (low, len(keys), "INT32_MAX"))
    return [
        f"int32_t key[{len(keys)}];",
        *(_KEY_LOOP.format(name=name, first=first, end=end, missing=nan) for first, end, nan in groups if first < end),
    ]


def _branch_tables(graph: TreeGraph, keys: dict[Key, int], name: str) -> list[str]:
    """Branches are numbered first and leaves after them, so one compare ends the descent."""
    place = {number: index for index, number in enumerate([*graph.branches, *graph.leaves])}
    branches = graph.branches.values()
    return [
        index_table(f"{name}_roots", [place[root] for root in graph.roots]),
        index_table(f"{name}_keys", [keys[branch.key] for branch in branches]),
        c_table("int32_t", f"{name}_thresholds", [branch.threshold for branch in branches]),
        index_table(f"{name}_children", [place[child] for branch in branches for child in (branch.low, branch.high)]),
    ]


def _descents(graph: TreeGraph, trees: range, adding: list[str], name: str) -> list[str]:
    return [
        f"for (uint32_t tree = {trees.start}; tree < {trees.stop}u; ++tree) {{",
        f"  uint32_t node = {name}_roots[tree];",
        f"  while (node < {len(graph.branches)}u) {{",
        f"    node = {name}_children[2u * node + (key[{name}_keys[node]] > {name}_thresholds[node])];",
        "  }",
        f"  node -= {len(graph.branches)}u;",
        *(f"  {line}" for line in adding),
        "}",
    ]


def leaf_tables(graph: TreeGraph, leaves: list[Leaf], name: str, number: str) -> tuple[list[str], list[str]]:
    """The tables of leaves, and the statements that add the leaf `node` to the scores."""
    if graph.scores > 1 and all(len(leaf.weights) <= 1 for leaf in leaves):
        # Boosted trees and fully grown forests: a leaf touches one score.
        scores, weights = zip(*(leaf.weights[0] if leaf.weights else (0, 0.0) for leaf in leaves), strict=True)
        tables = [index_table(f"{name}_scores", scores)]
        adding = [f"score[{name}_scores[node]] += {name}_weights[node];"]
    else:
        rows = (dict(leaf.weights) for leaf in leaves)
        weights = tuple(row.get(score, 0.0) for row in rows for score in range(graph.scores))
        tables = []
        adding = [
            f"score[{score}] += {name}_weights[{graph.scores}u * node + {score}u];" for score in range(graph.scores)
        ]
    return [*tables, c_table(number, f"{name}_weights", list(map(_LITERALS[number], weights)))], adding
