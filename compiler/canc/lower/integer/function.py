"""What every integer kernel has: its parameters, and loops over its rows and lanes."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from canc.lower.code.function import Function, block, loop
from canc.lower.code.program import Program, Tensor
from canc.lower.integer.steps import Table, Windows

DSP_SPARE_LEVELS = 6
VECTOR_SPARE_LEVELS = 256
_LINE_LEVELS = 32


def is_scalar(program: Program) -> bool:
    return program.target.kernels != "vector"


def level_tensor(count: int, program: Program) -> Tensor:
    """Declared as words, with room to spare for the loads and stores that run past the last level."""
    spare = DSP_SPARE_LEVELS if is_scalar(program) else VECTOR_SPARE_LEVELS + -count % _LINE_LEVELS
    return Tensor.variable(((count + spare + 1) // 2,), "int32")


class Kernel(Function):
    """Its body reads `from` and writes `to`."""

    def __init__(self, program: Program) -> None:
        super().__init__()
        self.program, self.is_scalar = program, is_scalar(program)
        self.is_for_speed = program.goals.optimize == "speed"
        self.copies = 4 if self.is_for_speed else 1  # of a short loop's body
        self.tensors: dict[str, Tensor] = {}

    def reads(self, name: str, tensor: Tensor) -> None:
        super().reads(name, self.tensors.setdefault(name, tensor))

    def writes(self, name: str, tensor: Tensor) -> None:
        super().writes(name, self.tensors.setdefault(name, tensor))

    def temporary(self, name: str, levels: int) -> str:
        self.writes(name, level_tensor(levels, self.program))
        return f"(canc_level *){name}"

    def look_up(self, table: Table | None, to: str, source: str, count: int) -> list[str]:
        if table is None:
            return []
        self.reads("table", Tensor.constant(table.levels.view(np.int32)))
        return [f"canc_look_up({to}, {source}, (const int8_t *)table, {count});"]


def element_type(tensor: Tensor) -> str:
    return "float" if tensor.dtype == "float32" else "canc_level"


def over_rows(windows: Windows, outputs: int, row: Sequence[str], source: str = "from", to: str = "to") -> list[str]:
    """`row` reads `in` and writes `out`."""
    rows, places = windows.places
    pointers = [
        f"const __auto_type in = {source} + image * {math.prod(windows.shape[1:])} + row * {windows.steps[0]};",
        f"const __auto_type out = {to} + (image * {rows} + row) * {places * outputs};",
    ]
    return loop("image", windows.shape[0], *loop("row", rows, *pointers, *row, rolled=True), rolled=True)


def over_lanes(size: int, lanes: str, body: Callable[[str], Sequence[str]], copies: int = 1) -> list[str]:
    """Runs `body`, which is told how many lanes count, for each vector that starts at `i`."""
    end = f"{size} / {lanes} * {lanes}"
    whole = block(f"for (int32_t i = 0; i < {end}; i += {lanes})", body(lanes))
    rest = block(f"if ({size} % {lanes} != 0)", [f"const int32_t i = {end};", *body(f"{size} % {lanes}")])
    return [f"#pragma GCC unroll {copies}", *whole, *rest]
