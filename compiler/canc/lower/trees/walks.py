"""Two ways to walk a tree graph in C. Each reads the array `key` and adds to the array `score`."""

from __future__ import annotations

import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from canc.lower.trees.graph import Branch, Key, Leaf, TreeGraph

_MAX_UNROLLED_NODES = 4_000  # code is faster than tables, but larger and slow to compile
_MAX_UNROLLED_DEPTH = 48  # C99 promises only 63 nested if statements


@dataclass(frozen=True)
class Walk:
    tables: list[str]
    statements: list[str]


def write_walk(graph: TreeGraph, name: str) -> Walk:
    sizes: list[int] = []
    depths: list[int] = []
    for node in graph.nodes:
        children = (node.low, node.high) if isinstance(node, Branch) else ()
        sizes.append(min(1 + sum(sizes[child] for child in children), _MAX_UNROLLED_NODES + 1))
        depths.append(1 + max((depths[child] for child in children), default=0))
    is_small = sum(sizes[root] for root in graph.roots) <= _MAX_UNROLLED_NODES and max(depths) <= _MAX_UNROLLED_DEPTH
    keys = graph.keys
    if is_small or not keys:
        return Walk([], [line for root in graph.roots for line in _nested_ifs(graph, keys, root)])
    return _table_walk(graph, keys, name)


def float_literal(value: float) -> str:
    return f"{np.float32(value)!s}f"  # the shortest decimal that reads back as the same float32


def index_table(name: str, values: Sequence[int]) -> str:
    bits = next(bits for bits in (8, 16, 32, 64) if max(values) < 1 << bits)
    return _table(f"uint{bits}_t", name, values)


def _table(element: str, name: str, values: Sequence[object]) -> str:
    per_line = 110 // (max(len(str(value)) for value in values) + 2)
    rows = (", ".join(map(str, values[start : start + per_line])) for start in range(0, len(values), per_line))
    body = textwrap.indent(",\n".join(rows), "  ")
    return f"static const {element} {name}[{len(values)}] = {{\n{body}\n}};"


def _nested_ifs(graph: TreeGraph, keys: dict[Key, int], number: int, indent: str = "") -> Iterator[str]:
    node = graph.nodes[number]
    if isinstance(node, Leaf):
        yield from (f"{indent}score[{score}] += {float_literal(weight)};" for score, weight in node.weights)
        return
    yield f"{indent}if (key[{keys[node.key]}] <= {node.threshold}) {{"
    yield from _nested_ifs(graph, keys, node.low, indent + "  ")
    yield f"{indent}}} else {{"
    yield from _nested_ifs(graph, keys, node.high, indent + "  ")
    yield f"{indent}}}"


def _table_walk(graph: TreeGraph, keys: dict[Key, int], name: str) -> Walk:
    """Branches are numbered first and leaves after them, so one compare ends the descent."""
    leaves = {number: node for number, node in enumerate(graph.nodes) if isinstance(node, Leaf)}
    branches = {number: node for number, node in enumerate(graph.nodes) if isinstance(node, Branch)}
    place = {number: index for index, number in enumerate([*branches, *leaves])}
    leaf_tables, adding = _leaf_tables(graph, list(leaves.values()), name)
    tables = [
        index_table(f"{name}_roots", [place[root] for root in graph.roots]),
        index_table(f"{name}_keys", [keys[branch.key] for branch in branches.values()]),
        _table("int32_t", f"{name}_thresholds", [branch.threshold for branch in branches.values()]),
        index_table(f"{name}_low", [place[branch.low] for branch in branches.values()]),
        index_table(f"{name}_high", [place[branch.high] for branch in branches.values()]),
        *leaf_tables,
    ]
    statements = [
        f"for (uint32_t tree = 0; tree < {len(graph.roots)}u; ++tree) {{",
        f"  uint32_t node = {name}_roots[tree];",
        f"  while (node < {len(branches)}u) {{",
        f"    node = key[{name}_keys[node]] <= {name}_thresholds[node] ? {name}_low[node] : {name}_high[node];",
        "  }",
        f"  node -= {len(branches)}u;",
        *(f"  {line}" for line in adding),
        "}",
    ]
    return Walk(tables, statements)


def _leaf_tables(graph: TreeGraph, leaves: list[Leaf], name: str) -> tuple[list[str], list[str]]:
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
    return [*tables, _table("float", f"{name}_weights", [float_literal(weight) for weight in weights])], adding
