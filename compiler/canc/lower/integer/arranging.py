"""Quantising floats, and copying levels into the order and the margins that a layer needs."""

from __future__ import annotations

import dataclasses
import math

from canc.lower.code.function import block, loop
from canc.lower.code.program import Tensor
from canc.lower.code.values import c_literal
from canc.lower.integer.finishing import quantized
from canc.lower.integer.function import Kernel, over_lanes
from canc.lower.integer.steps import Arrange

_SQUARE = 8  # levels a side, that canc_turn transposes


def arrange(step: Arrange, kernel: Kernel) -> list[str]:
    if step.line is not None:
        kernel.reads("line", Tensor.constant(step.line))
    if not (step.grid and step.strides) or kernel.is_scalar:
        return _Arranger(step, kernel).lines()
    # Vectors quantise in the source's order, and then transpose.
    unturned = kernel.temporary("unturned", math.prod(step.shape))
    first, second = Arrange(step.shape, step.grid), dataclasses.replace(step, grid=None)
    return [
        *block("", [f"canc_level *to = {unturned};", *_Arranger(first, kernel).lines()]),
        *block("", [f"const canc_level *from = {unturned};", *_Arranger(second, kernel).lines()]),
    ]


class _Arranger:
    """Its code reads `from` and writes `to`, in rising order, so whole vectors may run on into what comes later."""

    def __init__(self, step: Arrange, kernel: Kernel) -> None:
        self._step, self._is_scalar, self._copies = step, kernel.is_scalar, kernel.copies

    def lines(self) -> list[str]:
        step = self._step
        images, height, width, channels = step.shape
        if not any(step.margins) and not step.strides:
            return self._copy(math.prod(step.shape))
        (top, left, bottom, right), pitch = step.margins, step.framed[2] * channels
        image_step, row_step, *_ = step.strides or (height * width * channels, width * channels)
        row = [
            f"const __auto_type in = from + image * {image_step} + row * {row_step};",
            *self._fill(left * channels),
            *(self._transposed() if step.strides else self._copy(width * channels, "in")),
            f"to += {width * channels};",
            *self._fill(right * channels),
        ]
        image = [*self._fill(top * pitch), *loop("row", height, *row, rolled=True), *self._fill(bottom * pitch)]
        return loop("image", images, *image, rolled=True)

    def _fill(self, count: int) -> list[str]:
        store = f"*(canc_levels *)(to + i) = canc_all_levels({self._step.fill});"
        filling = over_lanes(count, "CANC_LEVEL_LANES", lambda _: [store], self._copies)
        return [*filling, f"to += {count};"] if count else []

    def _copy(self, size: int, source: str = "from", to: str = "to", steps: tuple[int, int] = (1, 1)) -> list[str]:
        grid, (step, stride) = self._step.grid, steps
        if grid is None and steps == (1, 1):
            copy = f"*(canc_levels *)({to} + i) = *(const canc_levels *)({source} + i);"
            return over_lanes(size, "CANC_LEVEL_LANES", lambda _: [copy], self._copies)
        if grid is None:
            return [
                f"#pragma GCC unroll {self._copies}",
                *loop("i", size, f"{to}[i * {stride}] = {source}[i * {step}];"),
            ]

        def steps_at(index: str, count: str = "1") -> str:
            value = f"canc_load_reals({source} + ({index}) * {step}, {count})"
            if self._step.line is None:
                return f"{value} * {c_literal(1 / grid.scale)}"
            shift, factor = (f"canc_load_reals(line + {first} + {index}, {count})" for first in (0, size))
            return f"({value} - {shift}) * {factor}"

        def store(count: str) -> list[str]:
            return [f"canc_store_sums({to} + i * {stride}, {quantized(steps_at('i', count), grid)}, CANC_SUM_LANES);"]

        if not self._is_scalar or self._copies == 1:
            return over_lanes(size, "CANC_SUM_LANES", store)
        four = [
            f"const float steps[] = {{{', '.join(steps_at(f'i + {lane}') for lane in range(4))}}};",
            f"canc_round_four({to} + i * {stride}, {stride}, steps, {grid.zero}, {grid.low}, {grid.high});",
        ]
        fours = block(f"for (int32_t i = 0; i < {size - size % 4}; i += 4)", four)
        return [
            "#pragma GCC unroll 1",
            *fours,
            *block(f"for (int32_t i = {size - size % 4}; i < {size}; ++i)", store("1")),
        ]

    def _transposed(self) -> list[str]:
        assert self._step.strides
        (*_, width, channels), (*_, step, plane) = self._step.shape, self._step.strides
        if self._is_scalar or step > 1 or width < _SQUARE:
            pointers = [f"const __auto_type plane = in + c * {plane};", "canc_level *column = to + c;"]
            return loop("c", channels, *pointers, *self._copy(width, "plane", "column", (step, channels)), rolled=True)

        def turn(first: int | str, count: int) -> str:
            return (
                f"canc_turn(to + i * {channels} + {first}, {channels}, in + i + {first} * {plane}, {plane}, {count});"
            )

        whole, rest = divmod(channels, _SQUARE)
        body = [
            f"const int32_t i = next < {width - _SQUARE} ? next : {width - _SQUARE};",
            *[turn(whole * _SQUARE, rest)] * (rest > 0),  # first, since it runs on into the next position
            *loop("c", whole, turn(f"c * {_SQUARE}", _SQUARE), rolled=True),
        ]
        return ["#pragma GCC unroll 1", *block(f"for (int32_t next = 0; next < {width}; next += {_SQUARE})", body)]
