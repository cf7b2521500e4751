"""The C that turns a sum into a stored result. It reads the same for one lane and for a vector."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from canc.lower.code.values import c_literal
from canc.lower.integer.steps import Finish, Grid


def quantized(steps: str, grid: Grid) -> str:
    return f"canc_round_to_level({steps}, {grid.zero}, {grid.low}, {grid.high})"


def dequantized(levels: str, grid: Grid) -> str:
    return f"canc_reals_of({levels} - ({grid.zero})) * {c_literal(grid.scale)}"


def stages(finish: Finish, constants: Sequence[str]) -> list[str]:
    """Each has `{}` for the result of the one before. `constants` name those of `Finish.constants`."""
    grid = finish.grid
    if finish.addends is None:
        assert grid
        total = f"canc_shift_up({{}}, {finish.shift})" if finish.shift else "{}"
        found = [f"canc_rescale({total}, {constants[0]}, {grid.zero})", f"canc_limit({{}}, {grid.low}, {grid.high})"]
    else:
        factor, addend = (f"canc_reals_from_bits({constant})" for constant in constants)
        found = [f"canc_reals_of{'_wide' * finish.is_wide}({{}})", f"canc_reals_fma({{}}, {factor}, {addend})"]
        if finish.curve and grid:
            found += [_curved(finish.curve), f"{{}} * {c_literal(1 / grid.scale)}"]
        found += [quantized("{}", grid)] if grid else []
    return [*found, dequantized("{}", grid)] if grid and finish.dequantizes else found


def stored(finish: Finish, result: str, place: str, count: str) -> str:
    return f"canc_store_{'reals' if finish.gives_floats else 'sums'}({place}, {result}, {count});"


def store_result(finish: Finish, total: str, constants: Sequence[str], place: str, count: str) -> str:
    """`total` is a sum, or the two parts of a wide one."""
    result = functools.reduce(lambda value, stage: stage.format(value), stages(finish, constants), total)
    return stored(finish, result, place, count)


def _curved(curve: str | float) -> str:
    return f"canc_reals_{curve}({{}})" if isinstance(curve, str) else f"canc_reals_leaky({{}}, {c_literal(curve)})"
