"""Writing each integer step as a C function."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from canc.lower.c_function import Function, block, loop
from canc.lower.c_values import c_literal
from canc.lower.integer.dsp_tiles import DspTiles
from canc.lower.integer.finishing import dequantized, quantized, store_result
from canc.lower.integer.steps import Arrange, Dequantize, Layer, Pool, Step, Table, Windows
from canc.lower.integer.vector_tiles import VectorTiles
from canc.lower.program import Program, Tensor

_LONGEST_UNROLLED_WINDOW = 16


def lower_step(step: Step, source: Tensor, shape: tuple[int, ...], program: Program) -> Tensor:
    """Tensors of levels are declared as words, and only these kernels read them."""
    return _Kernel(program).write(step, source, shape)


class _Kernel:
    def __init__(self, program: Program) -> None:
        self._program, self._function = program, Function()
        self._has_dsp = program.target.kernels == "vldm"
        self._tiles = DspTiles if self._has_dsp else VectorTiles
        program.headers.add(self._tiles.header)

    def write(self, step: Step, source: Tensor, shape: tuple[int, ...]) -> Tensor:
        size = math.prod(shape)
        gives_floats = isinstance(step, Dequantize) or (isinstance(step, Layer) and step.finish.gives_floats)
        result = Tensor.variable(shape) if gives_floats else self._levels(size)
        self._function.reads("source", source)
        self._function.writes("result", result)
        self._kind = "float" if gives_floats else "canc_level"
        from_kind = "float" if source.dtype == "float32" else "canc_level"
        body = [
            f"const {from_kind} *from = (const {from_kind} *)source;",
            f"{self._kind} *to = ({self._kind} *)result;",
        ]
        if isinstance(step, Arrange):
            body += self._arrange(step)
        elif isinstance(step, Dequantize):
            values = dequantized("canc_widen(from + i)", step.grid)
            body += self._over(size, "SUM", lambda count: [f"canc_store_reals(to + i, {values}, {count});"])
        elif isinstance(step, Table):
            body.append(self._look_up(step, "to", "from", size))
        elif isinstance(step, Pool):
            body += self._rows(step.windows, step.windows.channels, self._pool_row(step, "in", "out"))
        else:
            body += self._layer(step)
        self._function.call(self._program, f"integer_{type(step).__name__.lower()}", body)
        return result

    def _levels(self, count: int) -> Tensor:
        return Tensor.variable(((count + self._tiles.spare_levels + 1) // 2,), "int32")

    def _over(self, size: int, kind: str, body: Callable[[str], Sequence[str]], copies: int = 4) -> list[str]:
        """Runs `body`, which is told how many lanes count, for each vector that starts at `i`."""
        lanes = f"CANC_{kind}_LANES"
        copies = copies if self._program.goals.optimize == "speed" else 1
        whole = block(f"for (int32_t i = 0; i < {size} / {lanes} * {lanes}; i += {lanes})", body(lanes))
        rest = [f"const int32_t i = {size} / {lanes} * {lanes};", *body(f"{size} % {lanes}")]
        return [f"#pragma GCC unroll {copies}", *whole, *block(f"if ({size} % {lanes} != 0)", rest)] if size else []

    def _arrange(self, step: Arrange) -> list[str]:
        images, height, width, channels = step.shape
        if not any(step.margins) and not step.strides:
            return self._copy(step, math.prod(step.shape))
        (top, left, bottom, right), pitch = step.margins, step.framed[2] * channels

        def fill(count: int) -> list[str]:
            store = f"canc_store_levels(to + i, canc_all_levels({step.fill}), {{}});"
            return (
                [*self._over(count, "LEVEL", lambda lanes: [store.format(lanes)]), f"to += {count};"] if count else []
            )

        if step.strides:
            at = " + ".join(
                f"{index} * {stride}" for index, stride in zip(("image", "row", "i", "c"), step.strides, strict=True)
            )
            copy = loop("i", width, *loop("c", channels, f"to[i * {channels} + c] = from[{at}];"), rolled=True)
        else:
            copy = [*self._copy(step, width * channels), f"from += {width * channels};"]
        row = [*fill(left * channels), *copy, f"to += {width * channels};", *fill(right * channels)]
        image = [*fill(top * pitch), *loop("row", height, *row, rolled=True), *fill(bottom * pitch)]
        return loop("image", images, *image, rolled=True)

    def _copy(self, step: Arrange, size: int) -> list[str]:
        """Whole vectors may run on into what is written later, or into the room to spare."""
        if (grid := step.grid) is None:
            return self._over(size, "LEVEL", lambda _: ["*(canc_levels *)(to + i) = *(const canc_levels *)(from + i);"])
        steps = f"canc_load_reals(from + i, {{}}) * {c_literal(1 / grid.scale)}"
        store = f"canc_store_sums(to + i, {quantized(steps, grid)}, CANC_SUM_LANES);"
        return self._over(size, "SUM", lambda count: [store.format(count)])

    def _look_up(self, table: Table, to: str, source: str, count: int) -> str:
        self._function.reads("table", Tensor.constant(table.levels.view(np.int32)))
        return f"canc_look_up({to}, {source}, (const int8_t *)table, {count});"

    def _rows(self, windows: Windows, outputs: int, row: Sequence[str]) -> list[str]:
        rows, places = windows.places
        pointers = [
            f"const canc_level *in = from + image * {math.prod(windows.shape[1:])} + row * {windows.steps[0]};",
            f"{self._kind} *out = to + (image * {rows} + row) * {places * outputs};",
        ]
        return loop("image", windows.shape[0], *loop("row", rows, *pointers, *row, rolled=True), rolled=True)

    def _pool_row(self, pool: Pool, source: str, to: str) -> list[str]:
        windows, finish = pool.windows, pool.finish
        (down, row_step), (across, step) = windows.taps
        at = f"{source} + place * {windows.steps[1]} + i"
        tap, place = f"{at} + u * {row_step} + v * {step}", f"{to} + place * {windows.channels} + i"

        def over_window(statement: str) -> list[str]:
            copies = across if across <= _LONGEST_UNROLLED_WINDOW else 4
            row = [f"#pragma GCC unroll {copies}", *loop("v", across, statement)]
            copies = down if down * across <= _LONGEST_UNROLLED_WINDOW else 1
            return [f"#pragma GCC unroll {copies}", *loop("u", down, *row)]

        def maximum(_: str) -> list[str]:
            return [
                f"canc_levels top = *(const canc_levels *)({at});",
                *over_window(f"if (u || v) top = canc_larger_levels(top, *(const canc_levels *)({tap}));"),
                f"*(canc_levels *)({place}) = top;",
            ]

        def average(_: str) -> list[str]:
            assert finish
            constants = [f"canc_all_sums({row[0]})" for row in finish.constants()]
            return [
                f"canc_sums total = canc_all_sums({finish.starts[0]});",
                *over_window(f"total += canc_widen({tap});"),
                store_result(finish, "total", constants, place, "CANC_SUM_LANES"),
            ]

        copies = 4 if self._has_dsp and down * across <= 4 else 1
        channels = self._over(windows.channels, "SUM" if finish else "LEVEL", average if finish else maximum, copies)
        return loop("place", windows.places[1], *channels, rolled=True)

    def _layer(self, layer: Layer) -> list[str]:
        tiles, windows, pool = self._tiles(layer, self._program.goals), layer.windows, layer.pool
        self._function.reads("constants", Tensor.constant(tiles.constants()))
        row, width = tiles.row(windows.places[1]), windows.places[1] * layer.outputs
        if pool is None:
            size = windows.shape[0] * windows.places[0] * width
            table = [self._look_up(layer.table, "to", "to", size)] if layer.table else []
            return [*self._rows(windows, layer.outputs, row), *table]

        (rows, places), height = pool.windows.places, pool.windows.size[0]
        self._function.writes("strip_words", self._levels(height * width))
        first = (
            f"image * {math.prod(windows.shape[1:])} + (row * {pool.windows.strides[0]} + line) * {windows.steps[0]}"
        )
        line = [f"const canc_level *in = from + {first};", f"canc_level *out = strip + line * {width};", *row]
        body = [
            *loop("line", height, *line, rolled=True),
            *([self._look_up(layer.table, "strip", "strip", height * width)] if layer.table else []),
            *self._pool_row(pool, "strip", "to"),
            f"to += {places * layer.outputs};",
        ]
        strip = "canc_level *strip = (canc_level *)strip_words;"
        return [strip, *loop("image", windows.shape[0], *loop("row", rows, *body, rolled=True), rolled=True)]
