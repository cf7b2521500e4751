"""Carrying a model's usual rows through the steps in front of its trees."""

from __future__ import annotations

import numpy as np
import onnx
from numpy.typing import NDArray

from canc.lower.graphs.operators import ML_DOMAIN, ML_OPSET, is_tree
from canc.lower.graphs.reading import Graph

_MAX_SINGLE_STEPS = 10_000  # rows times nodes, for a graph that takes one row at a time


def rows_at_last_trees(graph: Graph, rows: NDArray[np.float32] | None) -> NDArray[np.float32] | None:
    """They only guide the proof tree, so they need not be exact, and a graph that onnx cannot run gives None."""
    if rows is None or not len(rows):
        return None
    rows = np.asarray(rows, np.float32)
    last = max(index for index, node in enumerate(graph.nodes) if is_tree(node))
    nodes, value = graph.nodes[:last], graph.nodes[last].input[0]
    if value == graph.input:
        return rows.reshape(len(rows), -1)
    from onnx.reference import ReferenceEvaluator

    if any(map(is_tree, nodes)):
        rows = rows[: _MAX_SINGLE_STEPS // 100]  # onnx walks trees in Python
    body = onnx.helper.make_graph(nodes, "steps", [], [onnx.ValueInfoProto(name=value)])
    try:
        evaluator = ReferenceEvaluator(body, opsets={"": graph.opset, ML_DOMAIN: ML_OPSET})

        def run(part: NDArray[np.float32]) -> NDArray[np.float32]:
            shape = graph.input_shape if len(part) == 1 else (len(part), *graph.input_shape[1:])
            with np.errstate(all="ignore"):
                (result,) = evaluator.run(None, {**graph.constants, graph.input: part.reshape(shape)})
            return np.asarray(result, np.float32).reshape(len(part), -1)

        try:
            return run(rows)
        except ValueError:
            return np.concatenate([run(row[None]) for row in rows[: _MAX_SINGLE_STEPS // len(nodes)]])
    except (ValueError, TypeError, RuntimeError, IndexError):
        return None
