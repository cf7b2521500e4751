"""The C that turns a sum into a stored result. It reads the same for one lane and for a vector."""

from __future__ import annotations

from collections.abc import Sequence

from canc.lower.c_values import c_literal
from canc.lower.integer.steps import Finish, Grid


def quantized(steps: str, grid: Grid) -> str:
    return f"canc_round_to_level({steps}, {grid.zero}, {grid.low}, {grid.high})"


def dequantized(levels: str, grid: Grid) -> str:
    return f"canc_reals_of({levels} - ({grid.zero})) * {c_literal(grid.scale)}"


def store_result(finish: Finish, total: str, constants: Sequence[str], place: str, count: str) -> str:
    """`total` is a sum, or the two parts of a wide one. `constants` name those of `Finish.constants`."""
    grid = finish.grid
    if finish.addends is None:
        assert grid
        total = f"({total}) * {1 << finish.shift}" if finish.shift else total
        result = f"canc_limit(canc_rescale({total}, {constants[0]}, {grid.zero}), {grid.low}, {grid.high})"
    else:
        factor, addend = (f"canc_reals_from_bits({constant})" for constant in constants)
        result = f"canc_reals_fma(canc_reals_of{'_wide' * finish.is_wide}({total}), {factor}, {addend})"
        result = quantized(result, grid) if grid else result
    if grid and finish.dequantizes:
        result = dequantized(result, grid)
    return f"canc_store_{'reals' if finish.gives_floats else 'sums'}({place}, {result}, {count});"
