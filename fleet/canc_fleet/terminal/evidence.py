"""Turning events into reports. This is the only place where frames are chosen to leave the vehicle."""

from __future__ import annotations

import time
import uuid
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from canc_fleet.messages import MAX_LABEL, MAX_SENTENCE, Report, ReportedEvent, ReportedFrame
from canc_runtime.events import Event
from canc_runtime.frames import EXTENDED, SECOND, Frames, spells_extended
from canc_runtime.packs import Rank
from canc_runtime.replay import ANOMALY, Result
from canc_runtime.rules import RULE_NAMES, WAIVABLE

_ALARM_REACH = 2 * SECOND  # an episode gives an alarm a second
_SUMMARY_REACH = 4 * SECOND  # and its tail is summed up within three
_ON_ANY_ID = ("unknown_id",)


def is_reported(event: Event) -> bool:
    return event.is_alarm or event.rule in ("shadow", "held_back")


def new_report(
    event: ReportedEvent, frames: Sequence[ReportedFrame] = (), loaded: Rank | None = None, run: str | None = None
) -> Report:
    now = max(int(time.time()), 0)
    return Report(id=uuid.uuid4().hex, event=event, frames=list(frames), run=run, raised_at=now, loaded=loaded)


@dataclass(frozen=True)
class _Alerts:
    frames: Frames  # labelled with their verdicts
    stage: NDArray[np.uint8]

    @classmethod
    def of(cls, result: Result) -> _Alerts:
        judged = replace(result.frames, label=result.label, classes=result.classes)
        return cls(judged, result.stage)[np.flatnonzero(result.alerted)]

    @classmethod
    def in_order(cls, parts: Sequence[_Alerts]) -> _Alerts:
        joined = cls(Frames.concatenate([p.frames for p in parts]), np.concatenate([p.stage for p in parts]))
        return joined[np.argsort(joined.frames.time_us, kind="stable")]

    def __getitem__(self, rows: NDArray[np.intp] | NDArray[np.bool_]) -> _Alerts:
        return _Alerts(self.frames[rows], self.stage[rows])


class Evidence:
    """Gives each event the latest of the alerted frames that it stands for, and no frame to two events."""

    def __init__(self, stages: Sequence[str], most_frames: int) -> None:
        self._stages, self._most = list(stages), most_frames
        self._run = uuid.uuid4().hex
        self._kept: list[_Alerts] = []
        self._given: dict[tuple[int, str, int, str], None] = {}  # in the order of giving

    def reports(
        self, events: Sequence[Event], settled: Sequence[Result], unsettled: Sequence[Result], loaded: Rank | None
    ) -> list[Report]:
        """Pass every settled result once, in order. The unsettled ones are needed only along with events."""
        parts = self._kept + [_Alerts.of(result) for result in settled]
        if ends := [result.frames.time_us[-1] for result in settled if len(result.frames)]:
            alerts = _Alerts.in_order(parts)
            self._kept = [alerts[np.abs(alerts.frames.time_us - ends[-1]) <= _SUMMARY_REACH]]
        if not events:
            return []
        parts += [_Alerts.of(result) for result in unsettled]
        alerts = _Alerts.in_order(parts or [_Alerts(Frames.of([], 0, [0]), np.zeros(0, np.uint8))])
        return [new_report(_reported(event), self._frames(event, alerts), loaded, self._run) for event in events]

    def _frames(self, event: Event, alerts: _Alerts) -> list[ReportedFrame]:
        frames, chosen = alerts.frames, []
        for row in self._rows(event, alerts)[::-1][: self._most][::-1].tolist():
            key = (
                int(frames.time_us[row]),
                frames.buses[frames.bus[row]],
                int(frames.id[row]),
                frames.payload(row).hex(),
            )
            if key not in self._given:
                self._given[key] = None
                flags, length = int(frames.flags[row]), int(frames.length[row])
                chosen.append(
                    ReportedFrame(time_us=key[0], bus=_fit(key[1]), id=key[2], flags=flags, length=length, data=key[3])
                )
        while self._given and abs((oldest := next(iter(self._given)))[0] - event.time_us) > 2 * _SUMMARY_REACH:
            del self._given[oldest]
        return chosen

    def _rows(self, event: Event, alerts: _Alerts) -> NDArray[np.intp]:
        frames, verdict = alerts.frames, event.verdict or ANOMALY
        if event.is_alarm:
            span = event.time_us - _ALARM_REACH, event.time_us + 1
        elif event.rule == "held_back" and (event.verdict or RULE_NAMES[int(event.limit)] in WAIVABLE):
            span = event.time_us - _SUMMARY_REACH, event.time_us - SECOND  # later ones may yet get an alarm
        else:
            span = 0, 0
        rows = np.arange(*np.searchsorted(frames.time_us, span))
        rows = rows[np.array([name == verdict for name in frames.classes])[frames.label[rows]]]
        if event.is_alarm and event.stage:
            rows = rows[alerts.stage[rows] == self._stages.index(event.stage)]
        if event.is_alarm and event.rule != "window":
            rows = rows[np.array([name == event.bus for name in frames.buses])[frames.bus[rows]]]
        if event.id and event.rule not in _ON_ANY_ID:
            rows = rows[frames.id[rows] == int(event.id, 16)]
            rows = rows[(frames.flags[rows] & EXTENDED != 0) == spells_extended(event.id)]
        return rows


def _reported(event: Event) -> ReportedEvent:
    texts = {name: _fit(value) for name, value in vars(event).items() if isinstance(value, str)}
    return ReportedEvent.model_validate(vars(event) | texts | {"message": _fit(event.message, MAX_SENTENCE)})


def _fit(text: str, most: int = MAX_LABEL) -> str:
    """Names come from logs and DBC files, which may hold anything."""
    return text.encode(errors="replace").decode().replace("\0", "?")[:most]
