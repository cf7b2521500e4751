"""Fitting injected frames between a capture's own, so that no impossible gap gives them away."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from canc.traffic.arbitration import frame_bits
from canc.traffic.victims import Window
from canc_runtime.frames import Frames

_SLOWEST_BIT_US = 8.0  # 125 kbit/s
_BACK_TO_BACK_QUANTILE = 0.02
_MAX_ASSUMED_LOAD = 0.7  # so that a bus whose frames never touch is not taken for a full one
_OPENINGS_TRIED = 32


class Bus:
    """One bus of a capture, with the bit time and the logger's clock tick that its timestamps imply."""

    def __init__(self, frames: Frames) -> None:
        self._ends, self._bits = frames.time_us, frame_bits(frames)
        gaps = np.diff(self._ends)
        self._tick_us = max(int(np.gcd.reduce(gaps)), 1)
        tightest = np.quantile(gaps / self._bits[1:], _BACK_TO_BACK_QUANTILE) if len(gaps) else 0.0
        self._bit_us = min(tightest, _MAX_ASSUMED_LOAD * frames.duration_us / self._bits.sum(), _SLOWEST_BIT_US)

    def place(self, wanted: Frames, window: Window) -> Frames:
        """Delay each frame until the bus is idle for long enough, and drop those that then miss the window."""
        wanted = wanted.sorted_by_time()
        first, last = np.searchsorted(self._ends, (window.start_us, window.end_us)).tolist()
        nearby = slice(max(first - 1, 0), last + 1)
        ends = self._ends[nearby].tolist()
        starts = (self._ends[nearby] - self._bits[nearby] * self._bit_us).tolist()
        durations = (frame_bits(wanted) * self._bit_us).tolist()

        times, following, free = [], 0, window.start_us
        for ready, duration in zip(wanted.time_us.tolist(), durations, strict=True):
            time = self._next_tick(max(ready, free + duration))
            while following < len(ends) and time > starts[following]:
                time = max(time, self._next_tick(ends[following] + duration))
                following += 1
            times.append(time)
            free = time
        wanted.time_us[:] = times
        return wanted[wanted.time_us < window.end_us]

    def place_after_gaps(self, due: Frames, gaps_us: NDArray[np.int64] | None) -> Frames:
        """Put each frame its own gap behind another, in the first opening from its due time on that has the room.

        If no opening nearby has, the frame takes the widest with a shorter gap. Those left at the end are dropped.
        """
        if not len(due):
            return due
        first, last = np.searchsorted(self._ends, due.time_us[[0, -1]]).tolist()
        nearby = slice(max(first - 1, 0), last + _OPENINGS_TRIED)
        ends = self._ends[nearby]
        opened, closed = ends[:-1].tolist(), (ends - self._bits[nearby] * self._bit_us)[1:].tolist()
        openings = np.maximum(np.searchsorted(ends, due.time_us) - 1, 0).tolist()
        durations = (frame_bits(due) * self._bit_us).tolist()

        times, kept, current = due.time_us.copy(), np.zeros(len(due), np.bool_), 0
        for row, (opening, duration) in enumerate(zip(openings, durations, strict=True)):
            options: list[tuple[int, int, int]] = []
            for index in range(max(opening, current), len(opened)):
                if options and index >= opening + _OPENINGS_TRIED:
                    break
                asked = times[row] if gaps_us is None else opened[index] + gaps_us[row]
                earliest = self._next_tick(opened[index] + duration)
                wanted = max(self._next_tick(int(asked)), earliest)
                # Among equal timestamps the added frame goes last, so it must be ahead of the next one's.
                latest = self._next_tick(min(closed[index], ends[index + 1] - 1) // 1 + 1) - self._tick_us
                if earliest <= latest:
                    options.append((max(wanted - latest, 0), index, min(wanted, latest)))
                    if wanted <= latest:
                        break
            if options:
                _, current, opened[current] = min(options)
                times[row], kept[row] = opened[current], True
        return replace(due, time_us=times)[kept]

    def _next_tick(self, time_us: float) -> int:
        whole = int(-(-time_us // 1))
        return whole + (int(self._ends[0]) - whole) % self._tick_us


def buses_of(frames: Frames) -> dict[int, Bus]:
    return {bus: Bus(frames[frames.bus == bus].sorted_by_time()) for bus in np.unique(frames.bus).tolist()}
