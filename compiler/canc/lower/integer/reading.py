"""Replacing QuantizeLinear and DequantizeLinear by nodes that every later pass understands.

Weights become the floats that they stand for. A pair on computed values becomes a *mark*: a Clip to the ends of its
grid, known by the name of its lower bound. `fusing.py` replaces every mark, and so adds the rounding.
"""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike, NDArray
from onnx import helper

from canc.lower.errors import refusal
from canc.lower.graphs.operators import attributes
from canc.lower.graphs.reading import Graph, rewired
from canc.lower.integer.steps import Grid

_ROUNDER = 1.5 * 2**23  # a float this large has no fraction, so adding it rounds
_GLANCE = 8  # rows, which rule out nearly every wrong scale
_ACTIVATION_TYPES = ("int8", "uint8", "int16", "uint16")


@dataclass
class Quantization:
    grids: dict[str, Grid] = field(default_factory=dict)  # by the name of a mark's lower bound
    weight_scales: list[NDArray[np.float32]] = field(default_factory=list)
    given_as_levels: set[str] = field(default_factory=set)  # values that a look-up already holds on their mark's grid

    def mark(self, node: onnx.NodeProto) -> Grid | None:
        return self.grids.get(node.input[1]) if node.op_type == "Clip" and node.input[1:] else None

    def whole_weights(self, weights: NDArray[np.float32]) -> tuple[NDArray[np.int16], NDArray[np.float32]] | None:
        """The integers and the scales that gave exactly these [depth, outputs], however passes have moved them."""
        for scales in self.weight_scales:
            if scales.size in (1, weights.shape[1]):
                with np.errstate(all="ignore"):
                    if not np.array_equal(np.rint(weights[:_GLANCE] / scales) * scales, weights[:_GLANCE]):
                        continue
                    whole = np.rint(weights / scales)
                    if np.array_equal(whole * scales, weights) and np.abs(whole).max() < 2**15:
                        return whole.astype(np.int16), np.broadcast_to(scales, weights.shape[1])
        return None


def read_quantization(graph: Graph) -> tuple[Graph, Quantization]:
    reader = _Reader(graph)
    for node in graph.nodes:
        reader.add(node)
    output = reader.same.get(graph.output, graph.output)
    return dataclasses.replace(
        graph, nodes=reader.nodes, constants=reader.constants, output=output
    ), reader.quantization


class _Reader:
    def __init__(self, graph: Graph) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants = dict(graph.constants)
        self.quantization = Quantization()
        self._marks: dict[str, tuple[onnx.NodeProto, str]] = {}  # each QuantizeLinear and its mark, by its result
        self.same: dict[str, str] = {}  # the mark that stands for each DequantizeLinear
        self._spelled: set[str] = set()
        self._data = {graph.input}  # what depends on the input's values
        taken = {*graph.constants, graph.input, *(name for node in graph.nodes for name in node.output)}
        self._fresh = (name for number in itertools.count() if (name := f"grid{number}") not in taken)

    def add(self, node: onnx.NodeProto) -> None:
        if node.op_type != "Shape" and self._data.intersection(node.input):
            self._data.update(node.output)
        if self.same.keys() & node.input:
            node = rewired(node, [self.same.get(name, name) for name in node.input], node.output)
        if node.op_type == "QuantizeLinear":
            self._quantize(node)
        elif node.op_type == "DequantizeLinear":
            self._dequantize(node)
        else:
            self._spell(node.input)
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
        self._spell([x])
        if scale.ndim or x not in self._data:
            x = self._emit(node, "Where", self._emit(node, "IsNaN", x), 0, x)
            self._emit(node, "Clip", self._steps(node, x), limits.min, limits.max, output=node.output[0])
            return
        shift = (limits.max + 1) // 2 if limits.min == 0 else 0  # levels are signed
        grid = Grid(float(scale), int(zero) - shift, limits.min - shift, limits.max - shift)
        with np.errstate(all="ignore"):
            least, most = map(self._constant, grid.values([grid.low, grid.high]))
        self.quantization.grids[least] = grid
        self._marks[node.output[0]] = node, self._emit(node, "Clip", x, least, most)
        self._data.add(self._marks[node.output[0]][1])

    def _dequantize(self, node: onnx.NodeProto) -> None:
        (scale, zero), x = self._parameters(node), node.input[0]
        if x in self.constants:
            steps = self.constants[x].astype(np.int64) - zero.astype(np.int64)
            self.constants[node.output[0]] = np.asarray(steps.astype(np.float32) * scale)
            if self.constants[x].dtype.itemsize <= 2:
                self.quantization.weight_scales.append(scale.ravel())
        elif x in self._marks and not scale.ndim and self._parameters(self._marks[x][0]) == (scale, zero):
            self.same[node.output[0]] = self._marks[x][1]
        else:
            self._spell([x])
            scale_name, zero_name = self._along_axis(node)
            if x not in self._data:  # it may be a constant of integers once it is folded
                x = self._emit(node, "Cast", x, to=onnx.TensorProto.FLOAT)
            self._emit(node, "Mul", self._emit(node, "Sub", x, zero_name), scale_name, output=node.output[0])

    def _spell(self, names: Sequence[str]) -> None:
        """Hold quantised values as whole floats, for a node other than their DequantizeLinear."""
        for name in names:
            if name in self._marks and name not in self._spelled:
                self._spelled.add(name)
                self._steps(*self._marks[name], output=name)

    def _steps(self, node: onnx.NodeProto, x: str, output: str = "") -> str:
        scale, zero = self._along_axis(node)
        rounded = self._emit(
            node, "Sub", self._emit(node, "Add", self._emit(node, "Div", x, scale), _ROUNDER), _ROUNDER
        )
        return self._emit(node, "Add", rounded, zero, output=output)

    def _along_axis(self, node: onnx.NodeProto) -> list[str]:
        """The scale and the zero point, for a tensor whose rank is not known yet."""
        names = [self._constant(values) for values in self._parameters(node)]
        axis = attributes(node).get("axis", 1)
        if not self.constants[names[0]].ndim or axis == -1:
            return names
        start, end, rest = (self._constant([number], np.int64) for number in (axis + 1, 2**31, -1))
        later = self._emit(node, "Slice", self._emit(node, "Shape", node.input[0]), start, end)
        shape = self._emit(node, "Concat", rest, self._emit(node, "Div", later, later), axis=0)
        return [self._emit(node, "Reshape", name, shape) for name in names]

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
            return scale.ravel(), zero.ravel()
        shape, axis = self.constants[x].shape, settings.get("axis", 1)
        if not -len(shape) <= axis < len(shape) or not scale.shape == zero.shape == (shape[axis],):
            raise refusal([f"the scales of its {node.op_type} do not fit axis {axis} of {list(shape)}"])
        along = (-1, *[1] * len(shape[axis:][1:]))
        return scale.reshape(along), zero.reshape(along)

    def _constant(self, value: ArrayLike, dtype: Any = np.float32) -> str:
        name = next(self._fresh)
        self.constants[name] = np.asarray(value, dtype)
        return name

    def _emit(self, origin: onnx.NodeProto, operator: str, *inputs: Any, output: str = "", **settings: Any) -> str:
        names = [value if isinstance(value, str) else self._constant(value) for value in inputs]
        self.nodes.append(helper.make_node(operator, names, [output or next(self._fresh)], origin.name, **settings))
        return self.nodes[-1].output[0]
