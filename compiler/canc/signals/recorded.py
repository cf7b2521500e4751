"""What the training captures hold of one signal."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from canc.payload.database import Signal
from canc.payload.pages import Place, on_page
from canc.traffic.capture import Capture
from canc_runtime.frames import ERROR


class Drive:
    """A capture on the sampler's clock, which counts a silence of all the buses as one period at most."""

    def __init__(self, capture: Capture, period: int) -> None:
        self.capture, self.period = capture, period
        frames = capture.frames
        self.rows_by_stream = frames.rows_by_stream()
        self.trusted = capture.counted & ~frames.is_attack
        times = np.maximum.accumulate(np.where(frames.flags & ERROR, frames.time_us.min(), frames.time_us))
        self.times = np.cumsum(np.diff(times, prepend=times[0]).clip(max=period))

    def rows(self, place: Place) -> NDArray[np.intp]:
        """The frames that carry the signal, attacks included."""
        frames, rows = self.capture.frames, self.rows_by_stream.get(place.stream, np.empty(0, np.intp))
        rows = rows[frames.length[rows] >= place.bytes_needed]
        return rows[on_page(place.page, frames.data[rows])] if len(rows) else rows

    def gaps(self, place: Place) -> NDArray[np.int64]:
        """Between the signal's frames, except where an attack had a hand in them."""
        rows = self.rows(place)
        times = self.capture.frames.time_us[rows]
        sound = self.trusted[rows[:-1]] & self.trusted[rows[1:]]
        for attack in self.capture.suppressions:
            if attack.stream == place.stream:
                sound &= (times[1:] < attack.start_us) | (times[:-1] > attack.end_us)
        return np.diff(self.times[rows])[sound]

    def longest_absence(self, place: Place) -> int:
        """Before the signal's first frame, or after its last."""
        times = self.times[self.rows(place)]
        return int(max(times[0], self.times[-1] - times[-1]) if len(times) else self.times[-1])


@dataclass(frozen=True, eq=False)
class Recorded:
    name: str
    place: Place
    drives: list[Drive]

    @cached_property
    def _series(self) -> list[tuple[NDArray[np.int64], NDArray[np.float64]]]:
        """The times and raw values of its normal frames, in each drive."""
        signal, series = Signal(self.name, self.place.field), []
        for drive in self.drives:
            rows = drive.rows(self.place)
            rows = rows[drive.trusted[rows]]
            series.append((drive.times[rows], signal.raw(drive.capture.frames.data[rows])))
        return series

    @property
    def values(self) -> NDArray[np.float64]:
        return np.concatenate([values for _, values in self._series])

    def sampled(self) -> list[NDArray[np.float64]]:
        """Its latest value once a period, in each drive."""
        sampled = []
        for drive, (times, values) in zip(self.drives, self._series, strict=True):
            moments = np.arange(drive.period, drive.times[-1], drive.period)
            latest = (np.searchsorted(times, moments) - 1).clip(0)
            sampled.append(values[latest] if len(values) else np.full(len(moments), self.values[0]))
        return sampled
