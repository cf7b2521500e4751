"""Times of day that have no date, in a log that may run past midnight."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from canc_runtime.frames import SECOND, Frames

_DAY_US = 24 * 3600 * SECOND


class Days:
    """Takes one log's chunks in order. A step back of over half a day starts the next day."""

    def __init__(self) -> None:
        self._passed = self._last_us = 0

    def added_to(self, frames: Frames) -> Frames:
        if not len(frames):
            return frames
        days = self._passed + np.cumsum(np.diff(frames.time_us, prepend=self._last_us) < -_DAY_US // 2)
        self._passed, self._last_us = int(days[-1]), int(frames.time_us[-1])
        return replace(frames, time_us=frames.time_us + days * _DAY_US) if self._passed else frames
