"""When a detector alerted, and on which ID."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from canc_runtime.events import Event
from canc_runtime.frames import Frames, join_stream, spells_extended
from canc_runtime.replay import Result

_NO_STREAM, _WINDOW = 2**64 - 1, 2**64 - 2


@dataclass(frozen=True, eq=False)
class Alerts:
    """Alerted frames, alerted windows and alarms, in time order. A missing frame has an alarm and no frame."""

    time_us: NDArray[np.int64]
    stream: NDArray[np.uint64]
    since_us: NDArray[np.int64]  # the start of what each is about, which for a window is earlier than its verdict

    @classmethod
    def of(cls, result: Result) -> Alerts:
        # A window is one alert, when it is judged. Its frames would date the verdict too early.
        windows = result.windows[result.windows["label"] != 0]
        frames = result.frames[result.alerted & ~np.isin(result.stage, result.windows["stage"])]
        alarms = [alarm for alarm in result.alarms if alarm.rule != "window"]
        at_once = np.concatenate([frames.time_us, np.array([alarm.time_us for alarm in alarms], np.int64)])
        streams = np.array([*(_stream(alarm, frames) for alarm in alarms), *[_WINDOW] * len(windows)], np.uint64)
        alerts = cls(
            np.concatenate([at_once, windows["time_us"]]),
            np.concatenate([frames.stream, streams]),
            np.concatenate([at_once, result.frames.time_us[windows["first"]]]),
        )
        return alerts[np.argsort(alerts.time_us, kind="stable")]

    def __getitem__(self, rows: slice | NDArray[Any]) -> Alerts:
        return Alerts(self.time_us[rows], self.stream[rows], self.since_us[rows])

    @cached_property
    def longest_us(self) -> int:
        return int((self.time_us - self.since_us).max(initial=0))

    def between(self, start_us: int, end_us: int) -> Alerts:
        """Both ends are included."""
        return self[slice(*np.searchsorted(self.time_us, [start_us, end_us + 1]).tolist())]

    def on(self, streams: NDArray[np.uint64]) -> Alerts:
        """A window names no ID, so it is about any."""
        return self[np.isin(self.stream, streams) | (self.stream == _WINDOW)]

    def not_on(self, streams: NDArray[np.uint64]) -> Alerts:
        return self[~np.isin(self.stream, streams)]


def _stream(alarm: Event, frames: Frames) -> int:
    if alarm.id is None:
        return _NO_STREAM
    return join_stream(frames.buses.index(alarm.bus), spells_extended(alarm.id), int(alarm.id, 16))
