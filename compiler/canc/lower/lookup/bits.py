"""Proving that each element of a value is decided by one bit."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

from canc.lower.graphs.evaluating import Evaluate
from canc.lower.graphs.operators import is_elementwise
from canc.lower.graphs.reading import rewired
from canc.lower.graphs.static import StaticGraph

FIXED = -1

# The inputs of each that hold data. The others are sizes and indexes.
_MOVES = {name: slice(1) for name in ("Reshape", "Transpose", "Gather", "Slice", "Expand", "Pad")} | {
    "Concat": slice(None)
}
_LARGEST = 1 << 20


@dataclass(frozen=True, eq=False)
class Bits:
    """Three arrays in the value's shape."""

    source: str  # a tensor of bools
    places: NDArray[np.intp]  # of each element's bit in the source, or FIXED where it has none
    clear: NDArray[Any]  # what it is when its bit is 0
    set: NDArray[Any]


def trace_bits(graph: StaticGraph, evaluate: Evaluate) -> dict[str, Bits]:
    known: dict[str, Bits] = {}
    for node in graph.nodes:
        result, computed = node.output[0], [name for name in node.input if name and name not in graph.constants]
        if result not in graph.shapes or not 0 < (size := math.prod(shape := graph.shapes[result])) <= _LARGEST:
            continue
        sources = {known[name].source if name in known else "" for name in computed}
        if len(sources) == 1 and all(sources) and (places := _places(graph, node, known, evaluate)) is not None:
            clear = [known[name].clear if name in known else graph.constants.get(name) for name in node.input]
            set = [known[name].set if name in known else graph.constants.get(name) for name in node.input]
            known[result] = Bits(sources.pop(), places, *(evaluate(node, side, graph.opset) for side in (clear, set)))
        elif graph.types[result].kind == "b":
            known[result] = Bits(result, np.arange(size).reshape(shape), np.zeros(shape, bool), np.ones(shape, bool))
    return known


def _places(
    graph: StaticGraph, node: onnx.NodeProto, known: dict[str, Bits], evaluate: Evaluate
) -> NDArray[Any] | None:
    if is_elementwise(node):
        first, *others = (known[name].places for name in node.input if name in known)
        is_same = all(np.array_equal(first, places) for places in others)
        return np.broadcast_to(first, graph.shapes[node.output[0]]) if is_same else None
    if node.op_type not in _MOVES:
        return None
    data = node.input[_MOVES[node.op_type]]
    if any(name in known for name in node.input[len(data) :]):
        return None
    inputs: list[Any] = [known[name].places if name in known else np.full(graph.shapes[name], FIXED) for name in data]
    inputs += [graph.constants.get(name) for name in node.input[len(data) :]]
    if node.op_type == "Pad":
        node = rewired(node, [*node.input[:2], f"{node.output[0]} filling", *node.input[3:]], node.output)
        inputs[2:3] = [np.array(FIXED)]
    try:
        return evaluate(node, inputs, graph.opset)
    except (ValueError, IndexError):  # a form that the reference code lacks, or one that a later pass refuses
        return None
