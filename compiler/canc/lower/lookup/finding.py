"""Putting look-ups in place of the layers that read bits, where that is quicker and the tables are small enough."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

from canc.lower.code.values import c_float
from canc.lower.graphs.evaluating import apply_function, evaluate, function_of
from canc.lower.graphs.operators import attributes
from canc.lower.graphs.reading import needed_nodes
from canc.lower.graphs.static import Readers, StaticGraph
from canc.lower.integer.reading import Quantization
from canc.lower.lookup.bits import FIXED, Bits, trace_bits
from canc.lower.lookup.tables import Lookup, as_floats, as_levels, patterns, sums
from canc.lower.passes.fusing import activation_settings, is_plain_layer, pool_settings
from canc_targets.axes import Axis, offsets_of, pitches

_COMPARISONS = {"Greater": ">", "GreaterOrEqual": ">=", "Less": "<", "LessOrEqual": "<="}
_WIDEST_PATTERN = 12
_GROUP_ROOM = {8: 8 << 10, 6: 16 << 10, 4: 1 << 30}  # by bits a row. Twice the bits take eight times the flash.
_LEAST_BITS_A_ROW = 3
_LEAST_PRODUCTS = 1024  # vectors multiply fewer in less time than finding their rows takes
_MOST_TAPS_READ = 1 << 22
# Tables for a layer that does this share of the model's products may be this large, or this share of its weights.
_LARGE_SHARE = 0.1
_ROOM_FOR_LARGE = 48 << 10
_SHARE_OF_WEIGHTS = 0.5
_ROOM_FOR_SMALL = 8 << 10
_MOST_ROOM = 256 << 10


def find_lookups(graph: StaticGraph, quantization: Quantization, fused: dict[str, str]) -> dict[str, Lookup]:
    """Returns the look-up of each `Lookup` node, by its result. `fused` learns which layers took in which."""
    layers = [node for node in graph.nodes if is_plain_layer(node) and graph.constants.keys() >= set(node.input[1:])]
    if not layers:
        return {}

    def rounding(node: onnx.NodeProto, inputs: Sequence[Any], opset: int) -> NDArray[Any]:
        grid = quantization.mark(node)
        return grid.values(grid.levels(inputs[0])) if grid else evaluate(node, inputs, opset)

    known, lookups = trace_bits(graph, rounding), {}
    sizes = [graph.constants[layer.input[1]].size for layer in layers]
    products = [size * math.prod(graph.shapes[n.output[0]][:-1]) for size, n in zip(sizes, layers, strict=True)]
    weight_bytes = sum(sizes) * (1 if quantization.grids else 4)
    for layer, own in zip(layers, products, strict=True):
        if (
            layer.input[0] not in known
            or not _LEAST_PRODUCTS <= own <= _MOST_TAPS_READ * graph.shapes[layer.output[0]][-1]
        ):
            continue
        is_large = own >= _LARGE_SHARE * sum(products)
        room = min(max(_ROOM_FOR_LARGE, _SHARE_OF_WEIGHTS * weight_bytes), _MOST_ROOM) if is_large else _ROOM_FOR_SMALL
        finder = _Finder(graph, quantization, layer, known[layer.input[0]], int(room))
        for lookup, taken in finder.candidates(rounding):
            if finished := finder.finish(lookup, taken):
                lookups[taken[-1].output[0]] = finished
                before, graph.nodes = graph.nodes, needed_nodes(graph.nodes, {graph.output})
                fused |= dict.fromkeys({node.name for node in before} - {node.name for node in graph.nodes}, layer.name)
                break
    return lookups


class _Finder:
    def __init__(self, graph: StaticGraph, quantization: Quantization, layer: onnx.NodeProto, bits: Bits, room: int):
        self._graph, self._quantization, self._layer, self._room = graph, quantization, layer, room
        self._readers = Readers(graph)
        self._source, self._test = _reading(graph, bits.source)
        weights, self._bias = (graph.constants[name] for name in layer.input[1:])
        self._weights = weights.reshape(-1, weights.shape[-1])
        settings, window = attributes(layer), weights.shape[:-2]
        shape = bits.places.shape if window else (bits.places.size // len(self._weights), len(self._weights))
        pads = settings.get("pads", [])
        margins = [(0, 0), *zip(pads[: len(window)], pads[len(window) :], strict=True), (0, 0)]
        frame = np.pad(bits.places.reshape(shape), margins, constant_values=FIXED)
        self._frame = frame.ravel()
        self._clear, self._set = (np.pad(own.reshape(shape), margins).ravel() for own in (bits.clear, bits.set))
        frame_pitches = pitches(frame.shape)[:-1]
        counts = graph.shapes[layer.output[0]][:-1] if window else shape[:1]
        steps = np.multiply(frame_pitches, [1, *settings.get("strides", [])]).tolist()
        self._loops = list(map(Axis, counts, steps))
        spread = np.multiply(frame_pitches[1:], settings.get("dilations", [])).tolist()
        self._taps = np.array(offsets_of([*map(Axis, window, spread), Axis(shape[-1], 1)]))

    def candidates(self, rounding: Any) -> Iterator[tuple[Lookup, list[onnx.NodeProto]]]:
        """The quickest first, each with the nodes whose work it does. Their tables hold doubles."""
        if not np.isfinite([self._clear, self._set]).all():
            return
        # An element without a bit always finds a 0 in the frame, so what it would be with a 1 can be anything.
        reads = np.add.outer(offsets_of(self._loops), self._taps)
        is_live, clear = self._frame[reads] != FIXED, self._clear[reads]
        usual = np.where(is_live, self._set[reads], -np.inf).max(axis=0)
        usual = np.where(is_live.any(axis=0), usual, clear[0])
        is_uniform = (clear == clear[0]).all() and (self._set[reads] == usual)[is_live].all()
        if len(self._taps) <= _WIDEST_PATTERN and (
            whole := self._whole(rounding, (clear[0], usual) if is_uniform else None)
        ):
            yield whole
        if is_uniform:
            yield from filter(None, (self._in_groups(width, clear[0], usual) for width in _GROUP_ROOM))

    def finish(self, lookup: Lookup, taken: list[onnx.NodeProto]) -> Lookup | None:
        """If it fits, put its node in the graph."""
        graph, result = self._graph, taken[-1].output[0]
        reader = self._readers.only(result)
        grid = None if reader is None else self._quantization.mark(reader)
        finished = as_levels(lookup, grid) if grid else as_floats(lookup)
        if not finished or finished.flash_bytes > self._room:
            return None
        for node in graph.take_nodes():
            if node.output[0] == result:
                graph.put(self._layer, "Lookup", [self._source], graph.shapes[result], result)
            else:
                graph.nodes.append(node)
        if grid:
            self._quantization.given_as_levels.add(result)
        return finished

    def _is_too_large(self, rows: int) -> bool:
        return rows * self._weights.shape[1] * np.dtype(np.int16).itemsize > self._room

    def _whole(self, rounding: Any, uniform: tuple[Any, Any] | None) -> tuple[Lookup, list[onnx.NodeProto]] | None:
        """One row for each pattern of the window, with the activation in it. A pool combines such rows."""
        graph, layer, loops, members = self._graph, self._layer, self._loops, [0]
        function = function_of(graph, layer.output[0])
        reader = self._readers.only([layer, *function][-1].output[0])
        if pool := {} if reader is None else pool_settings(graph, layer, reader):
            assert reader is not None
            steps = [step for _, step in loops]
            members = offsets_of(map(Axis, pool["pool_window"], steps[1:]))
            strides = np.multiply(steps, [1, *pool["pool_strides"]]).tolist()
            loops = list(map(Axis, graph.shapes[reader.output[0]][:-1], strides))
        elif function and self._quantization.mark(function[-1]):
            function.pop()  # it stays, and names the grid of the result

        every = patterns(len(self._taps))
        meanings: NDArray[Any] | None = None
        rows: NDArray[Any] | None = None
        if uniform:
            values = np.where(every, uniform[1], uniform[0])
        else:
            reads = np.add.outer(np.add.outer(offsets_of(loops), members), self._taps).reshape(-1, len(self._taps))
            kinds, meanings = np.unique(
                np.stack([self._clear[reads], self._set[reads]], 1), axis=0, return_inverse=True
            )
            if len(kinds) * len(every) * np.dtype(np.uint16).itemsize > self._room:
                return None
            windows = np.where(every, kinds[:, 1:], kinds[:, :1]).reshape(-1, len(self._taps))
            values, rows = np.unique(windows, axis=0, return_inverse=True)
            meanings, rows = meanings.astype(np.uint16), rows.astype(np.uint16).reshape(len(kinds), -1)
        if self._is_too_large(len(values)) or len(values) > 1 << 16:
            return None
        table = apply_function(graph, function, sums(values, self._weights) + self._bias, rounding)
        if np.isnan(table).any():
            return None
        takes_largest = bool(pool) and not pool["average"]
        table = table[None] / (1 if takes_largest else len(members))
        lookup = Lookup(
            self._frame, self._test, loops, members, self._taps.tolist(), table, meanings, rows, takes_largest
        )
        return lookup, [layer, *function, *([reader] if pool and reader else [])]

    def _in_groups(
        self, most: int, clear: NDArray[Any], set: NDArray[Any]
    ) -> tuple[Lookup, list[onnx.NodeProto]] | None:
        """A sum of one row for each few adjacent bits."""
        breaks = np.flatnonzero(np.diff(self._taps) != 1) + 1
        run = int(np.gcd.reduce([*breaks, len(self._taps)]))
        width = math.ceil(run / math.ceil(run / most))
        starts = self._taps.reshape(-1, run)[:, ::width].ravel()
        if (
            len(starts) < 2
            or len(self._taps) < _LEAST_BITS_A_ROW * len(starts)
            or self._is_too_large(len(starts) << width)
        ):
            return None

        if (len(starts) << width) * self._weights.shape[1] * (2 if self._quantization.grids else 4) > _GROUP_ROOM[most]:
            return None

        def grouped(values: NDArray[Any]) -> NDArray[Any]:
            """[groups, width, ...]. A run's last group reads some bits beyond it, which have no weight."""
            runs = values.reshape(-1, run, values[0].size)
            return np.pad(runs, [(0, 0), (0, -run % width), (0, 0)]).reshape(len(starts), width, -1)

        values = np.where(patterns(width), *(grouped(own).swapaxes(1, 2) for own in (set, clear)))
        table = sums(values, grouped(self._weights))
        table += (self._bias + table.mean(axis=1).sum(axis=0)) / len(starts) - table.mean(axis=1, keepdims=True)
        lookup = Lookup(self._frame, self._test, self._loops, starts.tolist(), list(range(width)), table)
        reader = self._readers.only(self._layer.output[0])
        activation = (
            {} if reader is None or self._quantization.mark(reader) else activation_settings(self._graph, reader)
        )
        if reader is None or activation.get("kind") != "clip":
            return lookup, [self._layer]
        clip = activation.get("low", -math.inf), activation.get("high", math.inf)
        return replace(lookup, clip=clip), [self._layer, reader]


def _reading(graph: StaticGraph, bools: str) -> tuple[str, str]:
    """The tensor to read, and C for a bit of it. A comparison with one constant is made on the spot."""
    node = next(node for node in graph.nodes if bools in node.output)
    threshold = graph.constants.get(node.input[-1])
    if node.op_type in _COMPARISONS and threshold is not None and threshold.size == 1:
        return node.input[0], f"{{}} {_COMPARISONS[node.op_type]} {c_float(threshold.item())}"
    return bools, "{} != 0"
