"""The values that an integer stands for, and the ranges that they should cover."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

LEAST_STEP = 1e-36  # a normal float, with a finite reciprocal


@dataclass(frozen=True)
class Grid:
    step: np.float32
    zero: np.signedinteger[Any]

    @staticmethod
    def over(low: float, high: float, bits: int) -> Grid:
        """Zero is always on it, for padding and for a ReLU."""
        low, high = min(float(low), 0.0), max(float(high), 0.0)
        step = np.float32(max((high - low) / (2**bits - 1), LEAST_STEP) if low < high else 1)
        zero = min(round(-low / float(step)), 2**bits - 1) - 2 ** (bits - 1)
        return Grid(step, np.dtype(f"int{bits}").type(zero))

    def rounded(self, values: NDArray[Any]) -> NDArray[Any]:
        limits, zero = np.iinfo(self.zero.dtype), int(self.zero)
        return np.clip(np.rint(values / self.step), limits.min - zero, limits.max - zero) * self.step


def bounds(
    ordered: NDArray[Any], tail: float, bits: int, keeps_sign: bool
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """A range for each sorted row, without this share of outliers at either end.

    New data goes a little further than the samples did, so each end moves out by as much as its last values are
    spread. A hard limit, such as a byte's 255 or a ReLU's 0, is met often and stays.
    """
    count = ordered.shape[-1]
    outer = int(tail * count)
    inner = min(max(2 * outer, count // 2000, 2), count - 1)
    low, high = (2 * ordered[..., a].astype(float) - ordered[..., b] for a, b in ((outer, inner), (~outer, ~inner)))
    if bits > 8:  # there are bits to spare
        low, high = low - (high - low) / 2, high + (high - low) / 2
    return np.where(keeps_sign & (ordered[..., 0] >= 0), np.maximum(low, 0), low), high
