"""Folding into a layer's weights the constant scales and shifts on either side of it, and a transposition before it."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

from canc.lower.graphs.operators import ARITHMETIC, attributes
from canc.lower.graphs.static import Readers, StaticGraph
from canc.lower.passes.fusing import is_plain_layer

# A shift before a layer that is folded cancels in its sums, which lose that much precision. These bound it.
_LARGEST_SHIFT = 16.0
_LARGEST_SHIFTED_SUM = 64.0


def fold_into_layers(graph: StaticGraph) -> dict[str, str]:
    """Returns the names of the folded nodes, each with the name of the node that took it in."""
    folded = _fold_what_follows(graph)
    readers, writers = Readers(graph), {name: node for node in graph.nodes for name in node.output}
    for layer in graph.nodes:
        if is_plain_layer(layer) and layer.input[1] in graph.constants:
            value, sizes = layer.input[0], np.abs(graph.constants[layer.input[1]])
            room = np.minimum(_LARGEST_SHIFT * sizes.reshape(-1, sizes.shape[-1]).sum(axis=0), _LARGEST_SHIFTED_SUM)
            while (node := writers.get(value)) is not None and readers.count(value) == 1:
                if node.op_type == "Sigmoid" and readers.count(node.input[0]) == 1:
                    _use_tanh(graph, writers.get(node.input[0]), node, layer, room)
                if node.op_type != "Reshape":
                    if not (_take_order(graph, layer, node) or _take_input_constant(graph, layer, node, room)):
                        break
                    source = next(name for name in node.input if name not in graph.constants)
                    node.op_type = "Reshape"
                    node.input[:] = source, graph.constant(np.array(graph.shapes[value], np.int64))
                    del node.attribute[:]
                    folded |= {node.name: layer.name} if node.name != layer.name else {}
                value = node.input[0]
    return folded


def _use_tanh(
    graph: StaticGraph, before: onnx.NodeProto | None, node: onnx.NodeProto, after: onnx.NodeProto, room: NDArray[Any]
) -> None:
    """sigmoid(x) = (tanh(x / 2) + 1) / 2. Between two layers the rest is free, and tanh is the quicker."""
    if before is None or before.op_type != "Layer" or before.input[1] not in graph.constants:
        return
    inputs, halves = list(after.input), np.full(graph.constants[after.input[1]].shape[-2], 0.5)
    if _take_each(graph, after, "Add", halves, room) and _take_each(graph, after, "Mul", halves, room):
        before.input[1:] = [graph.constant(graph.constants[name] / np.float32(2)) for name in before.input[1:]]
        node.op_type = "Tanh"
    else:
        after.input[:] = inputs


def _take_order(graph: StaticGraph, layer: onnx.NodeProto, node: onnx.NodeProto) -> bool:
    """A dense layer reads its inputs in any order, such as the one in which a convolution leaves them."""
    weights, shape = graph.constants[layer.input[1]], graph.shapes[node.input[0]]
    if node.op_type != "Transpose" or weights.ndim > 2:
        return False
    places = (
        np.arange(math.prod(shape)).reshape(shape).transpose(attributes(node).get("perm")).reshape(-1, len(weights))
    )
    if (places != places[0] + len(weights) * np.arange(len(places))[:, None]).any():
        return False
    layer.input[1] = graph.constant(weights[np.argsort(places[0])])
    return True


def _take_input_constant(graph: StaticGraph, layer: onnx.NodeProto, node: onnx.NodeProto, room: NDArray[Any]) -> bool:
    if node.op_type not in ARITHMETIC:
        return False
    is_second = node.input[0] in graph.constants
    constant, shape = graph.constants.get(node.input[not is_second]), graph.shapes[node.output[0]]
    if (
        constant is None
        or graph.shapes[node.input[is_second]] != shape
        or (is_second and node.op_type in ("Sub", "Div"))
    ):
        return False
    rows = np.broadcast_to(constant, shape).reshape(-1, graph.constants[layer.input[1]].shape[-2])
    return rows.size > 0 and (rows == rows[0]).all() and _take_each(graph, layer, node.op_type, rows[0], room)


def _take_each(
    graph: StaticGraph, layer: onnx.NodeProto, operator: str, values: NDArray[Any], room: NDArray[Any]
) -> bool:
    """One value for each channel. `room` bounds the sum of the sizes of the terms that move into each bias."""
    weights, bias = (graph.constants[name].astype(np.float64) for name in layer.input[1:])
    apply = ARITHMETIC[operator]
    with np.errstate(all="ignore"):
        if operator in ("Mul", "Div"):
            weights = apply(weights, values[:, None])
            sizes, limits = np.abs(weights[weights != 0]), np.finfo(np.float32)
            is_safe = ((limits.tiny <= sizes) & (sizes <= limits.max)).all()
        else:
            terms = (weights * values[:, None]).reshape(-1, weights.shape[-1])
            bias = apply(bias, terms.sum(axis=0))
            is_safe = (np.abs(terms).sum(axis=0) <= room).all() and not any(attributes(layer).get("pads", ()))
    if is_safe:
        layer.input[1:] = [graph.constant(array.astype(np.float32)) for array in (weights, bias)]
    return bool(is_safe)


def _fold_what_follows(graph: StaticGraph) -> dict[str, str]:
    readers, nodes, folded = Readers(graph), graph.take_nodes(), {}
    layers: dict[str, onnx.NodeProto] = {}  # by result, while one node alone reads that
    for node in nodes:
        layer = next((layers[name] for name in node.input if name in layers), None)
        if layer is not None and node.op_type == "Reshape" and _take_shape(graph, layer, node):
            node = layer
        elif layer is not None and node.op_type in ARITHMETIC and _take_constant(graph, layer, node):
            folded[node.name], node = layer.name, layer
        else:
            graph.nodes.append(node)
        if node.op_type == "Layer" and node.input[1] in graph.constants and readers.count(node.output[0]) == 1:
            layers[node.output[0]] = node
    return folded


def _take_shape(graph: StaticGraph, layer: onnx.NodeProto, node: onnx.NodeProto) -> bool:
    """Let a dense layer reshape its rows before it runs, because nothing fuses across a reshape."""
    before, after = graph.shapes[layer.output[0]], graph.shapes[node.output[0]]
    if before != after:
        if "strides" in attributes(layer) or before[-1:] != after[-1:]:
            return False
        rows = graph.reshape(layer, layer.input[0], (*after[:-1], graph.shapes[layer.input[0]][-1]))
        if rows not in graph.constants:
            graph.nodes.insert(next(at for at, old in enumerate(graph.nodes) if old is layer), graph.nodes.pop())
        layer.input[0] = rows
        next(field for field in layer.attribute if field.name == "shape").ints[:] = after
    layer.output[0] = node.output[0]
    return True


def _take_constant(graph: StaticGraph, layer: onnx.NodeProto, node: onnx.NodeProto) -> bool:
    comes_first = node.input[0] == layer.output[0]
    constant, shape = graph.constants.get(node.input[comes_first]), graph.shapes[layer.output[0]]
    if constant is None or graph.shapes[node.output[0]] != shape or not (comes_first or node.op_type in ("Add", "Mul")):
        return False
    if any(size != 1 for size in constant.shape[:-1]):
        return False
    weights, bias = (graph.constants[name] for name in layer.input[1:])
    apply = ARITHMETIC[node.op_type]
    with np.errstate(all="ignore"):
        weights = apply(weights, constant.ravel()) if node.op_type in ("Mul", "Div") else weights
        bias = apply(bias, constant.ravel())
    if not (np.isfinite(weights).all() and np.isfinite(bias).all()):
        return False
    layer.input[1:], layer.output[0] = [graph.constant(weights), graph.constant(bias)], node.output[0]
    return True
