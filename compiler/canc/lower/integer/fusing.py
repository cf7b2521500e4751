"""Finding the nodes that can run on levels, and putting integer steps in their place.

Every value can still be computed as floats, so any other node can read it. What nothing reads is dropped at the end.
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

from canc.lower.graphs.evaluating import apply_function
from canc.lower.graphs.operators import attributes, is_elementwise
from canc.lower.graphs.reading import needed_nodes, rewired
from canc.lower.graphs.static import Readers, StaticGraph
from canc.lower.integer.reading import Quantization
from canc.lower.integer.steps import Arrange, Dequantize, Grid, Layer, Pool, Step, Table, Windows, plan_finish

_BYTES = np.arange(-128, 128)
_LONGEST_LINE = 512  # values that each get their own shift and factor
_MOST_RUNS = 256  # of adjacent levels in a window, each of which has its own code


@dataclass(frozen=True, eq=False)
class _Held:
    """A value that a tensor of levels holds."""

    stored: str
    grid: Grid
    order: NDArray[Any] | None = None  # the place of each of its elements, if a transposition is pending


def fuse_integers(graph: StaticGraph, quantization: Quantization, fused: dict[str, str]) -> dict[str, Step]:
    """Returns the step of each `Integer` node, by its result. `fused` learns which layers took in which."""
    if not quantization.grids:
        return {}
    fuser = _Fuser(graph, quantization, fused)
    fuser.add_all()
    graph.nodes = needed_nodes(graph.nodes, {graph.output})
    _merge(graph, fuser.steps, fused)
    return fuser.steps


class _Fuser:
    def __init__(self, graph: StaticGraph, quantization: Quantization, fused: dict[str, str]) -> None:
        self.steps: dict[str, Step] = {}
        self._graph, self._quantization, self._fused = graph, quantization, fused
        self._readers, self._nodes = Readers(graph), graph.take_nodes()
        self._makers = {name: node for node in self._nodes for name in node.output}
        self._held: dict[str, _Held] = {}
        self._curves: dict[str, tuple[str, list[onnx.NodeProto]]] = {}  # functions of one held value's elements

    def add_all(self) -> None:
        for node in self._nodes:
            result = node.output[0]
            if grid := self._quantization.mark(node):
                self._hold(node, self._levels(node, grid))
            elif node.op_type == "Pool" and not attributes(node)["average"] and (held := self._pool(node, None)):
                self._hold(node, held)
            elif node.op_type == "Layer" and (held := self._layer(node, None)):
                self._graph.reshape(node, held.stored, self._graph.shapes[result], result)
            else:
                self._graph.nodes.append(node)
                self._follow(node)

    def _put(self, origin: onnx.NodeProto, step: Step, source: str, shape: Sequence[int], output: str = "") -> str:
        result = self._graph.put(origin, "Integer", [source], shape, output)
        self.steps[result] = step
        return result

    def _hold(self, node: onnx.NodeProto, held: _Held) -> None:
        result = node.output[0]
        self._held[result] = held
        if held.order is None:
            self._put(node, Dequantize(held.grid), held.stored, self._graph.shapes[result], result)
        else:
            self._graph.reshape(node, node.input[0], self._graph.shapes[result], result)

    def _follow(self, node: onnx.NodeProto) -> None:
        """Note what a float node does to held values."""
        graph, result = self._graph, node.output[0]
        held = self._held.get(node.input[0]) if node.input else None
        if held and node.op_type == "Reshape":
            self._held[result] = held
        elif held and node.op_type == "Transpose":
            shape = graph.shapes[node.input[0]]
            order = np.arange(math.prod(shape)) if held.order is None else held.order
            order = order.reshape(shape).transpose(attributes(node).get("perm")).ravel()
            self._held[result] = dataclasses.replace(held, order=order)
        elif is_elementwise(node) and node.op_type != "Cast":
            given = [name for name in node.input if name and not self._is_scalar(name)]
            curves: list[tuple[str, list[onnx.NodeProto]]] = [self._curves.get(name, (name, [])) for name in given]
            if len({source for source, _ in curves}) == 1 and curves[0][0] in self._held:
                earlier = {step.output[0]: step for _, steps in curves for step in steps}
                self._curves[result] = curves[0][0], [*earlier.values(), node]

    def _is_scalar(self, name: str) -> bool:
        return name in self._graph.constants and self._graph.constants[name].size == 1

    def _levels(self, mark: onnx.NodeProto, grid: Grid) -> _Held:
        x, shape = mark.input[0], self._graph.shapes[mark.output[0]]
        if x in self._quantization.given_as_levels:
            return _Held(x, grid)
        if x in self._held and grid.holds(self._held[x].grid):
            return self._held[x]
        source, nodes = self._curves.get(x, (x, []))
        if (held := self._held.get(source)) and held.order is None and held.grid.is_bytes and grid.is_bytes:
            table = Table(grid.levels(apply_function(self._graph, nodes, held.grid.values(_BYTES))).astype(np.int8))
            reached = table.levels[held.grid.low + 128 : held.grid.high + 129]
            grid = dataclasses.replace(grid, low=int(reached.min()), high=int(reached.max()))
            return _Held(self._put(nodes[0] if nodes else mark, table, held.stored, shape), grid)

        maker, clipped, passed = self._sole_maker(x), grid, [mark]
        while maker is not None and (bounds := self._bounds(maker)):
            clipped, passed = clipped.clipped(*bounds), [*passed, maker]
            maker = self._sole_maker(maker.input[0])
        if curve := maker is not None and _curve(maker):
            passed, maker = [*passed, maker], self._sole_maker(maker.input[0])
        if maker is not None and maker.op_type in ("Layer", *["Pool"] * (not curve)):
            made = (
                self._layer(maker, clipped, curve or None) if maker.op_type == "Layer" else self._pool(maker, clipped)
            )
            if made:
                self._fused |= {node.name: maker.name for node in passed if node.name != maker.name}
                return made
        x, line = self._line(mark, grid)
        return _Held(self._put(mark, Arrange((1, 1, 1, math.prod(shape)), grid, line=line), x, shape), grid)

    def _line(self, mark: onnx.NodeProto, grid: Grid) -> tuple[str, NDArray[np.float32] | None]:
        """The value before the Sub and Mul that standardise a mark's input, and their `Arrange.line`."""
        graph, x, found = self._graph, mark.input[0], {}
        shape = graph.shapes[x]
        for operator in ("Mul", "Sub"):
            node = self._sole_maker(x)
            if (
                node
                and node.op_type == operator
                and node.input[1] in graph.constants
                and graph.shapes[node.input[0]] == shape
            ):
                x, found[operator] = node.input[0], graph.constants[node.input[1]]
        if not found or math.prod(shape) > _LONGEST_LINE:
            return mark.input[0], None
        with np.errstate(all="ignore"):
            parts = found.get("Sub", 0), np.divide(found.get("Mul", 1), grid.scale, dtype=np.float64)
            line = np.array([np.broadcast_to(part, shape).ravel() for part in parts], np.float32)
        return (x, line) if np.isfinite(line).all() else (mark.input[0], None)

    def _sole_maker(self, value: str) -> onnx.NodeProto | None:
        return self._makers.get(value) if self._readers.count(value) == 1 else None

    def _bounds(self, node: onnx.NodeProto) -> tuple[float, float] | None:
        if node.op_type == "Relu":
            return 0.0, math.inf
        if node.op_type != "Clip" or self._quantization.mark(node):
            return None
        names = [*node.input[1:], "", ""][:2]
        if not all(self._is_scalar(name) for name in names if name):
            return None
        ends = zip(names, (-math.inf, math.inf), strict=True)
        least, most = (self._graph.constants[name].item() if name else end for name, end in ends)
        return (least, most) if least <= most else None

    def _windows(self, node: onnx.NodeProto, size: Sequence[int]) -> tuple[Windows, tuple[int, ...]] | None:
        """And the margins that they need."""
        settings, shapes = attributes(node), self._graph.shapes
        before, after = shapes[node.input[0]], shapes[node.output[0]]
        if "strides" not in settings:
            rows = math.prod(before[:-1])
            return Windows((1, 1, rows, before[-1]), (1, 1), (1, 1), (1, 1), (1, rows)), (0, 0, 0, 0)
        if len(size) > 2 or not math.prod(after):
            return None

        def both(values: Sequence[int], missing: int = 1) -> tuple[int, int]:
            return (values[0] if values[1:] else missing), values[-1]

        size, strides, dilations = both(size), both(settings["strides"]), both(settings["dilations"])
        extents, places, first = both(before[1:-1]), both(after[1:-1]), both(settings["pads"][: len(before) - 2], 0)
        reach = (np.array(places) - 1) * strides + (np.array(size) - 1) * dilations + 1
        last = np.maximum(0, reach - first - extents)
        shape = (before[0], *(last + first + extents).tolist(), before[-1])
        return Windows(shape, size, strides, dilations, places), (*first, *last.tolist())

    def _framed(self, node: onnx.NodeProto, windows: Windows, margins: tuple[int, ...], fill: int) -> str:
        """The node's input as levels in row-major order, with its margins."""
        x, (images, height, width, channels) = node.input[0], windows.shape
        held, (top, left, bottom, right) = self._held[x], margins
        step = Arrange((images, height - top - bottom, width - left - right, channels), None, margins, fill)
        if held.order is None:
            return self._put(node, step, held.stored, windows.shape) if any(margins) else held.stored
        if strides := _strides(held.order.reshape(step.shape)):
            return self._put(node, dataclasses.replace(step, strides=strides), held.stored, windows.shape)
        return self._put(node, dataclasses.replace(step, grid=held.grid), x, windows.shape)

    def _layer(self, node: onnx.NodeProto, grid: Grid | None, curve: str | float | None = None) -> _Held | None:
        """Without a grid, the result's tensor holds floats."""
        constants, held = self._graph.constants, self._held.get(node.input[0])
        if held is None or not constants.keys() >= set(node.input[1:]):
            return None
        weights, bias = (constants[name] for name in node.input[1:])
        group, outputs = attributes(node).get("group", 1), weights.shape[-1]
        whole = self._quantization.whole_weights(weights.reshape(-1, outputs))
        geometry = self._windows(node, weights.shape[:-2])
        if not whole or not geometry or not (group == 1 or group == outputs == geometry[0].channels):
            return None
        (matrix, scales), (windows, margins) = whole, geometry
        bias = np.broadcast_to(bias, outputs).astype(np.float64)
        given = held.grid.with_zero() if any(margins) else held.grid
        if not (finish := plan_finish(matrix, scales, bias, given, None if curve else grid)):
            return None
        finish = dataclasses.replace(finish, grid=grid, curve=curve)
        layer = Layer(windows, matrix, group > 1, given, finish)
        if len(layer.run_offsets()) > _MOST_RUNS:
            return None
        is_dense = "strides" not in attributes(node)
        if is_dense and held.order is not None and _stays_in_rows(held.order, len(matrix)):
            layer = dataclasses.replace(layer, weights=matrix[np.argsort(held.order[: len(matrix)])])
            source = held.stored
        else:
            source = self._framed(node, windows, margins, held.grid.zero)
        return _Held(self._put(node, layer, source, self._graph.shapes[node.output[0]]), grid or held.grid)

    def _pool(self, node: onnx.NodeProto, grid: Grid | None) -> _Held | None:
        """An average needs a grid, and a maximum keeps its own."""
        settings, held = attributes(node), self._held.get(node.input[0])
        geometry = self._windows(node, settings["kernel_shape"])
        if held is None or not geometry or bool(settings["average"]) != (grid is not None):
            return None
        (windows, margins), finish = geometry, None
        given = held.grid.with_zero() if grid and any(margins) else held.grid
        if grid:
            rank, count = len(settings["kernel_shape"]), math.prod(windows.size)
            counted = np.multiply(settings["pads"][rank:], settings["count_include_pad"])
            if (any(margins) and not settings["count_include_pad"]) or (margins[-rank:] > counted).any():
                return None  # its windows have different divisors
            finish = plan_finish(np.ones((count, 1), np.int16), np.array([1 / count]), np.zeros(1), given, grid)
            if finish is None or finish.is_wide:
                return None
        source = self._framed(node, windows, margins, held.grid.zero if grid else held.grid.low)
        shape = self._graph.shapes[node.output[0]]
        return _Held(self._put(node, Pool(windows, given, finish), source, shape), grid or held.grid)


def _curve(node: onnx.NodeProto) -> str | float | None:
    if node.op_type == "LeakyRelu":
        return float(attributes(node).get("alpha", 0.01))
    return node.op_type.lower() if node.op_type in ("Tanh", "Sigmoid") else None


def _stays_in_rows(order: NDArray[Any], width: int) -> bool:
    """Whether it shuffles every row alike, so that the weights can be shuffled instead."""
    return bool((order.reshape(-1, width) == order[:width] + np.arange(0, len(order), width)[:, None]).all())


def _strides(places: NDArray[Any]) -> tuple[int, ...] | None:
    """The step along each axis, if that explains every place."""
    units = np.eye(places.ndim, dtype=int) * (np.array(places.shape) > 1)
    strides = tuple(int(places[tuple(unit)]) for unit in units)
    explained = np.tensordot(strides, np.indices(places.shape), axes=1)
    return strides if np.array_equal(explained, places) else None


def _merge(graph: StaticGraph, steps: dict[str, Step], fused: dict[str, str]) -> None:
    """Join a step to the one before it, where nothing else reads what lies between."""
    readers, nodes = Readers(graph), graph.take_nodes()
    places: dict[str, int] = {}
    for node in nodes:
        result = node.output[0]
        x = node.input[0] if result in steps else ""
        if x in steps and readers.count(x) == 1 and (joined := _joined(steps[x], steps[result])):
            first = graph.nodes[places[x]]
            steps[result], places[result] = joined, places[x]
            graph.nodes[places[x]] = rewired(first, first.input, node.output)
            fused |= {node.name: first.name} if node.name != first.name else {}
        else:
            places[result] = len(graph.nodes)
            graph.nodes.append(node)


def _joined(first: Step, second: Step) -> Step | None:
    if isinstance(first, Arrange) and isinstance(second, Arrange):
        is_plain = (
            first.grid and first.line is None and not first.strides and not any(first.margins) and not second.grid
        )
        return dataclasses.replace(second, grid=first.grid) if is_plain else None
    if not isinstance(first, Layer) or first.pool or first.finish.gives_floats:
        return None
    if isinstance(second, Table) and not first.table:
        return dataclasses.replace(first, table=second)
    if isinstance(second, Dequantize) and not first.table:
        return dataclasses.replace(first, finish=dataclasses.replace(first.finish, dequantizes=True))
    if isinstance(second, Pool):
        windows = second.windows
        is_same = windows.shape == (first.windows.shape[0], *first.windows.places, first.outputs)
        if is_same and windows.dilations[0] == 1 and windows.size[0] <= windows.strides[0]:
            return dataclasses.replace(first, pool=second)
    return None
