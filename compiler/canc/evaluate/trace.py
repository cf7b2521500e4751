"""What the evaluation page needs of one log beyond its figures. It is made where the log is, and is small."""

from __future__ import annotations

import re
from collections import Counter
from dataclasses import dataclass, replace

import numpy as np

from canc.evaluate.alerts import Alerts
from canc.evaluate.timeline import AttackEvent, Timeline
from canc.thinning import Spans
from canc.traffic.capture import Capture
from canc_runtime.events import NO_STAGE
from canc_runtime.frames import SECOND
from canc_runtime.manifest import Manifest
from canc_runtime.replay import Result

THRESHOLDS = (0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.98, 0.99, 0.999, 0.9999)
ALERTS_JOINED_US = SECOND // 10
MOST_EVENTS_LISTED = 200

_BARS_A_LANE, _FEWEST_BARS_A_LOG = 2000, 4
_MOST_NAMES = 3
_SCORE_LINE = re.compile(r"(.+): (alert|pass) if score \S+ (\S+)")


@dataclass(frozen=True, eq=False)
class Lane:
    spans: Spans
    names: list[str]  # for each span, the commonest attack classes or causes of alarms


@dataclass(frozen=True)
class Outcome:
    name: str
    start_us: int
    end_us: int
    delay_us: int | None  # None if the event was missed
    baseline_delay_us: int | None


@dataclass(frozen=True, eq=False)
class LogTrace:
    sha256: str | None
    start_us: int
    end_us: int
    lanes: dict[str, Lane]
    outcomes: list[Outcome]  # of the first events, with the missed ones in front
    sweeps: dict[str, list[tuple[int, int]]]  # by stage, for each of THRESHOLDS: events caught, and false alarms


def trace_log(
    capture: Capture, result: Result, baseline: Result, manifest: Manifest, *, logs: int, sha256: str | None
) -> LogTrace:
    """`logs` is how many share the page."""
    timeline, most = Timeline(capture), max(_FEWEST_BARS_A_LOG, _BARS_A_LANE // logs)
    alerts, baseline_alerts = Alerts.of(result), Alerts.of(baseline)
    outcomes = [
        Outcome(
            event.name,
            event.start_us,
            event.end_us,
            *(_delay(timeline, event, own) for own in (alerts, baseline_alerts)),
        )
        for event in timeline.events
    ]
    caught, missed = ([own for own in outcomes if (own.delay_us is None) == miss] for miss in (False, True))
    lanes = {"caught": _event_lane(caught, most), "missed": _event_lane(missed, most)}
    lanes["alerts"], lanes["false"] = _alert_lanes(timeline, alerts, result, most)
    lanes["baseline_alerts"], lanes["baseline_false"] = _alert_lanes(timeline, baseline_alerts, baseline, most)
    sweeps = {stage: _sweep(timeline, result, manifest, stage, built) for stage, built in swept_lines(manifest).items()}
    times = capture.frames.time_us
    return LogTrace(sha256, int(times.min()), int(times.max()), lanes, (missed + caught)[:MOST_EVENTS_LISTED], sweeps)


def swept_lines(manifest: Manifest) -> dict[str, float]:
    """The threshold of each model whose scores a run keeps: every window model, and the last one that scores frames."""
    lines = [match for line in manifest["cascade"] if (match := _SCORE_LINE.fullmatch(line))]
    windows = list(manifest.get("windows", {}))
    last = list(dict.fromkeys(line[1] for line in lines if line[1] not in windows))[-1:]
    return {line[1]: float(line[3]) for line in lines if line[2] == "alert" and line[1] in last + windows}


def _delay(timeline: Timeline, event: AttackEvent, alerts: Alerts) -> int | None:
    due = timeline.due_to(event, alerts).time_us
    return int(due[0]) - event.start_us if len(due) else None


def _event_lane(events: list[Outcome], most: int) -> Lane:
    spans = Spans.of([event.start_us for event in events], [event.end_us for event in events], most)
    return _named(spans, [(event.start_us, event.name) for event in events])


def _alert_lanes(timeline: Timeline, alerts: Alerts, result: Result, most: int) -> list[Lane]:
    """Those near an attack, and those in quiet time."""
    quiet = timeline.is_quiet(alerts.time_us, alerts.since_us)
    causes = [(alarm.time_us, " ".join(filter(None, (alarm.rule, alarm.id, alarm.name)))) for alarm in result.alarms]
    times = alerts.time_us[~quiet], alerts.time_us[quiet]
    return [_named(Spans.of(own, own, most, ALERTS_JOINED_US), causes) for own in times]


def _named(spans: Spans, moments: list[tuple[int, str]]) -> Lane:
    names: list[Counter[str]] = [Counter() for _ in range(len(spans))]
    places = np.searchsorted(spans.start_us, [time_us for time_us, _ in moments], "right") - 1
    for place, (time_us, name) in zip(places.tolist(), moments, strict=True):
        if place >= 0 and time_us <= spans.end_us[place]:
            names[place][name] += 1
    commonest = (", ".join(name for name, _ in own.most_common(_MOST_NAMES)) for own in names)
    return Lane(spans, [text + ", ..." * (len(own) > _MOST_NAMES) for text, own in zip(commonest, names, strict=True)])


def _sweep(timeline: Timeline, result: Result, manifest: Manifest, stage: str, built: float) -> list[tuple[int, int]]:
    """Decides one line again from the scores of the run, and leaves the verdicts of the others as they were."""
    number = manifest["stages"].index(stage)
    reached = ((result.stage == number) & result.alerted) | (result.stage == NO_STAGE)
    of_others = [event for event in result.events if (event.stage, event.rule) != (stage, "score")]
    points = []
    for threshold in THRESHOLDS:
        if stage in manifest.get("windows", {}):
            windows = result.windows.copy()
            windows["label"] = np.where(windows["stage"] == number, windows["score"] > threshold, windows["label"])
            moved = replace(result, windows=windows)
        else:
            label = np.where(reached, result.score > threshold, result.label)
            moved = replace(result, label=label, events=result.events if threshold <= built else of_others)
        alerts = Alerts.of(moved)
        caught = sum(_delay(timeline, event, alerts) is not None for event in timeline.events)
        points.append((caught, timeline.quiet_seconds_in_alarm(alerts)))
    return points
