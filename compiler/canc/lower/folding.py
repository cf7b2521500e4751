"""Folding into a layer's weights the constant scales and shifts that follow it, such as a batch normalisation."""

from __future__ import annotations

from collections import Counter

import numpy as np
import onnx

from canc.lower.operators import attributes
from canc.lower.static import StaticGraph

_ARITHMETIC = {"Add": np.add, "Sub": np.subtract, "Mul": np.multiply, "Div": np.divide}


def fold_into_layers(graph: StaticGraph) -> dict[str, str]:
    """Returns the names of the folded nodes, each with the name of the node that took it in."""
    nodes, folded = graph.take_nodes(), {}
    readers = Counter([graph.output, *(name for node in nodes for name in node.input)])
    layers: dict[str, onnx.NodeProto] = {}  # by result, while one node alone reads that
    for node in nodes:
        layer = next((layers[name] for name in node.input if name in layers), None)
        if layer is not None and node.op_type == "Reshape" and _take_shape(graph, layer, node):
            node = layer
        elif layer is not None and node.op_type in _ARITHMETIC and _take_constant(graph, layer, node):
            folded[node.name], node = layer.name, layer
        else:
            graph.nodes.append(node)
        if node.op_type == "Layer" and node.input[1] in graph.constants and readers[node.output[0]] == 1:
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
    apply = _ARITHMETIC[node.op_type]
    with np.errstate(all="ignore"):
        weights = apply(weights, constant.ravel()) if node.op_type in ("Mul", "Div") else weights
        bias = apply(bias, constant.ravel())
    if not (np.isfinite(weights).all() and np.isfinite(bias).all()):
        return False
    layer.input[1:], layer.output[0] = [graph.constant(weights), graph.constant(bias)], node.output[0]
    return True
