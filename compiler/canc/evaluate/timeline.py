"""When a capture is under attack and when it is quiet."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from canc.evaluate.alerts import Alerts
from canc.traffic.capture import Capture
from canc_runtime.frames import SECOND
from canc_runtime.replay import Result

LONGEST_SILENCE_US = 60 * SECOND  # a replay polls this far into one, so no alarm can come later


@dataclass(frozen=True, eq=False)
class AttackEvent:
    """A run of attack frames of one class with gaps under a second, or a stretch in which frames were removed."""

    name: str
    start_us: int
    end_us: int
    streams: NDArray[np.uint64]

    @property
    def seconds(self) -> int:
        """Counted from its start. A last part of a second counts as one."""
        return (self.end_us - self.start_us) // SECOND + 1

    def seconds_with(self, alerts: Alerts) -> int:
        times = alerts.between(self.start_us, self.start_us + self.seconds * SECOND - 1).time_us
        return len(np.unique((times - self.start_us) // SECOND))


def unrecorded(time_us: NDArray[np.int64]) -> list[tuple[int, int]]:
    """What is past the limit of each silence in sorted times: the logger was off, or its clock was set forward."""
    rows = np.flatnonzero(np.diff(time_us) > LONGEST_SILENCE_US)
    return list(zip((time_us[rows] + LONGEST_SILENCE_US).tolist(), time_us[rows + 1].tolist(), strict=True))


class Timeline:
    """Quiet time is recorded, and more than a second from every attack."""

    def __init__(self, capture: Capture) -> None:
        frames = capture.frames
        self._sorted_times = np.sort(frames.time_us, kind="stable")
        self._start_us, end_us = int(frames.time_us.min()), int(frames.time_us.max())
        self.events = [
            AttackEvent(attack.kind, attack.start_us, attack.end_us, np.array([attack.stream], np.uint64))
            for attack in capture.suppressions
        ]
        for label, name in enumerate(frames.classes[1:], 1):
            own = frames[frames.label == label].sorted_by_time()
            breaks = np.flatnonzero(np.diff(own.time_us) >= SECOND) + 1
            runs = zip(np.split(own.time_us, breaks), np.split(own.stream, breaks), strict=True)
            self.events += [AttackEvent(name, int(at[0]), int(at[-1]), np.unique(on)) for at, on in runs if len(at)]
        self.events.sort(key=lambda event: event.start_us)

        edges: list[int] = []  # alternately the start and the end of a stretch that is not quiet
        for event in self.events:
            start, end = event.start_us - SECOND, event.end_us + SECOND + 1
            if edges and start <= edges[-1]:
                edges[-1] = max(edges[-1], end)
            else:
                edges += [start, end]
        self._edges = np.array(edges, np.int64)
        pauses = unrecorded(self._sorted_times)
        self.seconds = (end_us - self._start_us - sum(end - start for start, end in pauses)) // SECOND + 1
        self.quiet_us = self._far_from_attacks_us(self._start_us, end_us)
        self.quiet_us -= sum(self._far_from_attacks_us(*pause) for pause in pauses)
        if capture.share:
            self.quiet_us = round(self.quiet_us * capture.share.width)

    def _far_from_attacks_us(self, start_us: int, end_us: int) -> int:
        clipped = np.clip(self._edges, start_us, end_us)
        return end_us - start_us - int((clipped[1::2] - clipped[::2]).sum())

    def is_quiet(self, time_us: NDArray[np.int64], since_us: NDArray[np.int64] | None = None) -> NDArray[np.bool_]:
        """At these times, or all the while from `since_us` to them."""
        stretch = np.searchsorted(self._edges, time_us, side="right")
        unbroken = since_us is None or stretch == np.searchsorted(self._edges, since_us, side="right")
        return (stretch % 2 == 0) & unbroken

    def during(self, event: AttackEvent, alerts: Alerts) -> Alerts:
        """The alerts from the event's start to a second after its end, but for those of a detector already on."""
        first_us, last_us = event.start_us - 2 * SECOND, event.start_us - SECOND - 1
        before = alerts.between(first_us, last_us)
        before = before[self.is_quiet(before.time_us, before.since_us)]
        frames_before = int(np.diff(np.searchsorted(self._sorted_times, [first_us, last_us + 1]))[0])
        found = alerts.between(event.start_us, event.end_us + SECOND + alerts.longest_us)
        found = found[found.since_us <= event.end_us + np.where(found.since_us < found.time_us, 0, SECOND)]
        stuck_on = 2 * len(before.time_us) > frames_before > 0
        return found[:0] if stuck_on else found.not_on(before.stream)

    def due_to(self, event: AttackEvent, alerts: Alerts) -> Alerts:
        return self.during(event, alerts).on(event.streams)

    def seconds_in_alarm(self, alerts: Alerts) -> int:
        return len(np.unique((alerts.time_us - self._start_us) // SECOND))

    def false_alarms(self, result: Result) -> int:
        """The number of quiet seconds in which an alarm was raised or a frame was alerted on."""
        return self.quiet_seconds_in_alarm(Alerts.of(result))

    def quiet_seconds_in_alarm(self, alerts: Alerts) -> int:
        return self.seconds_in_alarm(alerts[self.is_quiet(alerts.time_us, alerts.since_us)])

    def quiet_peaks(
        self, scores: NDArray[np.float32], time_us: NDArray[np.int64], since_us: NDArray[np.int64] | None = None
    ) -> NDArray[np.float32]:
        """The highest score in each quiet second."""
        quiet = self.is_quiet(time_us, since_us)
        seconds, second = np.unique((time_us[quiet] - self._start_us) // SECOND, return_inverse=True)
        peaks = np.zeros(len(seconds), np.float32)
        np.fmax.at(peaks, second, scores[quiet])
        return peaks
