"""When a capture is under attack and when it is quiet."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from canc.train.capture import Capture
from canc_runtime.frames import SECOND
from canc_runtime.replay import Result


@dataclass(frozen=True)
class AttackEvent:
    """A run of attack frames of one class with gaps under a second, or a stretch in which frames were removed."""

    name: str
    start_us: int
    end_us: int


class Timeline:
    """Quiet time is more than a second from every attack."""

    def __init__(self, capture: Capture) -> None:
        frames = capture.frames
        self._times = frames.time_us
        self._start_us, end_us = int(frames.time_us.min()), int(frames.time_us.max())
        self.events = [AttackEvent(attack.kind, attack.start_us, attack.end_us) for attack in capture.suppressions]
        for label, name in enumerate(frames.classes[1:], 1):
            times = np.sort(frames.time_us[frames.label == label])
            runs = np.split(times, np.flatnonzero(np.diff(times) >= SECOND) + 1) if len(times) else []
            self.events += [AttackEvent(name, int(run[0]), int(run[-1])) for run in runs]
        self.events.sort(key=lambda event: event.start_us)

        edges: list[int] = []  # alternately the start and the end of a stretch that is not quiet
        for event in self.events:
            start, end = event.start_us - SECOND, event.end_us + SECOND + 1
            if edges and start <= edges[-1]:
                edges[-1] = max(edges[-1], end)
            else:
                edges += [start, end]
        self._edges = np.array(edges, np.int64)
        clipped = np.clip(self._edges, self._start_us, end_us)
        self.quiet_us = end_us - self._start_us - int((clipped[1::2] - clipped[::2]).sum())

    def is_quiet(self, time_us: NDArray[np.int64]) -> NDArray[np.bool_]:
        return np.searchsorted(self._edges, time_us, side="right") % 2 == 0

    def false_alarms(self, result: Result) -> int:
        """The number of quiet seconds in which an alarm was raised or a frame was alerted on."""
        times = alert_times(result)
        return len(np.unique((times[self.is_quiet(times)] - self._start_us) // SECOND))

    def quiet_peaks(self, scores: NDArray[np.float32]) -> NDArray[np.float32]:
        """The highest score in each quiet second."""
        quiet = self.is_quiet(self._times)
        seconds, second = np.unique((self._times[quiet] - self._start_us) // SECOND, return_inverse=True)
        peaks = np.zeros(len(seconds), np.float32)
        np.fmax.at(peaks, second, scores[quiet])
        return peaks


def alert_times(result: Result) -> NDArray[np.int64]:
    alarms = np.array([alarm.time_us for alarm in result.alarms], np.int64)
    return np.sort(np.concatenate([result.frames.time_us[result.alerted], alarms]))
