"""One row of a pool of levels."""

from __future__ import annotations

import math

from canc.lower.code.function import loop
from canc.lower.integer.finishing import store_result
from canc.lower.integer.function import Kernel, over_lanes
from canc.lower.integer.steps import Pool

_SMALL_WINDOW = 16  # points, which are always written out
_LONGEST_UNROLLED_ROW = 112
_MOST_BYTES_IN_A_LEVEL = 256  # whose sum fits 16 bits


def pool_row(pool: Pool, kernel: Kernel) -> list[str]:
    """Reads `in` and writes `out`. Whole vectors may run on into what is written later, or into the room to spare."""
    windows, finish, points = pool.windows, pool.finish, math.prod(pool.windows.size)
    (down, row_step), (across, step) = windows.taps
    first, place = f"in + place * {windows.steps[1]} + i", f"out + place * {windows.channels} + i"
    point = f"{first} + u * {row_step} + v * {step}"

    def over_window(statement: str) -> list[str]:
        longest = _LONGEST_UNROLLED_ROW if kernel.is_for_speed else _SMALL_WINDOW
        row = [f"#pragma GCC unroll {across if across <= longest else kernel.copies}", *loop("v", across, statement)]
        return [f"#pragma GCC unroll {down if points <= _SMALL_WINDOW else 1}", *loop("u", down, *row)]

    def folded(function: str, neutral: int) -> list[str]:
        statement = f"total = {function}(total, *(const canc_levels *)({point}));"
        if points > _SMALL_WINDOW:
            return [f"canc_levels total = canc_all_levels({neutral});", *over_window(statement)]
        return [f"canc_levels total = *(const canc_levels *)({first});", *over_window(f"if (u || v) {statement}")]

    lanes = "CANC_LEVEL_LANES"
    if finish is None:
        body = [*folded("canc_larger_levels", pool.source.low), f"*(canc_levels *)({place}) = total;"]
    else:
        start = f"canc_all_sums({finish.starts[0]})"
        constants = [f"canc_all_sums({row[0]})" for row in finish.constants()]
        if pool.source.is_bytes and points <= _MOST_BYTES_IN_A_LEVEL:
            total = f"canc_widen_part(total, part) + {start}"
            store = store_result(finish, total, constants, f"{place} + part", "CANC_SUM_LANES")
            body = [*folded("canc_add_levels", 0), *loop("part", f"{lanes} / CANC_SUM_LANES", store)]
        else:
            lanes = "CANC_SUM_LANES"
            store = store_result(finish, "total", constants, place, lanes)
            body = [f"canc_sums total = {start};", *over_window(f"total += canc_widen({point});"), store]
    copies = 2 if kernel.is_scalar and kernel.is_for_speed and points <= 4 else 1
    return loop("place", windows.places[1], *over_lanes(windows.channels, lanes, lambda _: body, copies), rolled=True)
