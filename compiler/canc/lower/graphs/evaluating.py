"""Computing nodes now, by ONNX's reference code."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

from canc.lower.graphs.operators import is_elementwise
from canc.lower.graphs.static import StaticGraph

Evaluate = Callable[[onnx.NodeProto, Sequence[Any], int], NDArray[Any]]


def evaluate(node: onnx.NodeProto, inputs: Sequence[NDArray[Any] | None], opset: int) -> NDArray[Any]:
    """Its first output. An input that the node leaves out is None."""
    from onnx.reference import ReferenceEvaluator  # slow to import

    named = {name: values for name, values in zip(node.input, inputs, strict=True) if name}
    with np.errstate(all="ignore"):
        return np.asarray(next(iter(ReferenceEvaluator(node, opsets={"": opset}).run(None, named))))


def function_of(graph: StaticGraph, value: str) -> list[onnx.NodeProto]:
    """The most nodes that turn each element of the value into one float, with nothing else reading in between."""
    inside, nodes, readers = [value], [], [node for node in graph.nodes if value in node.input]
    whole = 0
    for node in graph.nodes:
        if node not in readers:
            continue
        constants = [graph.constants.get(name) for name in node.input if name and name not in inside]
        is_scalar = all(constant is not None and constant.size == 1 for constant in constants)
        if not is_elementwise(node) or not is_scalar or graph.shapes[node.output[0]] != graph.shapes[value]:
            break
        nodes.append(node)
        readers = [reader for reader in readers if reader is not node]
        if not readers and graph.output not in inside and graph.types[node.output[0]] == np.float32:
            whole = len(nodes)
        inside.append(node.output[0])
        readers += [reader for reader in graph.nodes if node.output[0] in reader.input]
    return nodes[:whole]


def apply_function(
    graph: StaticGraph, nodes: Sequence[onnx.NodeProto], values: NDArray[Any], evaluate: Evaluate = evaluate
) -> NDArray[Any]:
    """What the nodes from `function_of` make of these values. Doubles keep this machine's last bits out of it."""
    known: dict[str, NDArray[Any]] = {}
    given = values = values.astype(np.float64)
    for node in nodes:
        scalars = {name: graph.constants[name].reshape(()) for name in node.input if name in graph.constants}
        known |= {name: x.astype(np.float64) if x.dtype.kind == "f" else x for name, x in scalars.items()}
        values = evaluate(node, [known.get(name, given) for name in node.input], graph.opset)
        values = known[node.output[0]] = values.astype(np.float64) if values.dtype.kind == "f" else values
    return values
