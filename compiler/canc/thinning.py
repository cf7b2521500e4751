"""Summaries over time whose size is bounded. They blur time, and lose no moment and no extreme."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray


@dataclass(frozen=True, eq=False)
class Spans:
    """Stretches of time, in order."""

    start_us: NDArray[np.int64]
    end_us: NDArray[np.int64]
    count: NDArray[np.int64]  # of the things that each stands for
    joined_us: int  # things less far apart than this share a stretch

    @classmethod
    def of(cls, start_us: ArrayLike, end_us: ArrayLike, most: int, joined_us: int = 0, count: ArrayLike = 1) -> Spans:
        """Closes the shortest gaps until at most `most` stretches are left."""
        starts = np.asarray(start_us, np.int64)
        order = np.argsort(starts, kind="stable")
        starts, ends = starts[order], np.maximum.accumulate(np.asarray(end_us, np.int64)[order])
        counts = np.broadcast_to(np.asarray(count, np.int64), starts.shape)[order]
        if not len(starts):
            return cls(starts, ends, counts, joined_us)
        gaps = starts[1:] - ends[:-1]
        apart = np.flatnonzero(gaps >= joined_us)
        if len(apart) >= most:
            # Among equal gaps, those that stay open are spread over the log.
            ranked = apart[np.lexsort((apart % -(-len(apart) // most), -gaps[apart]))]
            apart, joined_us = np.sort(ranked[: most - 1]), int(gaps[ranked[most - 1]]) + 1
        firsts = np.concatenate([[0], apart + 1])
        return cls(starts[firsts], ends[np.append(apart, -1)], np.add.reduceat(counts, firsts), joined_us)

    def __len__(self) -> int:
        return len(self.start_us)

    def with_moments(self, time_us: NDArray[np.int64], most: int) -> Spans:
        starts, ends = np.append(self.start_us, time_us), np.append(self.end_us, time_us)
        return Spans.of(starts, ends, most, self.joined_us, np.append(self.count, np.ones_like(time_us)))


class Envelope:
    """The lowest and highest value of each column in each bin of time. Bins double in width as time goes on."""

    def __init__(self, columns: int, bins: int, width_us: int) -> None:
        self.low, self.high = np.full((2, bins, columns), np.nan)
        self.width_us = width_us
        self.used = 0

    def add(self, time_us: NDArray[np.int64], values: NDArray[np.float64]) -> None:
        """Times count from zero. NaN stands for no value."""
        while time_us.max() >= self.width_us * len(self.low):
            self._widen()
        bins = time_us.clip(min=0) // self.width_us
        firsts = np.flatnonzero(np.diff(bins, prepend=-1))
        for extreme, kept in ((np.fmin, self.low), (np.fmax, self.high)):
            extreme.at(kept, bins[firsts], extreme.reduceat(values, firsts))
        self.used = max(self.used, int(bins.max()) + 1)

    def _widen(self) -> None:
        half = len(self.low) // 2
        for extreme, kept in ((np.fmin, self.low), (np.fmax, self.high)):
            kept[:half] = extreme(kept[0::2], kept[1::2])
            kept[half:] = np.nan
        self.width_us *= 2
        self.used = -(-self.used // 2)
