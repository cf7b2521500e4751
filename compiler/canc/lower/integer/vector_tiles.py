"""A row of a layer's positions in vectors. Each lane is one output, and adds two or four products at a time."""

from __future__ import annotations

import dataclasses
import functools
import itertools
import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from canc.lower.code.function import block, loop
from canc.lower.goals import Goals
from canc.lower.integer.finishing import store_result
from canc.lower.integer.function import VECTOR_SPARE_LEVELS
from canc.lower.integer.steps import Layer
from canc_targets.axes import Axis, size_of

BLOCK = 16  # outputs, which fill the widest vector
_MOST_VECTORS = VECTOR_SPARE_LEVELS // (2 * BLOCK)  # a last group and a last tile can each run that far past the end
_MOST_SUMS = {2: 12, 4: 20}  # that stay in registers, by products a lane. Only AVX-512 takes four.
_BUSY_SUMS = 4  # fewer leave a multiplier waiting for its last result
_SHORT_TILE = 16  # steps
_MOST_WIDENED_WEIGHTS = 8192  # more would not stay in the first cache, and then bytes are quicker
_MOST_GROUPED_WEIGHTS = 16384
_UNROLLED_PRODUCTS = 32
_MOST_UNCARRIED = 16  # steps of a wide sum
_FINISH_CYCLES = 5


@dataclass(frozen=True)
class Rows:
    """How many positions lie in a row, and how far apart their inputs and their results are."""

    count: int
    input_step: int
    output_step: int


def can_take_bytes(layer: Layer) -> bool:
    return layer.source.is_bytes and layer.has_byte_weights and not layer.is_depthwise and not layer.finish.is_wide


def by_level(with_bytes: list[str], without: list[str], parameters: list[str]) -> list[str]:
    """`parameters` are those that only one of the two uses."""
    unused = ", ".join(f"(void){name}" for name in parameters)
    return [f"{unused};", "#if CANC_MULTIPLIES_BYTES", *with_bytes, "#else", *without, "#endif"]


class VectorTiles:
    """With `takes_bytes`, the inputs are levels + 128 in one byte each, and the code needs VNNI."""

    def __init__(self, layer: Layer, goals: Goals, takes_bytes: bool = False, batch: Rows | None = None) -> None:
        self.takes_bytes, self._is_batch = takes_bytes, batch is not None
        self._depth = 4 if takes_bytes else 2
        is_small = layer.weights.size <= _MOST_WIDENED_WEIGHTS and goals.optimize == "speed" and not takes_bytes
        self._weight_bytes = 1 if layer.has_byte_weights and not is_small else 2
        options = []
        for grouped in _groupings(layer) if goals.optimize == "speed" else [layer]:
            rows = batch or Rows(grouped.windows.places[1], grouped.windows.steps[1], grouped.outputs)
            most = _MOST_SUMS[self._depth] // (1 + layer.finish.is_wide)
            shapes = itertools.product(range(1, min(rows.count, _MOST_VECTORS) + 1), range(1, _MOST_VECTORS + 1))
            options += [(self._cost(grouped, rows, p, v), grouped, rows, p, v) for p, v in shapes if p * v <= most]
        self.cycles, self._layer, self._rows, self.positions, self._vectors = min(options, key=lambda option: option[0])

    def _steps(self, layer: Layer) -> int:
        return size_of(layer.runs()[0]) * math.ceil(layer.runs()[1] / self._depth)

    def _is_busy(self, layer: Layer, rows: Rows, sums: int) -> bool:
        """The processor also finds work in the next tile, if this one is short."""
        return sums >= _BUSY_SUMS or (rows.count * layer.windows.places[0] > 1 and self._steps(layer) <= _SHORT_TILE)

    def _cost(self, layer: Layer, rows: Rows, positions: int, vectors: int) -> float:
        """Cycles for one row, roughly."""
        tiles = math.ceil(rows.count / positions) * math.ceil(layer.outputs / (vectors * BLOCK))
        sums = positions * vectors
        step = (
            sums * (1 + layer.is_depthwise / 2 + (not self._is_busy(layer, rows, sums)) / 2) + (positions + vectors) / 4
        )
        return tiles * (self._steps(layer) * step + sums * _FINISH_CYCLES + 4)

    @functools.cached_property
    def _padded(self) -> int:
        return self._layer.outputs + -self._layer.outputs % (self._vectors * BLOCK)

    def constants(self) -> NDArray[np.int32]:
        """The starts, what finishes the sums, and then the weights as [block, step, column, product]."""
        layer, finish = self._layer, self._layer.finish
        first = finish.starts - 128 * self.takes_bytes * layer.weights.sum(0, np.int64)
        rows = [*([first & 0xFFFF, first >> 16] if finish.is_wide else [first]), *finish.constants()]
        steps = layer.stepped_weights(self._vectors * BLOCK, self._depth).astype(f"i{self._weight_bytes}")
        blocks = steps.reshape(len(steps), -1, BLOCK * self._depth).transpose(1, 0, 2)
        padded = (np.pad(row.astype(np.int32), (0, self._padded - len(row))) for row in rows)
        return np.concatenate([*padded, blocks.ravel().view(np.int32)])

    def row(self) -> list[str]:
        """Reads `in` and `constants`, and writes `out`. A batch has `rows` positions, which fill at least one tile."""
        layer, finish, width = self._layer, self._layer.finish, f"{self._vectors} * CANC_LANES"
        cells = list(itertools.product(range(self.positions), range(self._vectors)))
        parts = ["sum", "upper"][: 1 + finish.is_wide]
        rows, lane_bytes = len(parts) + len(finish.constants()), self._depth * self._weight_bytes

        def constant(row: int, vector: int) -> str:
            return f"((const canc_sums *)(constants + {row * self._padded} + column))[{vector}]"

        tile = [f"const char *weights = (const char *)(constants + {rows * self._padded});"]
        for vector in range(self._vectors):
            first = f"(uint32_t)(column + {vector} * CANC_LANES)"
            lane = f"{first} / {BLOCK} * {self._steps(layer) * BLOCK} + {first} % {BLOCK}"
            tile.append(f"const char *w{vector} = weights + ({lane}) * {lane_bytes};")
        for (row, part), (position, vector) in itertools.product(enumerate(parts), cells):
            tile.append(f"canc_wrapping_sums {part}{position}_{vector} = (canc_wrapping_sums){constant(row, vector)};")
        tile += self._summing()

        # Whole vectors of levels may run on into the next position's first tile, so the last tile comes first.
        whole = f"{layer.outputs} % ({width}) == 0"
        for position, vector in cells:
            first, total = f"column + {vector} * CANC_LANES", ", ".join(f"{part}{position}_{vector}" for part in parts)
            constants = [constant(row, vector) for row in range(len(parts), rows)]
            place = f"out + (place + {position}) * {self._rows.output_step} + {first}"
            count = f"{whole} ? CANC_LANES : {layer.outputs} - ({first})" if finish.gives_floats else "CANC_LANES"
            tile.append(store_result(finish, f"(canc_sums){total}", constants, place, count))
        last = f"{layer.outputs - 1} / ({width}) * {width}"
        places = "rows" if self._is_batch else self._rows.count
        group = [
            f"const int32_t place = next < {places} - {self.positions} ? next : {places} - {self.positions};",
            f"const __auto_type x = in + place * {self._rows.input_step};",
            "#pragma GCC unroll 1",
            *block(f"for (int32_t column = {last}; column >= 0; column -= {width})", tile),
        ]
        head = f"for (int32_t next = 0; next < {places}; next += {self.positions})"
        return ["#pragma GCC unroll 1", *block(head, group)]

    def _steps_between_carries(self) -> int:
        sizes = np.abs(self._layer.stepped_weights(1).astype(np.int64)).sum(axis=2)
        running = np.pad(sizes.cumsum(axis=0), [(_MOST_UNCARRIED, 0), (0, 0)])
        steps = _MOST_UNCARRIED
        while steps > 1 and (running[steps:] - running[:-steps]).max() * 2**15 + 2**16 > 2**31:
            steps //= 2
        return steps

    def _summing(self) -> list[str]:
        layer, (loops, length) = self._layer, self._layer.runs()
        loops = [*loops, Axis(math.ceil(length / self._depth), self._depth)]
        at = " + ".join(["x", *(f"i{depth} * {step}" for depth, (_, step) in enumerate(loops))])
        vectors, is_busy = range(self._vectors), int(self._is_busy(layer, self._rows, self.positions * self._vectors))
        load = "canc_widen_weights(w{})" if self._depth * self._weight_bytes == 2 else "*(const canc_pairs *)w{}"
        body = [f"const canc_pairs weights{vector} = {load.format(vector)};" for vector in vectors]
        carries = []
        for position, vector in itertools.product(range(self.positions), vectors):
            source, cell = f"{at} + {position * self._rows.input_step}", f"{position}_{vector}"
            if layer.is_depthwise:  # the second weight of each pair is zero
                inputs = f"(canc_pairs)canc_widen({source} + column + {vector} * CANC_LANES)"
            else:
                inputs = f"(canc_pairs)canc_all_sums(*(const canc_level_pair *)({source}))"
            operands = f"{inputs}, weights{vector}"
            add = "canc_add_bytes" if self.takes_bytes else "canc_add_pairs"
            body.append(f"sum{cell} = {add}(sum{cell}, {operands}, {is_busy});")
            carries.append(f"canc_carry(&sum{cell}, &upper{cell});")
        body.append(", ".join(f"w{vector} += {BLOCK * self._depth * self._weight_bytes}" for vector in vectors) + ";")
        if layer.finish.is_wide:
            every, step = self._steps_between_carries(), f"i{len(loops) - 1}"
            body += block(f"if ({step} % {every} == {every - 1} || {step} == {loops[-1][0] - 1})", carries)
        room = _UNROLLED_PRODUCTS // (self.positions * self._vectors)
        for depth, (count, _) in reversed(list(enumerate(loops))):
            copies = count if count <= room else max(1, room // 4)
            body, room = [f"#pragma GCC unroll {copies}", *loop(f"i{depth}", count, *body)], room // count
        return body


class DepthTiles:
    """One position with few outputs and many inputs. The lanes run along the inputs, and are added at the end."""

    takes_bytes = False

    def __init__(self, layer: Layer) -> None:
        self._layer = layer
        self._depth = len(layer.weights) + -len(layer.weights) % (2 * BLOCK)
        is_single = math.prod(layer.windows.places) == 1 and not layer.runs()[0] and not layer.is_depthwise
        fits = is_single and layer.outputs <= _MOST_SUMS[2] and not layer.finish.is_wide
        self.cycles = layer.outputs * (self._depth / (2 * BLOCK) + 4) + 30 if fits else math.inf

    def constants(self) -> NDArray[np.int32]:
        layer = self._layer
        first = [layer.finish.starts.astype(np.int32), *layer.finish.constants()]
        rows = (np.pad(row.astype(np.int32), (0, BLOCK - len(row))) for row in first)
        weights = np.pad(layer.weights.T, [(0, 0), (0, self._depth - len(layer.weights))])
        return np.concatenate(
            [*rows, weights.astype(np.int8 if layer.has_byte_weights else np.int16).ravel().view(np.int32)]
        )

    def row(self) -> list[str]:
        layer, finish = self._layer, self._layer.finish
        outputs, rows = range(layer.outputs), 1 + len(finish.constants())
        kind, load = (
            ("int8_t", "canc_widen_weights") if layer.has_byte_weights else ("int16_t", "*(const canc_pairs *)")
        )
        step = "sum{0} = canc_add_pairs(sum{0}, *(const canc_pairs *)(in + i), {1}(w + {2} + i), {3});"
        steps = [step.format(n, load, n * self._depth, int(layer.outputs >= _BUSY_SUMS)) for n in outputs]
        constants = [f"*(const canc_sums *)(constants + {row * BLOCK} + i)" for row in range(1, rows)]
        store = store_result(finish, "*(const canc_sums *)(totals + i)", constants, "out + i", f"{layer.outputs} - i")
        totals = ", ".join(f"canc_total(sum{n}, constants[{n}])" for n in outputs)
        return [
            f"const {kind} *w = (const {kind} *)(constants + {rows * BLOCK});",
            f"canc_wrapping_sums {', '.join(f'sum{n} = {{0}}' for n in outputs)};",
            "#pragma GCC unroll 1",
            *block(f"for (int32_t i = 0; i < {self._depth}; i += 2 * CANC_LANES)", steps),
            f"const int32_t totals[{BLOCK}] = {{{totals}}};",
            *block(f"for (int32_t i = 0; i < {layer.outputs}; i += CANC_LANES)", [store]),
        ]


def _groupings(layer: Layer) -> list[Layer]:
    """The layer, and others that compute several neighbouring positions as one, and so fill more lanes.

    The last group of a row may run past its end, into what is written later or into the room to spare.
    """
    windows, found = layer.windows, [layer]
    if layer.finish.gives_floats or windows.dilations[1] > 1 or (layer.is_depthwise and windows.strides[1] > 1):
        return found
    (height, width), stride = windows.size, windows.strides[1]
    for count in range(2, min(windows.places[1], BLOCK) + 1):
        if layer.is_depthwise:
            weights, size = np.tile(layer.weights, count), width
        else:
            size = width + (count - 1) * stride
            taps = layer.weights.reshape(height, width, -1, layer.outputs)
            shifted = (
                np.pad(taps, [(0, 0), (at, size - width - at), (0, 0), (0, 0)])
                for at in range(0, count * stride, stride)
            )
            weights = np.concatenate(list(shifted), axis=-1).reshape(-1, count * layer.outputs)
        if (
            weights.size > _MOST_GROUPED_WEIGHTS
            or max(weights.shape[1], count * windows.steps[1]) > _MOST_VECTORS * BLOCK
        ):
            break
        wider = dataclasses.replace(
            windows,
            size=(height, size),
            strides=(windows.strides[0], stride * count),
            places=(windows.places[0], math.ceil(windows.places[1] / count)),
        )
        found.append(dataclasses.replace(layer, windows=wider, weights=weights, finish=layer.finish.repeated(count)))
    return found
