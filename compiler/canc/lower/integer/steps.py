"""What integer kernels compute, on any target. A level is a quantised value, held in 16 signed bits."""

from __future__ import annotations

import dataclasses
import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from canc_targets.axes import Axis, offsets_of

_TOLERANCE = 1 / 128  # of a step, that a fixed-point multiplier or a rounded bias may move a result by


@dataclass(frozen=True)
class Grid:
    """Levels from `low` to `high`, which stand for (level - zero) * scale."""

    scale: float
    zero: int
    low: int
    high: int

    @property
    def is_bytes(self) -> bool:
        return self.low >= -128 and self.high <= 127

    def levels(self, values: ArrayLike) -> NDArray[np.int64]:
        with np.errstate(all="ignore"):
            steps = np.nan_to_num(np.rint(np.asarray(values, np.float32) / np.float32(self.scale)))
        return np.clip(steps + self.zero, self.low, self.high).astype(np.int64)

    def values(self, levels: ArrayLike) -> NDArray[np.float32]:
        return np.asarray(np.subtract(levels, self.zero), np.float32) * np.float32(self.scale)

    def clipped(self, least: float, most: float) -> Grid:
        low, high = self.levels([min(least, most), most]).tolist()
        return dataclasses.replace(self, low=low, high=high)

    def with_zero(self) -> Grid:
        """Margins hold the zero point, which a clip or a table may have left out."""
        return dataclasses.replace(self, low=min(self.low, self.zero), high=max(self.high, self.zero))

    def holds(self, other: Grid) -> bool:
        same_steps = (self.scale, self.zero) == (other.scale, other.zero)
        return same_steps and self.low <= other.low and other.high <= self.high


@dataclass(frozen=True)
class Windows:
    """Windows that slide over [images, height, width, channels], padding included. Pairs are (down, across)."""

    shape: tuple[int, ...]
    size: tuple[int, int]
    strides: tuple[int, int]
    dilations: tuple[int, int]
    places: tuple[int, int]

    @property
    def channels(self) -> int:
        return self.shape[3]

    @property
    def pitch(self) -> int:
        return self.shape[2] * self.channels

    @property
    def steps(self) -> tuple[int, int]:
        """The levels from one window to the next."""
        return self.strides[0] * self.pitch, self.strides[1] * self.channels

    @property
    def taps(self) -> list[Axis]:
        """The loops over a window's points."""
        return [
            Axis(self.size[0], self.dilations[0] * self.pitch),
            Axis(self.size[1], self.dilations[1] * self.channels),
        ]


@dataclass(frozen=True, eq=False)
class Finish:
    """How a sum, which begins at its channel's start, becomes a result."""

    starts: NDArray[np.int64]
    factors: NDArray[Any]  # int32 fractions of 2^32, or float32
    addends: NDArray[np.float32] | None  # only beside float factors
    grid: Grid | None  # None keeps floats
    shift: int = 0  # left, before a fixed-point factor
    is_wide: bool = False  # its sums need more than 32 bits
    curve: str | float | None = None  # "tanh", "sigmoid" or a leaky slope, between float factors and the grid
    dequantizes: bool = False  # it stores what the levels stand for

    @property
    def gives_floats(self) -> bool:
        return self.grid is None or self.dequantizes

    def repeated(self, count: int) -> Finish:
        addends = None if self.addends is None else np.tile(self.addends, count)
        starts, factors = np.tile(self.starts, count), np.tile(self.factors, count)
        return dataclasses.replace(self, starts=starts, factors=factors, addends=addends)

    def constants(self) -> list[NDArray[np.int32]]:
        return [array.view(np.int32) for array in (self.factors, self.addends) if array is not None]


def extremes(weights: NDArray[Any], grid: Grid) -> NDArray[np.int64]:
    """The least and the greatest sum of products that each column can have."""
    rising, falling = weights.clip(0).sum(0, np.int64), weights.clip(None, 0).sum(0, np.int64)
    return np.array([rising * grid.low + falling * grid.high, rising * grid.high + falling * grid.low])


def plan_finish(
    weights: NDArray[Any], scales: NDArray[Any], bias: NDArray[Any], source: Grid, grid: Grid | None
) -> Finish | None:
    """For weights [depth, outputs]. None if the sums cannot be held, or the factors are not finite."""
    units = scales.astype(np.float64) * source.scale
    starts = -source.zero * weights.sum(0, np.int64)
    sums, step = extremes(weights, source) + starts, grid.scale if grid else 1.0
    factors = units / step
    with np.errstate(all="ignore"):
        whole_bias = np.rint(bias / units)
        largest = np.abs(sums + whole_bias).max(0)
        floats = np.array([factors, bias / step], np.float32)
    if not np.isfinite(floats).all() or np.abs(sums).max() >= 2**46:
        return None
    shift = max(0, math.frexp(factors.max() * (1 + 2**-20))[1] + 1)
    if grid and largest.max() * 2.0**shift < 2**31:
        unsaturated = np.minimum(largest, max(grid.high - grid.zero, grid.zero - grid.low, 1) / factors)
        error = unsaturated * 2.0 ** (shift - 33) + np.abs(whole_bias - bias / units) * factors
        if error.max() < _TOLERANCE and shift < 24:
            multipliers = np.rint(factors * 2.0 ** (32 - shift)).astype(np.int32)
            return Finish(starts + whole_bias.astype(np.int64), multipliers, None, grid, shift)
    is_wide = bool(np.abs(sums).max() >= 2**31)
    return Finish(starts, floats[0], floats[1], grid, is_wide=is_wide)


@dataclass(frozen=True, eq=False)
class Arrange:
    """A copy into [images, height, width, channels] with margins. With a grid, it quantises floats."""

    shape: tuple[int, ...]
    grid: Grid | None = None
    margins: tuple[int, ...] = (0, 0, 0, 0)  # top, left, bottom, right
    fill: int = 0
    strides: tuple[int, ...] | None = None  # of the source, if it is in another order
    line: NDArray[np.float32] | None = None  # a shift to take from each float, and then a factor that gives steps

    @property
    def framed(self) -> tuple[int, ...]:
        (images, height, width, channels), (top, left, bottom, right) = self.shape, self.margins
        return images, top + height + bottom, left + width + right, channels


@dataclass(frozen=True)
class Dequantize:
    grid: Grid


@dataclass(frozen=True, eq=False)
class Table:
    levels: NDArray[np.int8]  # for each level from -128


@dataclass(frozen=True, eq=False)
class Pool:
    windows: Windows
    source: Grid
    finish: Finish | None  # of an average. A maximum keeps its levels.


@dataclass(frozen=True, eq=False)
class Layer:
    windows: Windows
    weights: NDArray[np.int16]  # [depth, outputs]
    is_depthwise: bool
    source: Grid
    finish: Finish
    table: Table | None = None
    pool: Pool | None = None  # takes a few rows at a time, so that the whole result is never held

    @property
    def outputs(self) -> int:
        return int(self.weights.shape[1])

    @property
    def has_byte_weights(self) -> bool:
        return bool(self.weights.min() >= -128 and self.weights.max() <= 127)

    def runs(self) -> tuple[list[Axis], int]:
        """A window as loops round a run of adjacent levels, and that run's length."""
        loops, length = [tap for tap in self.windows.taps if tap.size > 1], self.windows.channels
        while loops and loops[-1].stride == length and not self.is_depthwise:
            length *= loops.pop().size
        return loops, 1 if self.is_depthwise else length

    def run_offsets(self) -> list[int]:
        return offsets_of(self.runs()[0])

    def stepped_weights(self, columns: int, depth: int = 2) -> NDArray[np.int16]:
        """[steps, outputs, depth]. Zeros make each run a multiple of `depth`, and the outputs one of `columns`."""
        length = self.runs()[1]
        runs = self.weights.reshape(-1, length, self.outputs)
        runs = np.pad(runs, [(0, 0), (0, -length % depth), (0, -self.outputs % columns)])
        return runs.reshape(-1, depth, runs.shape[2]).transpose(0, 2, 1)


Step = Arrange | Dequantize | Table | Pool | Layer
