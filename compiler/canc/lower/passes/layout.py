"""Putting channels last, where a convolution's inputs and outputs lie side by side.

A transposition is only noted until a node needs its result, so those that exporters put round each layer cancel.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx

from canc.lower.errors import refusal
from canc.lower.graphs.operators import ELEMENTWISE, POOLS, attributes
from canc.lower.graphs.reading import rewired
from canc.lower.graphs.static import StaticGraph

Order = tuple[int, ...]

_REDUCTIONS = ("ReduceMax", "ReduceMean", "ReduceMin", "ReduceSum")
_LONGEST_GROUPED_SUM = 49  # products, each written out. TVM's plain loops take longer ones.


def put_channels_last(graph: StaticGraph) -> None:
    nodes, layout = graph.take_nodes(), _Layout(graph)
    for node in nodes:
        layout.add(node)
    if nodes:
        graph.output = layout.plain(nodes[-1], graph.output)


class _Layout:
    def __init__(self, graph: StaticGraph) -> None:
        self._graph = graph
        self._noted: dict[str, tuple[str, Order]] = {}  # each value is this transposition of a stored one
        self._made: dict[tuple[str, Order], str] = {}

    def add(self, node: onnx.NodeProto) -> None:
        graph, x = self._graph, node.input[0]
        noted = [name for name in node.input if name in self._noted]
        if node.op_type == "Transpose":
            order = attributes(node).get("perm", range(len(graph.shapes[x]))[::-1])
            self._noted[node.output[0]] = self._composed(x, order)
        elif node.op_type == "Conv" and self._is_packable(node):
            self._convolution(node)
        elif node.op_type in POOLS and not any(node.output[1:]) and 3 <= len(graph.shapes[x]) <= 5:
            self._pool(node)
        elif node.op_type in (*ELEMENTWISE, "Concat") and (order := self._stored_order(noted, node.output[0])):
            self._in_order(node, order)
        elif node.op_type in _REDUCTIONS and noted == [x] and self._axes(node):
            self._reduction(node)
        else:
            graph.nodes.append(rewired(node, [self.plain(node, v) for v in node.input], node.output) if noted else node)

    def plain(self, reader: onnx.NodeProto, value: str) -> str:
        return self._arranged(reader, value, range(len(self._graph.shapes[value]))) if value in self._noted else value

    def _composed(self, value: str, order: Sequence[int]) -> tuple[str, Order]:
        stored, first = self._noted.get(value, (value, range(len(order))))
        return stored, tuple(first[axis] for axis in order)

    def _arranged(self, reader: onnx.NodeProto, value: str, order: Sequence[int]) -> str:
        """A stored value that equals `value` transposed by `order`, after broadcasting to as many axes."""
        shape = self._graph.shapes[value]
        if missing := len(order) - len(shape):
            value = self._graph.reshape(reader, self.plain(reader, value), (1,) * missing + shape)
        wanted = self._composed(value, order)
        if wanted not in self._made:
            self._made[wanted] = self._graph.transpose(reader, *wanted)
        return self._made[wanted]

    def _note(self, value: str, stored: str, order: Sequence[int]) -> None:
        """`stored` is `value` transposed by `order`."""
        self._noted[value] = stored, _inverse(order)

    def _stored_order(self, noted: list[str], result: str) -> Order | None:
        """The order of axes in which the largest input is stored."""
        shapes = self._graph.shapes
        whole = [name for name in noted if len(shapes[name]) == len(shapes[result])]
        return _inverse(self._noted[max(whole, key=lambda name: math.prod(shapes[name]))][1]) if whole else None

    def _in_order(self, node: onnx.NodeProto, order: Order) -> None:
        graph, settings = self._graph, attributes(node)
        inputs = [self._arranged(node, name, order) if graph.shapes.get(name) else name for name in node.input]
        if node.op_type == "Concat":
            settings["axis"] = order.index(settings["axis"] % len(order))
        if node.op_type == "Truncate":
            stored = graph.put(node, "Truncate", inputs, graph.shapes[inputs[0]])
        else:
            stored = graph.emit(node, node.op_type, *inputs, **settings)
        self._note(node.output[0], stored, order)

    def _axes(self, node: onnx.NodeProto) -> list[int]:
        given = self._graph.constants[node.input[1]] if any(node.input[1:]) else attributes(node).get("axes", [])
        return [int(axis) % len(self._graph.shapes[node.input[0]]) for axis in given]

    def _reduction(self, node: onnx.NodeProto) -> None:
        graph, axes, (stored, places) = self._graph, self._axes(node), self._noted[node.input[0]]
        moved, keep = [places[axis] for axis in axes], attributes(node).get("keepdims", 1)
        if any(node.input[1:]):
            result = graph.emit(node, node.op_type, stored, graph.constant(np.array(moved, np.int64)), keepdims=keep)
        else:
            result = graph.emit(node, node.op_type, stored, axes=moved, keepdims=keep)
        left = [place for place in places if keep or place not in moved]
        self._noted[node.output[0]] = result, tuple(map(sorted(left).index, left))

    def _is_packable(self, node: onnx.NodeProto) -> bool:
        if not self._graph.constants.keys() >= set(filter(None, node.input[1:])):
            return False
        weights = self._graph.constants[node.input[1]]
        is_short = attributes(node).get("group", 1) == 1 or math.prod(weights.shape[1:]) <= _LONGEST_GROUPED_SUM
        return is_short and weights.size > 0 and weights.ndim <= 5

    def _convolution(self, node: onnx.NodeProto) -> None:
        graph, group = self._graph, attributes(node).get("group", 1)
        weights, channels = graph.constants[node.input[1]], graph.shapes[node.input[0]][1]
        bias = graph.constants[node.input[2]] if any(node.input[2:]) else np.zeros(len(weights), np.float32)
        window = weights.shape[2:]
        is_declared = tuple(attributes(node).get("kernel_shape", window)) == window
        if (
            weights.shape[1] * group != channels
            or len(weights) % group
            or bias.shape != weights.shape[:1]
            or not is_declared
        ):
            raise refusal([f"its Conv's weights {list(weights.shape)} do not fit its input, bias or attributes"])
        turned = weights.transpose(*range(2, weights.ndim), 1, 0)
        self._over_windows(node, "Layer", window, [graph.constant(turned), graph.constant(bias)], group=group)

    def _pool(self, node: onnx.NodeProto) -> None:
        settings = attributes(node)
        window = settings.get("kernel_shape", self._graph.shapes[node.input[0]][2:])
        flags = {name: settings.get(name, 0) for name in ("ceil_mode", "count_include_pad")}
        self._over_windows(node, "Pool", window, [], kernel_shape=window, average="Average" in node.op_type, **flags)

    def _over_windows(
        self, node: onnx.NodeProto, operator: str, window: Sequence[int], constants: list[str], **settings: Any
    ) -> None:
        graph, given, rank = self._graph, attributes(node), len(window)
        before, after = graph.shapes[node.input[0]], graph.shapes[node.output[0]]
        strides, dilations = given.get("strides", [1] * rank), given.get("dilations", [1] * rank)
        pads = given.get("pads", [0] * 2 * rank)
        if (automatic := given.get("auto_pad", b"")).startswith(b"SAME"):
            axes = zip(before[2:], after[2:], window, strides, dilations, strict=True)
            totals = [max(0, (m - 1) * stride + (k - 1) * dilation + 1 - n) for n, m, k, stride, dilation in axes]
            pads = [(total + (automatic == b"SAME_LOWER")) // 2 for total in totals]
            pads += [total - first for total, first in zip(totals, pads, strict=True)]
        spans = zip(before[2:], pads, pads[rank:], window, dilations, strict=False)
        if not settings.get("ceil_mode") and any(n + a + b <= (k - 1) * dilation for n, a, b, k, dilation in spans):
            raise refusal([f"its {node.op_type}'s window {list(window)} is larger than its input {list(before[2:])}"])

        order = (0, *range(2, 2 + rank), 1)
        inputs, shape = [self._arranged(node, node.input[0], order), *constants], [after[axis] for axis in order]
        stored = graph.put(node, operator, inputs, shape, strides=strides, dilations=dilations, pads=pads, **settings)
        self._note(node.output[0], stored, order)


def _inverse(order: Sequence[int]) -> Order:
    return tuple(int(axis) for axis in np.argsort(order))
