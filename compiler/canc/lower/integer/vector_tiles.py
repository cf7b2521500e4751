"""A row of a layer's positions in vectors. Each lane is one output, and adds two products at a time."""

from __future__ import annotations

import itertools
import math

import numpy as np
from numpy.typing import NDArray

from canc.lower.c_function import block, loop
from canc.lower.goals import Goals
from canc.lower.integer.finishing import store_result
from canc.lower.integer.steps import Layer

_BLOCK = 16  # outputs, which fill the widest vector
_MOST_SUMS = 12  # that AVX2 keeps in registers beside its operands
_MOST_VECTORS = 8
_MOST_WIDENED_WEIGHTS = 8192  # more would not stay in the first cache, and then bytes are quicker
_UNROLLED_PRODUCTS = 32


class VectorTiles:
    header = "canc_integer_simd.h"
    spare_levels = _BLOCK * _MOST_VECTORS

    def __init__(self, layer: Layer, goals: Goals) -> None:
        self._layer, self._places = layer, layer.windows.places[1]
        is_small = layer.weights.size <= _MOST_WIDENED_WEIGHTS and goals.optimize == "speed"
        self._weight_bytes = 1 if layer.has_byte_weights and not is_small else 2
        most = _MOST_SUMS // (1 + layer.finish.is_wide)
        shapes = itertools.product(range(1, min(self._places, _MOST_VECTORS) + 1), range(1, _MOST_VECTORS + 1))
        self._positions, self._vectors = min((shape for shape in shapes if math.prod(shape) <= most), key=self._cost)
        self._columns = self._vectors * _BLOCK
        self._padded = layer.outputs + -layer.outputs % self._columns

    def _cost(self, shape: tuple[int, int]) -> float:
        positions, vectors = shape
        tiles = math.ceil(self._places / positions) * math.ceil(self._layer.outputs / (vectors * _BLOCK))
        return tiles * (positions * vectors + (positions + vectors) / 3 + 0.5)

    def constants(self) -> NDArray[np.int32]:
        """The starts, what finishes the sums, and then the weights as [tile, pair, column, 2]."""
        finish = self._layer.finish
        starts = [finish.starts, *[finish.starts >> 16] * finish.is_wide]
        rows = [np.pad(row.astype(np.int32), (0, self._padded - len(row))) for row in (*starts, *finish.constants())]
        pairs = self._layer.paired_weights(self._columns).astype(f"i{self._weight_bytes}")
        tiles = pairs.reshape(len(pairs), -1, self._columns * 2).transpose(1, 0, 2)
        return np.concatenate([*rows, tiles.ravel().view(np.int32)])

    def row(self, places: int) -> list[str]:
        """Reads `in` and `constants`, and writes `out`."""
        layer, finish, columns = self._layer, self._layer.finish, self._columns
        cells = list(itertools.product(range(self._positions), range(self._vectors)))
        parts = ["sum", "upper"][: 1 + finish.is_wide]
        rows = len(parts) + len(finish.constants())

        def constant(row: int, vector: int) -> str:
            return f"((const canc_sums *)(constants + {row * self._padded} + column))[{vector}]"

        tile_size = len(layer.run_offsets()) * ((layer.runs()[1] + 1) // 2) * columns
        tile = [
            f"const char *w = (const char *)(constants + {rows * self._padded}) + "
            f"(column / {columns} * {tile_size} + column % {columns}) * {2 * self._weight_bytes};",
            *(
                f"canc_wrapping_sums {part}{position}_{vector} = (canc_wrapping_sums){constant(row, vector)};"
                for row, part in enumerate(parts)
                for position, vector in cells
            ),
            *self._summing(),
        ]
        # Whole vectors of levels may run on into what is written later, or into the room to spare.
        overruns = "1" if self._positions == 1 else f"{layer.outputs} <= {self._vectors} * CANC_LANES"
        whole = f"{layer.outputs} % ({self._vectors} * CANC_LANES) == 0"
        whole = whole if finish.gives_floats else f"{whole} || {overruns}"
        for position, vector in cells:
            first, total = f"column + {vector} * CANC_LANES", ", ".join(f"{part}{position}_{vector}" for part in parts)
            constants = [constant(row, vector) for row in range(len(parts), rows)]
            count = f"{whole} ? CANC_LANES : {layer.outputs} - ({first})"
            place = f"out + (place + {position}) * {layer.outputs} + {first}"
            tile.append(
                store_result(finish, total if finish.is_wide else f"(canc_sums){total}", constants, place, count)
            )
        group = [
            f"const int32_t place = next < {places - self._positions} ? next : {places - self._positions};",
            f"const canc_level *x = in + place * {layer.windows.steps[1]};",
            *block(f"for (int32_t column = 0; column < {layer.outputs}; column += {self._vectors} * CANC_LANES)", tile),
        ]
        return [
            "#pragma GCC unroll 1",
            *block(f"for (int32_t next = 0; next < {places}; next += {self._positions})", group),
        ]

    def _summing(self) -> list[str]:
        layer, (loops, length) = self._layer, self._layer.runs()
        loops = [*loops, ((length + 1) // 2, 2)]
        at = " + ".join(["x", *(f"i{depth} * {step}" for depth, (_, step) in enumerate(loops))])
        vectors = range(self._vectors)
        load = "__builtin_convertvector(((const canc_byte_pairs *)w)[{}], canc_pairs)"
        load = load if self._weight_bytes == 1 else "((const canc_pairs *)w)[{}]"
        body = [f"const canc_pairs weights{vector} = {load.format(vector)};" for vector in vectors]
        for position, vector in itertools.product(range(self._positions), vectors):
            source, cell = f"{at} + {position * layer.windows.steps[1]}", f"{position}_{vector}"
            if layer.is_depthwise:  # the second weight of each pair is zero
                inputs = f"canc_widen({source} + column + {vector} * CANC_LANES)"
            else:
                inputs = f"canc_all_sums(*(const canc_level_pair *)({source}))"
            products = f"canc_products((canc_pairs){inputs}, weights{vector})"
            body.append(f"sum{cell} += {products};")
            if layer.finish.is_wide:
                body.append(f"upper{cell} += (canc_wrapping_sums)((canc_sums){products} >> 16);")
        body.append(f"w += {self._columns * 2 * self._weight_bytes};")
        room = _UNROLLED_PRODUCTS // (self._positions * self._vectors)
        for depth, (count, _) in reversed(list(enumerate(loops))):
            copies = count if count <= room else max(1, room // 4)
            body, room = [f"#pragma GCC unroll {copies}", *loop(f"i{depth}", count, *body)], room // count
        return body
