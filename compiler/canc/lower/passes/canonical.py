"""Rewriting a graph in fewer kinds of node: one for dense layers, and floats in place of integers."""

from __future__ import annotations

import math

import numpy as np
import onnx
from onnx import TensorProto

from canc.lower.errors import refusal
from canc.lower.graphs.operators import ELEMENTWISE, attributes
from canc.lower.graphs.reading import rewired
from canc.lower.graphs.static import StaticGraph

_INDEX_TYPES = (TensorProto.INT32, TensorProto.INT64)
_DATA_INPUTS = {"Gather": (0,), "GatherElements": (0,), "Pad": (0, 2)}  # their other inputs are indexes and sizes
_MULTIPLIED_POWERS = (2, 3, 4)


def make_canonical(graph: StaticGraph) -> None:
    for node in graph.take_nodes():
        is_whole = graph.types[next(filter(None, reversed(node.output)))].kind == "i"
        if is_whole and node.op_type in ("Gemm", "MatMul", "Pow", "ReduceMean"):
            raise refusal([f"unsupported {node.op_type} of integers"])
        node = _with_float_constants(graph, node)
        if is_whole and node.op_type == "Div":
            _truncate(graph, node, graph.emit(node, "Div", *node.input))
        else:
            _REWRITES.get(node.op_type, StaticGraph.add)(graph, node)


def _with_float_constants(graph: StaticGraph, node: onnx.NodeProto) -> onnx.NodeProto:
    """Computed integers are held as floats, whose arithmetic is defined on every input and the same on every target."""
    takes_only_data = node.op_type in (*ELEMENTWISE, "Concat")
    inputs = list(node.input)
    for place, name in enumerate(inputs):
        is_data = takes_only_data or place in _DATA_INPUTS.get(node.op_type, ())
        if is_data and name in graph.constants and graph.types[name].kind == "i":
            rounded = graph.constants[name].astype(np.float32)
            if (rounded != graph.constants[name]).any():
                raise refusal([f"its {node.op_type} computes with an integer that a float32 cannot hold"])
            inputs[place] = graph.constant(rounded)
    return node if inputs == list(node.input) else rewired(node, inputs, node.output)


def _truncate(graph: StaticGraph, node: onnx.NodeProto, value: str) -> None:
    graph.put(node, "Truncate", [value], graph.shapes[value], node.output[0])


def _cast(graph: StaticGraph, node: onnx.NodeProto) -> None:
    source, result = node.input[0], attributes(node)["to"]
    is_float = graph.types[source] == np.float32
    if is_float and result in _INDEX_TYPES:
        _truncate(graph, node, source)
    elif is_float != (result == TensorProto.BOOL):
        graph.reshape(node, source, graph.shapes[source], node.output[0])
    else:
        graph.emit(node, "Cast", source, output=node.output[0], to=TensorProto.BOOL if is_float else TensorProto.FLOAT)


def _gather(graph: StaticGraph, node: onnx.NodeProto) -> None:
    """Its indexes may be floats by now, which ONNX's inference would refuse."""
    graph.types[node.output[0]] = graph.types[node.input[0]]
    graph.nodes.append(node)


def _product(graph: StaticGraph, node: onnx.NodeProto, left: str, right: str, output: str = "") -> str:
    """A product by one matrix is a layer, even if the matrix is computed."""
    rows, matrix = graph.shapes[left], graph.shapes[right]
    is_layer = 2 <= len(matrix) <= max(2, len(rows)) and 0 < math.prod(matrix) == math.prod(matrix[-2:])
    if not is_layer or graph.types[right] != np.float32 or left in graph.constants:
        return graph.emit(node, "MatMul", left, right, output=output)
    if rows[-1] != matrix[-2]:
        raise refusal([f"its {node.op_type} multiplies {list(rows)} by {list(matrix)}"])
    weights = graph.reshape(node, right, matrix[-2:]) if len(matrix) > 2 else right
    bias = graph.constant(np.zeros(matrix[-1], np.float32))
    return graph.put(node, "Layer", [left, weights, bias], (*rows[:-1], matrix[-1]), output)


def _matmul(graph: StaticGraph, node: onnx.NodeProto) -> None:
    _product(graph, node, node.input[0], node.input[1], node.output[0])


def _gemm(graph: StaticGraph, node: onnx.NodeProto) -> None:
    settings = attributes(node)

    def turned(value: str, flag: str) -> str:
        return graph.transpose(node, value, (1, 0)) if settings.get(flag) else value

    def scaled(value: str, factor: str) -> str:
        scale = settings.get(factor, 1)
        return value if scale == 1 else graph.emit(node, "Mul", value, graph.constant(np.float32(scale)))

    result = scaled(_product(graph, node, turned(node.input[0], "transA"), turned(node.input[1], "transB")), "alpha")
    if any(node.input[2:]):
        graph.emit(node, "Add", result, scaled(node.input[2], "beta"), output=node.output[0])
    else:
        graph.reshape(node, result, graph.shapes[result], node.output[0])


def _batch_normalization(graph: StaticGraph, node: onnx.NodeProto) -> None:
    x, *statistics = node.input
    settings = attributes(node)
    if settings.get("training_mode") or any(node.output[1:]) or not graph.constants.keys() >= set(statistics):
        raise refusal(["unsupported BatchNormalization in training mode or with computed statistics"])
    along_channels = (-1, *[1] * (len(graph.shapes[x]) - 2))
    gain, shift, mean, variance = (graph.constants[n].astype(np.float64).reshape(along_channels) for n in statistics)
    with np.errstate(all="ignore"):
        scale = gain / np.sqrt(variance + settings.get("epsilon", 1e-5))
        factor, addend = (graph.constant(values.astype(np.float32)) for values in (scale, shift - mean * scale))
    graph.emit(node, "Add", graph.emit(node, "Mul", x, factor), addend, output=node.output[0])


def _power(graph: StaticGraph, node: onnx.NodeProto) -> None:
    x, exponent = node.input[0], graph.constants.get(node.input[1])
    if exponent is None or exponent.ndim or exponent not in _MULTIPLIED_POWERS:
        graph.add(node)
        return
    product = x
    for _ in range(int(exponent) - 2):
        product = graph.emit(node, "Mul", product, x)
    graph.emit(node, "Mul", product, x, output=node.output[0])


_REWRITES = {
    "Cast": _cast,
    "Gather": _gather,
    "GatherElements": _gather,
    "MatMul": _matmul,
    "Gemm": _gemm,
    "BatchNormalization": _batch_normalization,
    "Pow": _power,
}
