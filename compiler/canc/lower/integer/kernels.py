"""Writing each integer step as a C function."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Sequence

import numpy as np

from canc.lower.c_function import Function, block, loop
from canc.lower.c_values import c_type
from canc.lower.integer.arranging import Arranger, over_lanes
from canc.lower.integer.dsp_tiles import MOST_SUMS, DspTiles
from canc.lower.integer.finishing import dequantized, store_result
from canc.lower.integer.steps import Arrange, Dequantize, Layer, Pool, Step, Table, Windows
from canc.lower.integer.vector_tiles import BLOCK, MOST_VECTORS, DepthTiles, Rows, VectorTiles
from canc.lower.program import BatchForm, Program, Slot, Tensor

_LONGEST_UNROLLED_WINDOW = 16
_LARGEST_UNPOOLED = 8192  # levels. Vectors that read a strip just after it was written would wait for the stores.
_NARROWING_CYCLES = 20  # for which a layer waits until its inputs are bytes
_BATCH_ROWS, _LEAST_BATCH_ROWS = 32, 8


def lower_step(step: Step, source: Tensor, shape: tuple[int, ...], program: Program) -> Tensor:
    """Tensors of levels are declared as words, and only these kernels read them."""
    return _Kernel(program).write(step, source, shape)


def level_tensor(count: int, program: Program) -> Tensor:
    """With room to spare for the loads and stores that run past the last."""
    spare = MOST_SUMS if _has_dsp(program) else 2 * MOST_VECTORS * BLOCK + -count % (2 * BLOCK)
    return Tensor.variable(((count + spare + 1) // 2,), "int32")


def _has_dsp(program: Program) -> bool:
    return program.target.kernels == "vldm"


class _Kernel:
    def __init__(self, program: Program) -> None:
        self._program, self._function = program, Function()
        self._names: dict[str, None] = {}
        self._copies = 4 if program.goals.optimize == "speed" else 1  # of a short loop's body
        self._has_dsp = _has_dsp(program)
        program.headers.add("canc_integer_dsp.h" if self._has_dsp else "canc_integer_simd.h")

    def write(self, step: Step, source: Tensor, shape: tuple[int, ...]) -> Tensor:
        size = math.prod(shape)
        gives_floats = isinstance(step, Dequantize) or (isinstance(step, Layer) and step.finish.gives_floats)
        result = Tensor.variable(shape) if gives_floats else self._levels(size)
        self._reads("source", source)
        self._writes("result", result)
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
            body += over_lanes(
                size, "CANC_SUM_LANES", lambda count: [f"canc_store_reals(to + i, {values}, {count});"], self._copies
            )
        elif isinstance(step, Table):
            body.append(self._look_up(step, "to", "from", size))
        elif isinstance(step, Pool):
            body += self._rows(step.windows, step.windows.channels, self._pool_row(step, "in", "out"))
        else:
            body += self._layer(step)
        self._function.call(self._program, f"integer_{type(step).__name__.lower()}", body)
        is_dense = isinstance(step, Layer) and math.prod(step.windows.shape) == step.windows.channels == len(
            step.weights
        )
        if (
            isinstance(step, Layer)
            and is_dense
            and not step.pool
            and not self._has_dsp
            and self._program.goals.optimize == "speed"
        ):
            self._offer_batch(step, source, result)
        return result

    def _reads(self, name: str, tensor: Tensor) -> None:
        self._names[name] = None
        self._function.reads(name, tensor)

    def _writes(self, name: str, tensor: Tensor) -> None:
        self._names[name] = None
        self._function.writes(name, tensor)

    def _levels(self, count: int) -> Tensor:
        return level_tensor(count, self._program)

    def _arrange(self, step: Arrange) -> list[str]:
        if step.line is not None:
            self._reads("line", Tensor.constant(step.line))
        if not (step.grid and step.strides) or self._has_dsp:
            return Arranger(step, self._has_dsp, self._copies).lines()
        # Vectors quantise in the source's order, and then transpose.
        self._writes("unturned", self._levels(math.prod(step.shape)))
        first = Arranger(Arrange(step.shape, step.grid), False, self._copies).lines()
        second = Arranger(dataclasses.replace(step, grid=None), False, self._copies).lines()
        return [
            *block("", ["canc_level *to = (canc_level *)unturned;", *first]),
            *block("", ["const canc_level *from = (const canc_level *)unturned;", *second]),
        ]

    def _look_up(self, table: Table, to: str, source: str, count: int) -> str:
        self._reads("table", Tensor.constant(table.levels.view(np.int32)))
        return f"canc_look_up({to}, {source}, (const int8_t *)table, {count});"

    def _rows(self, windows: Windows, outputs: int, row: Sequence[str], source: str = "from") -> list[str]:
        rows, places = windows.places
        pointers = [
            f"const __auto_type in = {source} + image * {math.prod(windows.shape[1:])} + row * {windows.steps[0]};",
            f"{self._kind} *out = to + (image * {rows} + row) * {places * outputs};",
        ]
        return loop("image", windows.shape[0], *loop("row", rows, *pointers, *row, rolled=True), rolled=True)

    def _pool_row(self, pool: Pool, source: str, to: str) -> list[str]:
        windows, finish = pool.windows, pool.finish
        (down, row_step), (across, step) = windows.taps
        sums_fit_levels = pool.source.is_bytes and down * across <= 256
        at = f"{source} + place * {windows.steps[1]} + i"
        tap, place = f"{at} + u * {row_step} + v * {step}", f"{to} + place * {windows.channels} + i"

        def over_window(statement: str) -> list[str]:
            copies = across if across <= _LONGEST_UNROLLED_WINDOW * (2 * self._copies - 1) else self._copies
            row = [f"#pragma GCC unroll {copies}", *loop("v", across, statement)]
            copies = down if down * across <= _LONGEST_UNROLLED_WINDOW else 1
            return [f"#pragma GCC unroll {copies}", *loop("u", down, *row)]

        def folded(name: str, function: str) -> list[str]:
            statement = f"{name} = {function}({name}, *(const canc_levels *)({tap}));"
            if down * across > _LONGEST_UNROLLED_WINDOW:
                return [
                    f"canc_levels {name} = canc_all_levels({0 if finish else pool.source.low});",
                    *over_window(statement),
                ]
            return [f"canc_levels {name} = *(const canc_levels *)({at});", *over_window(f"if (u || v) {statement}")]

        def maximum(_: str) -> list[str]:
            return [*folded("top", "canc_larger_levels"), f"*(canc_levels *)({place}) = top;"]

        def average(_: str) -> list[str]:
            assert finish
            constants = [f"canc_all_sums({row[0]})" for row in finish.constants()]
            start = f"canc_all_sums({finish.starts[0]})"
            if not sums_fit_levels:
                store = store_result(finish, "total", constants, place, "CANC_SUM_LANES")
                return [f"canc_sums total = {start};", *over_window(f"total += canc_widen({tap});"), store]
            store = store_result(
                finish, f"canc_widen_part(total, part) + {start}", constants, f"{place} + part", "CANC_SUM_LANES"
            )
            return [*folded("total", "canc_add_levels"), *loop("part", "CANC_LEVEL_LANES / CANC_SUM_LANES", store)]

        copies = self._copies // 2 if self._has_dsp and down * across <= 4 else 1
        lanes = "CANC_SUM_LANES" if finish and not sums_fit_levels else "CANC_LEVEL_LANES"
        channels = over_lanes(windows.channels, lanes, average if finish else maximum, max(1, copies))
        return loop("place", windows.places[1], *channels, rolled=True)

    def _layer(self, layer: Layer) -> list[str]:
        goals = self._program.goals
        if self._has_dsp:
            return self._tiled(layer, DspTiles(layer, goals), "plain")
        plain = min(VectorTiles(layer, goals), DepthTiles(layer), key=lambda tiles: tiles.cycles)
        body = self._tiled(layer, plain, "plain")
        if _can_take_bytes(layer):
            narrow, windows = VectorTiles(layer, goals, takes_bytes=True), layer.windows
            saved = (plain.cycles - narrow.cycles) * windows.shape[0] * windows.places[0]
            if saved > math.prod(windows.shape) / BLOCK + _NARROWING_CYCLES:
                return _by_level(self._tiled(layer, narrow, "narrow"), body, ["plain", "narrow", "byte_words"])
        return body

    def _tiled(self, layer: Layer, tiles: DspTiles | VectorTiles | DepthTiles, name: str) -> list[str]:
        windows, pool, size = layer.windows, layer.pool, math.prod(layer.windows.shape)
        self._reads(name, Tensor.constant(tiles.constants()))
        head, source = [f"const int32_t *constants = {name};"], "from"
        if tiles.takes_bytes:
            self._writes("byte_words", self._levels(size // 2 + 1))
            head += ["uint8_t *bytes = (uint8_t *)byte_words;", f"canc_narrow(bytes, from, {size});"]
            source = "(const uint8_t *)bytes"
        row, width = tiles.row(), windows.places[1] * layer.outputs
        results = windows.shape[0] * windows.places[0] * width
        if pool is None:
            table = [self._look_up(layer.table, "to", "to", results)] if layer.table else []
            return [*head, *self._rows(windows, layer.outputs, row, source), *table]

        if not self._has_dsp and results <= _LARGEST_UNPOOLED:
            self._writes("strip_words", self._levels(results))
            table = [self._look_up(layer.table, "to", "to", results)] if layer.table else []
            summing = [
                "canc_level *to = (canc_level *)strip_words;",
                *self._rows(windows, layer.outputs, row, source),
                *table,
            ]
            pooling = self._rows(
                pool.windows, layer.outputs, self._pool_row(pool, "in", "out"), "(const canc_level *)strip_words"
            )
            return [*head, *block("", summing), *pooling]

        (rows, places), height = pool.windows.places, pool.windows.size[0]
        self._writes("strip_words", self._levels(height * width))
        first = f"image * {size // windows.shape[0]} + (row * {pool.windows.strides[0]} + line) * {windows.steps[0]}"
        line = [f"const __auto_type in = {source} + {first};", f"canc_level *out = strip + line * {width};", *row]
        body = [
            *loop("line", height, *line, rolled=True),
            *([self._look_up(layer.table, "strip", "strip", height * width)] if layer.table else []),
            *self._pool_row(pool, "strip", "to"),
            f"to += {places * layer.outputs};",
        ]
        head.append("canc_level *strip = (canc_level *)strip_words;")
        return [*head, *loop("image", windows.shape[0], *loop("row", rows, *body, rolled=True), rolled=True)]

    def _offer_batch(self, layer: Layer, source: Tensor, result: Tensor) -> None:
        """A dense layer's rows become its positions, which share each load of weights."""
        program, single = self._program, self._program.calls[-1]
        assert isinstance(source.storage, Slot) and isinstance(result.storage, Slot)
        depth, output_step = len(layer.weights), result.storage.floats * (1 if layer.finish.gives_floats else 2)
        input_step, byte_step = 2 * source.storage.floats, depth + -depth % (2 * BLOCK)
        plain = VectorTiles(layer, program.goals, batch=Rows(_BATCH_ROWS, input_step, output_step))
        narrow = VectorTiles(layer, program.goals, _can_take_bytes(layer), Rows(_BATCH_ROWS, byte_step, output_step))
        if (
            min(plain.cycles, narrow.cycles if narrow.takes_bytes else math.inf)
            > DepthTiles(layer).cycles * _BATCH_ROWS
        ):
            return

        def each_row(statement: str) -> list[str]:
            return block("for (int32_t row = 0; row < rows; ++row)", [statement])

        arguments = dict(zip(self._names, single.arguments, strict=True))
        arguments |= {"batch_plain": Tensor.constant(plain.constants())}
        temporaries = {name: arguments.pop(name) for name in ("byte_words",) if name in arguments}
        body = [
            "const canc_level *in = (const canc_level *)source;",
            "const int32_t *constants = batch_plain;",
            *plain.row(),
        ]
        if narrow.takes_bytes:
            arguments["batch_narrow"] = Tensor.constant(narrow.constants())
            temporaries["batch_bytes"] = Tensor.variable((_BATCH_ROWS * byte_step // 4,), "int32")
            narrowing = f"canc_narrow((uint8_t *)batch_bytes + row * {byte_step}, (const canc_level *)source + row * {input_step}, {depth});"
            head = ["const uint8_t *in = (const uint8_t *)batch_bytes;", "const int32_t *constants = batch_narrow;"]
            body = _by_level(
                [*each_row(narrowing), *head, *narrow.row()], body, ["batch_plain", "batch_narrow", "batch_bytes"]
            )
        if layer.table:
            place = f"out + row * {output_step}"
            body += each_row(f"canc_look_up({place}, {place}, (const int8_t *)table, {layer.outputs});")
        steps = {"source": source.storage.floats, "result": result.storage.floats}
        own = ", ".join(f"{name} + row * {steps[name]}" if name in steps else name for name in self._names)
        few = block(
            f"if (rows < {max(plain.positions, narrow.positions)})",
            [*each_row(f"{single.function}({own});"), "return;"],
        )
        parameters = ", ".join(
            f"{'' if name == 'result' or name in temporaries else 'const '}{c_type(tensor.dtype)} *restrict {name}"
            for name, tensor in (arguments | temporaries).items()
        )
        name = program.next_name("integer_batch")
        lines = block(
            f"static inline void {name}(int32_t rows, {parameters})",
            [*few, f"{self._kind} *out = ({self._kind} *)result;", *body],
        )
        program.functions[name] = "\n".join(lines)
        program.offer_batch(
            BatchForm(name, list(arguments.values()), list(temporaries.values()), _BATCH_ROWS, _LEAST_BATCH_ROWS)
        )


def _can_take_bytes(layer: Layer) -> bool:
    return layer.source.is_bytes and layer.has_byte_weights and not layer.is_depthwise and not layer.finish.is_wide


def _by_level(with_bytes: list[str], without: list[str], parameters: list[str]) -> list[str]:
    unused = ", ".join(f"(void){name}" for name in parameters)
    return [f"{unused};", "#if CANC_MULTIPLIES_BYTES", *with_bytes, "#else", *without, "#endif"]
