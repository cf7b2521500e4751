"""Rewriting QuantizeLinear and DequantizeLinear as float arithmetic, which every later pass understands."""

from __future__ import annotations

import dataclasses
import itertools
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike, NDArray
from onnx import helper

from canc.lower.graph import Graph, refusal
from canc.lower.operators import attributes

_ROUNDER = 1.5 * 2**23  # a float this large has no fraction, so adding it rounds to the nearest even integer
_ACTIVATION_TYPES = ("int8", "uint8", "int16", "uint16")


def read_quantization(graph: Graph) -> Graph:
    reader = _Reader(graph)
    for node in graph.nodes:
        reader.add(node)
    return dataclasses.replace(graph, nodes=reader.nodes, constants=reader.constants)


class _Reader:
    def __init__(self, graph: Graph) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants = dict(graph.constants)
        taken = {*graph.constants, graph.input, *(name for node in graph.nodes for name in node.output)}
        self._fresh = (name for number in itertools.count() if (name := f"grid{number}") not in taken)

    def add(self, node: onnx.NodeProto) -> None:
        if node.op_type == "QuantizeLinear":
            self._quantize(node)
        elif node.op_type == "DequantizeLinear":
            self._dequantize(node)
        else:
            self.nodes.append(node)

    def _quantize(self, node: onnx.NodeProto) -> None:
        scale, zero = self._parameters(node)
        if zero.dtype.name not in _ACTIVATION_TYPES:
            raise refusal([f"unsupported QuantizeLinear to {zero.dtype.name}"])
        x, limits = node.input[0], np.iinfo(zero.dtype)
        if x in self.constants:
            with np.errstate(all="ignore"):
                steps = np.nan_to_num(np.rint(self.constants[x] / scale))
            self.constants[node.output[0]] = np.clip(steps + zero, limits.min, limits.max).astype(zero.dtype)
            return
        x = self._emit(node, "Div", self._emit(node, "Where", self._emit(node, "IsNaN", x), 0, x), scale)
        x = self._emit(node, "Add", self._emit(node, "Sub", self._emit(node, "Add", x, _ROUNDER), _ROUNDER), zero)
        self._emit(node, "Clip", x, limits.min, limits.max, output=node.output[0])

    def _dequantize(self, node: onnx.NodeProto) -> None:
        (scale, zero), x = self._parameters(node), node.input[0]
        if x in self.constants:
            steps = self.constants[x].astype(np.int64) - zero.astype(np.int64)
            self.constants[node.output[0]] = np.asarray(steps.astype(np.float32) * scale)
        else:
            self._emit(node, "Mul", self._emit(node, "Sub", x, zero), scale, output=node.output[0])

    def _parameters(self, node: onnx.NodeProto) -> tuple[NDArray[np.float32], NDArray[Any]]:
        """The scale and the zero point, shaped to broadcast."""
        settings, (x, *names) = attributes(node), filter(None, node.input)
        if not self.constants.keys() >= set(names) or settings.get("block_size"):
            raise refusal([f"unsupported {node.op_type} in blocks, or with a computed scale or zero point"])
        scale = self.constants[names[0]]
        kind = helper.tensor_dtype_to_np_dtype(settings.get("output_dtype") or onnx.TensorProto.UINT8)
        zero = self.constants[names[1]] if names[1:] else np.zeros(scale.shape, kind)
        if scale.dtype != np.float32 or not (np.isfinite(scale) & (scale > 0)).all():
            raise refusal([f"the scale of its {node.op_type} is not a positive, finite float32"])
        if "float8" in zero.dtype.name or "float4" in zero.dtype.name:
            raise refusal([f"unsupported {node.op_type} of {zero.dtype.name}"])
        if scale.size == zero.size == 1:
            return scale.reshape(()), zero.reshape(())
        if x not in self.constants:
            raise refusal([f"unsupported {node.op_type} of a computed tensor with a scale for each channel"])
        shape, axis = self.constants[x].shape, settings.get("axis", 1)
        if not -len(shape) <= axis < len(shape) or not scale.shape == zero.shape == (shape[axis],):
            raise refusal([f"the scales of its {node.op_type} do not fit axis {axis} of {list(shape)}"])
        along = (-1, *[1] * len(shape[axis:][1:]))
        return scale.reshape(along), zero.reshape(along)

    def _constant(self, value: ArrayLike) -> str:
        name = next(self._fresh)
        self.constants[name] = np.asarray(value, np.float32)
        return name

    def _emit(self, origin: onnx.NodeProto, operator: str, *inputs: Any, output: str = "") -> str:
        names = [value if isinstance(value, str) else self._constant(value) for value in inputs]
        self.nodes.append(helper.make_node(operator, names, [output or next(self._fresh)], origin.name))
        return self.nodes[-1].output[0]
