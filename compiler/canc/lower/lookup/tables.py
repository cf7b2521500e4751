"""What a look-up computes, on any target, and the filling of its tables."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from canc.lower.integer.steps import Grid
from canc_targets.axes import Axis

_LEAST_FRACTION_BITS = 7
_MOST_FRACTION_BITS = 14


@dataclass(frozen=True, eq=False)
class Lookup:
    """The bits are laid out in a frame, a byte each and with margins. Each result row combines some table rows."""

    frame: NDArray[np.intp]  # each byte's place in the source, or FIXED for a 0
    test: str  # C for a bit, with {} for an element of the source
    loops: list[Axis]  # over the result rows
    terms: list[int]  # where in the frame each table row's bits begin, from the result row's start
    taps: list[int]  # where those bits are from there, the lowest first
    table: NDArray[Any]  # [terms, patterns, outputs] if each term has its own, else [1, rows, outputs]
    # Where the bits mean different things at different places:
    meanings: NDArray[Any] | None = None  # [result rows, terms]
    rows: NDArray[Any] | None = None  # [meanings, patterns]
    takes_largest: bool = False  # in place of the sum
    clip: tuple[float, float] | None = None  # of the result, after the shift
    shift: int | None = None  # right, of a sum that gives levels. None gives floats.

    @property
    def flash_bytes(self) -> int:
        return sum(array.nbytes for array in (self.table, self.meanings, self.rows) if array is not None)


def patterns(width: int) -> NDArray[np.bool_]:
    """[2 ** width, width]: the bits of each number, the lowest first."""
    return (np.arange(1 << width)[:, None] >> np.arange(width)) & 1 == 1


def sums(values: NDArray[Any], weights: NDArray[Any]) -> NDArray[np.float64]:
    """[..., rows, taps] by [..., taps, outputs], in one order on any machine."""
    total = np.zeros(())
    for tap in range(values.shape[-1]):
        total = total + values[..., tap, None].astype(np.float64) * weights[..., None, tap, :]
    return total


def as_floats(lookup: Lookup) -> Lookup | None:
    """None if a sum could overflow. There is no -0, whose order processors disagree on."""
    is_finite = np.abs(lookup.table).max() * len(lookup.terms) < np.finfo(np.float32).max
    return replace(lookup, table=lookup.table.astype(np.float32) + 0) if is_finite else None


def as_levels(lookup: Lookup, grid: Grid) -> Lookup | None:
    """Terms are fixed-point numbers of steps. None if their sum does not fit 32 bits."""
    count = len(lookup.terms)
    grid = grid.clipped(*lookup.clip) if lookup.clip else grid
    if count == 1 or lookup.takes_largest:
        return replace(lookup, table=grid.levels(lookup.table).astype(np.int16), shift=0, clip=None)
    steps = lookup.table / grid.scale + (grid.zero + 0.5) / count  # the half makes the shift round
    if not math.isfinite(largest := float(np.abs(steps).max()) + 1):
        return None
    for kind, limit in ((np.int16, min(2**15, 2**31 // count)), (np.int32, 2**31 // count)):
        shift = min(_MOST_FRACTION_BITS, math.floor(math.log2(limit / largest)))
        if shift >= _LEAST_FRACTION_BITS:
            table = np.rint(steps * 2**shift).astype(kind)
            return replace(lookup, table=table, shift=shift, clip=(grid.low, grid.high))
    return None
