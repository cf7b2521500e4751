"""How well a detector did on labelled captures. A figure with nothing behind it is None."""

from __future__ import annotations

import warnings
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from itertools import compress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from canc.evaluate.alerts import Alerts
from canc.evaluate.classes import Classification, ratio
from canc.evaluate.timeline import Timeline
from canc.traffic.capture import Capture
from canc.traffic.truth import window_classes
from canc_runtime.errors import Note
from canc_runtime.frames import NORMAL, SECOND, Frames
from canc_runtime.replay import Result

HOUR = 3600 * SECOND


@dataclass
class Detection:
    """Counts by true class. An alert of any class counts as a detection."""

    frames: Counter[str] = field(default_factory=Counter)
    alerted: Counter[str] = field(default_factory=Counter)
    events: Counter[str] = field(default_factory=Counter)
    caught: Counter[str] = field(default_factory=Counter)
    delays_us: defaultdict[str, list[int]] = field(default_factory=lambda: defaultdict(list))  # of the caught events
    attack_seconds: Counter[str] = field(default_factory=Counter)
    attack_seconds_in_alarm: Counter[str] = field(default_factory=Counter)
    false_alarms: int = 0
    false_alarm_causes: Counter[str] = field(default_factory=Counter)  # alarms, by rule, bus and ID
    quiet_us: int = 0
    seconds: int = 0
    seconds_in_alarm: int = 0
    classification: Classification = field(default_factory=Classification)  # of frames
    windows: defaultdict[str, Classification] = field(default_factory=lambda: defaultdict(Classification))  # by stage

    def add(self, capture: Capture, result: Result) -> None:
        whole, result = result, counted(capture, result)
        self._add_windows(capture, whole, result.windows)
        frames, timeline, alerts = capture.frames, Timeline(capture), Alerts.of(result)
        for counter, rows in ((self.frames, capture.counted), (self.alerted, result.alerted)):
            counter.update(dict(zip(frames.classes, np.bincount(frames.label[rows]).tolist(), strict=False)))
        self.classification.add(result, capture.counted)
        for event in timeline.events:
            due = timeline.due_to(event, alerts)
            self.events[event.name] += 1
            self.attack_seconds[event.name] += event.seconds
            self.attack_seconds_in_alarm[event.name] += event.seconds_with(due)
            if len(due.time_us):
                self.caught[event.name] += 1
                self.delays_us[event.name].append(int(due.time_us[0]) - event.start_us)
        self.false_alarms += timeline.quiet_seconds_in_alarm(alerts)
        alarms = result.alarms
        false = compress(alarms, timeline.is_quiet(np.array([alarm.time_us for alarm in alarms], np.int64)))
        self.false_alarm_causes.update(" ".join(filter(None, (alarm.rule, alarm.bus, alarm.id))) for alarm in false)
        self.quiet_us += timeline.quiet_us
        self.seconds += timeline.seconds
        self.seconds_in_alarm += timeline.seconds_in_alarm(alerts)

    def merge(self, other: Detection) -> None:
        """As if the other's captures had been added here."""
        for name, theirs in vars(other).items():
            if isinstance(theirs, Counter):
                getattr(self, name).update(theirs)
            elif isinstance(theirs, int):
                setattr(self, name, getattr(self, name) + theirs)
        for name, delays in other.delays_us.items():
            self.delays_us[name] += delays
        self.classification.merge(other.classification)
        for stage, windows in other.windows.items():
            self.windows[stage].merge(windows)

    def _add_windows(self, capture: Capture, result: Result, windows: NDArray[np.void]) -> None:
        if not result.interface:
            return
        stages = result.interface["stages"]
        for stage, entry in result.interface.get("windows", {}).items():
            own = windows[windows["stage"] == stages.index(stage)]
            left_out = result.alerted & np.isin(result.stage, [stages.index(name) for name in entry["after"]])
            truth = window_classes(capture, own["first"], own["stop"], entry["streams"], left_out)
            self.windows[stage].count(*truth, own["label"], result.classes, own["score"])
            _note_unjudged(capture.name, stage, result)

    @property
    def last_windows(self) -> Classification:
        """Those of the cascade's last window model."""
        return next(reversed(self.windows.values()), Classification())

    def share_caught(self, name: str | None = None) -> float | None:
        return ratio(_attacks(self.caught, name), _attacks(self.events, name))

    def share_in_alarm(self, name: str | None = None) -> float | None:
        """The share of the attacks' seconds that hold an alert due to them."""
        return ratio(_attacks(self.attack_seconds_in_alarm, name), _attacks(self.attack_seconds, name))

    def recall(self, name: str | None = None) -> float | None:
        return ratio(_attacks(self.alerted, name), _attacks(self.frames, name))

    @property
    def precision(self) -> float | None:
        return ratio(_attacks(self.alerted), self.alerted.total())

    @property
    def f1(self) -> float | None:
        attacks = _attacks(self.frames)
        return ratio(2 * _attacks(self.alerted), attacks + self.alerted.total()) if attacks else None

    @property
    def false_alarms_per_hour(self) -> float | None:
        return ratio(self.false_alarms * HOUR, self.quiet_us)

    @property
    def false_alarms_per_hour_bound(self) -> float | None:
        """The highest rate that this count leaves likely at 95%, if false alarms come independently (Poisson)."""
        from scipy.special import gammaincinv

        return ratio(float(gammaincinv(self.false_alarms + 1, 0.95)) * HOUR, self.quiet_us)

    def to_json(self) -> dict[str, Any]:
        return {
            "frames": self.frames.total(),
            "precision": self.precision,
            "recall": self.recall(),
            "f1": self.f1,
            "accuracy": self.classification.accuracy,
            "macro_f1": self.classification.macro_f1,
            "windows": {stage: own.to_json() for stage, own in self.windows.items()},
            "events": {name: {"caught": self.caught[name], "of": count} for name, count in sorted(self.events.items())},
            "false_alarms": self.false_alarms,
            "quiet_seconds": self.quiet_us / SECOND,
            "false_alarms_per_hour": self.false_alarms_per_hour,
            "false_alarms_per_hour_bound": self.false_alarms_per_hour_bound,
        }


def _note_unjudged(name: str, stage: str, result: Result) -> None:
    """Such windows are in no count, so the figures would not show them."""
    assert result.interface
    judged = int((result.windows["stage"] == result.interface["stages"].index(stage)).sum())
    skipped = sum(event.observed for event in result.events if (event.rule, event.stage) == ("windows_skipped", stage))
    if skipped:
        message = (
            f"`{stage}` skipped {skipped:,} of the {judged + skipped:,} windows of {name}, and they are not counted: "
            "frames came faster than its ring holds, as they do in a log with a coarse clock"
        )
        warnings.warn(message, Note, stacklevel=2)
    elif not judged:
        warnings.warn(f"{name} gave `{stage}` no whole window, so it judged nothing there", Note, stacklevel=2)


def counted(capture: Capture, result: Result) -> Result:
    """Under a random split, only the verdicts on this side of it. A window goes with its last frame."""
    if not capture.share:
        return result
    windows = result.windows[capture.counted[result.windows["stop"] - 1]]
    return replace(result, label=result.label * capture.counted, events=[], windows=windows)


def measure(run: Callable[[Frames], Result], captures: Iterable[Capture]) -> Detection:
    detection = Detection()
    for capture in captures:
        detection.add(capture, run(capture.frames))
    return detection


def _attacks(counts: Counter[str], name: str | None = None) -> int:
    return counts[name] if name else counts.total() - counts[NORMAL]
