"""Every measure of one detector, summed over logs."""

from __future__ import annotations

import statistics
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from canc.evaluate.classes import ratio
from canc.evaluate.detection import HOUR, Detection
from canc.traffic.capture import Capture
from canc_runtime.events import NO_STAGE
from canc_runtime.frames import SECOND
from canc_runtime.replay import Result


class Scorecard:
    def __init__(self, stages: Sequence[str]) -> None:
        self.detection = Detection()
        self._stages = stages
        self._decided: Counter[tuple[int, bool]] = Counter()  # by stage, and whether the frame was alerted on

    def add(self, capture: Capture, result: Result) -> None:
        self.detection.add(capture, result)
        for alerted in (True, False):
            stages, counts = np.unique(result.stage[result.alerted == alerted], return_counts=True)
            self._decided.update(
                {(stage, alerted): n for stage, n in zip(stages.tolist(), counts.tolist(), strict=True)}
            )

    def merge(self, other: Scorecard) -> None:
        self.detection.merge(other.detection)
        self._decided.update(other._decided)

    def to_json(self) -> dict[str, Any]:
        detection, frames = self.detection, self._decided.total()
        return {
            "events": self._events(None),
            "events_by_class": {name: self._events(name) for name in sorted(detection.events)},
            "false_alarms": {
                "count": detection.false_alarms,
                "hours": detection.quiet_us / HOUR,
                "per_hour": detection.false_alarms_per_hour,
                "per_hour_bound": detection.false_alarms_per_hour_bound,
                "causes": dict(detection.false_alarm_causes.most_common()),
            },
            "time_in_alarm": {
                "seconds": detection.seconds_in_alarm,
                "share": ratio(detection.seconds_in_alarm, detection.seconds),
            },
            **detection.classification.to_json(),
            "windows": {stage: own.to_json() for stage, own in detection.windows.items()},
            "stages": {
                name: {
                    "alerted": ratio(self._decided[stage, True], frames),
                    "passed": ratio(self._decided[stage, False], frames),
                }
                for stage, name in enumerate(self._stages)
            },
            "undecided": ratio(self._decided[NO_STAGE, False], frames),
        }

    def _events(self, name: str | None) -> dict[str, Any]:
        detection = self.detection
        names = [name] if name else list(detection.events)
        delays = [delay / SECOND for each in names for delay in detection.delays_us[each]]
        return {
            "count": sum(detection.events[each] for each in names),
            "caught": len(delays),
            "share_caught": detection.share_caught(name),
            "median_delay": statistics.median(delays) if delays else None,
            "longest_delay": max(delays, default=None),
            "share_in_alarm": detection.share_in_alarm(name),
        }
