"""Each stream's gaps as a histogram, and the period and jitter that follow from it."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from canc.inspection.bins import BINS, LOWER_EDGES, bin_of, quantile_bin

ENOUGH_GAPS = 4

_REGULAR_SHARE = 0.95
_PERIODIC_GAP_SHARE, _PERIODIC_TIME_SHARE, _PERIODIC_JITTER = 0.9, 0.5, 0.55


@dataclass(frozen=True)
class Rhythm:
    period_us: float
    jitter_us: float


class GapTable:
    """Row by row. The system gives these arrays memory only where they are written."""

    def __init__(self, rows: int) -> None:
        self._counts = np.zeros((rows, BINS), np.int64)
        self._sums, self._squares = np.zeros((rows, BINS)), np.zeros((rows, BINS))

    def add(self, rows: NDArray[np.integer], gaps_us: NDArray[np.int64]) -> None:
        cells, gaps = rows.astype(np.intp) * BINS + bin_of(gaps_us), gaps_us.astype(np.float64)
        # One by one and in order, so that rounding does not depend on where chunks end.
        np.add.at(self._counts.ravel(), cells, 1)
        np.add.at(self._sums.ravel(), cells, gaps)
        np.add.at(self._squares.ravel(), cells, gaps * gaps)

    def count(self, row: int) -> int:
        return int(self._counts[row].sum())

    def rhythm(self, row: int, silent_us: int) -> Rhythm | None:
        """None if the stream is not periodic. `silent_us` is the time for which its whole bus was silent."""
        counts, sums = self._counts[row], self._sums[row]
        middle = quantile_bin(counts, 0.5)
        median = sums[middle] / counts[middle]
        # Lost frames must not stretch the period. But where a logger's batches scatter the gaps, all of them count.
        usual = (0.5 * median <= LOWER_EDGES) & (1.4 * median >= LOWER_EDGES)
        if counts[usual].sum() < _REGULAR_SHARE * counts.sum():
            usual = 3 * median >= LOWER_EDGES
        count, total = counts[usual].sum(), sums[usual].sum()
        if count < _PERIODIC_GAP_SHARE * counts.sum() or total <= _PERIODIC_TIME_SHARE * max(sums.sum() - silent_us, 0):
            return None
        period = float(total / count)
        jitter = float(np.sqrt(max(self._squares[row][usual].sum() / count - period**2, 0)))
        return Rhythm(period, jitter) if jitter <= _PERIODIC_JITTER * period else None
