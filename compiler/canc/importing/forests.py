"""skl2onnx writes an isolation forest as a sum of formulas, each of one tree's leaf number. Here it is one ensemble."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx

from canc.export.ensemble import EnsembleWriter, Split, Weights
from canc.importing.rewriter import Rewriter
from canc.lower.errors import refusal
from canc.lower.graphs.operators import ELEMENTWISE, attributes
from canc.lower.graphs.reading import needed_nodes

_OF_EACH_ROW = frozenset({*ELEMENTWISE, "LabelEncoder", "Reshape", "Identity"})


def with_joined_trees(nodes: list[onnx.NodeProto], b: Rewriter, graph: onnx.GraphProto) -> list[onnx.NodeProto]:
    """`b` is a rewriter to compute in."""
    trees = {node.output[0]: node for node in nodes if node.op_type == "TreeEnsembleRegressor" and node.output}
    if len(trees) < 2:
        return nodes
    constants, makers = b.initialisers(graph), {name: node for node in nodes for name in node.output}
    origins = {name: name for name in trees}  # of each value that depends on one tree alone
    formulas: dict[str, list[onnx.NodeProto]] = {name: [] for name in trees}
    joined = []
    for node in nodes:
        found = [origins.get(name) for name in node.input if name not in constants]
        if node.op_type in _OF_EACH_ROW and len(set(found)) == 1 and found[0] and node.output:
            origins[node.output[0]] = found[0]
            formulas[found[0]].append(node)
        elif node.op_type == "Sum" and found and all(found) and len(found) == len(node.input):
            parts = [(trees[origins[name]], formulas[origins[name]], name) for name in node.input]
            try:
                node = _joined(b, node, parts, constants, makers) or node
            except (LookupError, TypeError, ValueError) as error:
                raise refusal([f"its trees are not valid ONNX ({error})"]) from error
        joined.append(node)
    return needed_nodes(joined, {*(value.name for value in graph.output)})


def _joined(
    b: Rewriter,
    total: onnx.NodeProto,
    parts: Sequence[tuple[onnx.NodeProto, list[onnx.NodeProto], str]],
    constants: dict[str, str],
    makers: dict[str, onnx.NodeProto],
) -> onnx.NodeProto | None:
    writer, inputs = EnsembleWriter(), set()
    for tree, formula, result in parts:
        lists, features, columns = attributes(tree), tree.input[0], None
        is_plain = lists["n_targets"] == 1 and not any(lists.get("base_values", ())) and "target_weights" in lists
        if not is_plain or len(set(lists["nodes_treeids"])) > 1 or set(lists["nodes_modes"]) - {b"LEAF", b"BRANCH_LEQ"}:
            return None
        picker = makers.get(features, onnx.NodeProto())
        if picker.op_type == "Gather" and attributes(picker).get("axis") == 1 and picker.input[1] in constants:
            features, columns = picker.input[0], b.constants[constants[picker.input[1]]]
        names = constants | {tree.output[0]: b.literal(np.reshape(lists["target_weights"], (-1, 1)))}
        b.run(formula, names)
        values, leaves = b.constants[names[result]], lists["target_nodeids"]
        if values.shape != (len(set(leaves)), 1) or len(leaves) != lists["nodes_modes"].count(b"LEAF"):
            return None
        writer.add_tree(
            lists["nodes_nodeids"][0], _reader(lists, dict(zip(leaves, values[:, 0], strict=True)), columns)
        )
        inputs.add(features)
    if len(inputs) > 1:
        return None
    node = writer.regressor(inputs.pop(), total.output[0], [0])
    node.name = parts[0][0].name
    return node


def _reader(lists: dict[str, Any], leaves: dict[int, float], columns: Any) -> Callable[[int], Split | Weights]:
    rows = {node: row for row, node in enumerate(lists["nodes_nodeids"])}
    missing = lists.get("nodes_missing_value_tracks_true") or [0] * len(rows)

    def read(node: int) -> Split | Weights:
        if node in leaves:
            return {0: leaves[node]}
        names = ("featureids", "values", "truenodeids", "falsenodeids")
        feature, bound, low, high = (lists[f"nodes_{name}"][rows[node]] for name in names)
        return Split(feature if columns is None else int(columns[feature]), [bound], low, high, missing[rows[node]])

    return read
