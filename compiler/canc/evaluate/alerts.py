"""When a detector alerted, and on which ID."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from canc_runtime.events import Event
from canc_runtime.frames import Frames, join_stream, spells_extended
from canc_runtime.replay import Result

_NO_STREAM = 2**64 - 1


@dataclass(frozen=True, eq=False)
class Alerts:
    """Alerted frames and alarms together, in time order. A missing frame has an alarm and no frame to alert on."""

    time_us: NDArray[np.int64]
    stream: NDArray[np.uint64]

    @classmethod
    def of(cls, result: Result) -> Alerts:
        frames, alarms = result.frames[result.alerted], result.alarms
        times = np.concatenate([frames.time_us, np.array([alarm.time_us for alarm in alarms], np.int64)])
        streams = np.concatenate([frames.stream, np.array([_stream(alarm, frames) for alarm in alarms], np.uint64)])
        order = np.argsort(times, kind="stable")
        return cls(times[order], streams[order])

    def __getitem__(self, rows: slice | NDArray[np.bool_]) -> Alerts:
        return Alerts(self.time_us[rows], self.stream[rows])

    def between(self, start_us: int, end_us: int) -> Alerts:
        """Both ends are included."""
        return self[slice(*np.searchsorted(self.time_us, [start_us, end_us + 1]).tolist())]

    def on(self, streams: NDArray[np.uint64]) -> Alerts:
        return self[np.isin(self.stream, streams)]

    def not_on(self, streams: NDArray[np.uint64]) -> Alerts:
        return self[~np.isin(self.stream, streams)]


def _stream(alarm: Event, frames: Frames) -> int:
    if alarm.id is None:
        return _NO_STREAM
    return join_stream(frames.buses.index(alarm.bus), spells_extended(alarm.id), int(alarm.id, 16))
