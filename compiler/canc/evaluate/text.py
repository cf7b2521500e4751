"""An evaluation as text. It reads the JSON form, so the two cannot differ."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from canc.spreading.logs import Failure, failure_lines
from canc.wording import counted, duration, hourly
from canc_runtime.frames import SECOND

Json = dict[str, Any]
Rows = Iterable[Sequence[str]]

_SIDES = ("detector", "baseline")
_MEASURES = {
    "precision": "Precision",
    "recall": "Recall",
    "f1": "F1",
    "specificity": "Specificity",
    "mcc": "MCC",
    "auc": "AUC",
}
_NOTHING = "-"
_CAUSES_SHOWN = 5


def render(report: Json) -> str:
    logs = [f"Evaluated the {report['target']} code on", *map(_log_line, report["logs"])]
    logs += failure_lines(len(report["logs"]), [Failure(**failure) for failure in report["failed"]])
    tables = [summary_rows(report), event_rows(report), class_rows(report), confusion_rows(report), stage_rows(report)]
    tables += [
        table(stage, own)
        for stage, own in report["detector"]["windows"].items()
        for table in (window_rows, window_confusion_rows)
    ]
    key = f"The baseline alerts on unknown IDs and on too-short gaps. {_NOTHING} means nothing to measure."
    return "\n\n".join(filter(None, ["\n".join(logs), *map(format_table, tables), _causes(report), key]))


def _log_line(log: Json) -> str:
    labels = f"{log['attack_frames']:,} labelled as attacks" if log["attack_frames"] else "no attack labels"
    trained = "; TRAINED ON" if log["trained_on"] else ""
    return f"  {log['name']}: {counted(log['frames'], 'frame')} in {log['seconds']:,.1f} s, {labels}{trained}"


def summary_rows(report: Json) -> Rows:
    def column(card: Json) -> dict[str, str]:
        false, alarm = card["false_alarms"], card["time_in_alarm"]
        return {
            "Events caught": _caught(card["events"]),
            "Delay, median": _delay(card["events"]["median_delay"]),
            "Delay, longest": _delay(card["events"]["longest_delay"]),
            "False alarms": f"{false['count']:,} in {_span(false['hours'])}" if false["hours"] else _NOTHING,
            "  per hour": hourly(false["per_hour"]) if false["hours"] else _NOTHING,
            "  at most, at 95%": hourly(false["per_hour_bound"]) if false["hours"] else _NOTHING,
            "Time in alarm": f"{alarm['seconds']:,} s ({alarm['share']:.1%})",
            "  of the attacks' time": format_figure(card["events"]["share_in_alarm"], ".1%"),
        }

    detector, baseline = (column(report[side]) for side in _SIDES)
    yield "", *_SIDES
    yield from ((title, figure, baseline[title]) for title, figure in detector.items())


def event_rows(report: Json) -> Rows:
    yield "Events", "Caught", "Median delay", "Longest delay", "In alarm"
    for name in report["detector"]["events_by_class"]:
        for side in _SIDES:
            events = report[side]["events_by_class"][name]
            delays = _delay(events["median_delay"]), _delay(events["longest_delay"])
            yield _title(name, side), _caught(events), *delays, format_figure(events["share_in_alarm"], ".1%")


def class_rows(report: Json) -> Rows:
    yield "Frames", "Count", *_MEASURES.values()
    rows = [("any attack", side, report[side]["any_attack"]) for side in _SIDES]
    for name in report["detector"]["classes"]:
        rows += [(name, side, report[side]["classes"][name]) for side in _SIDES if name in report[side]["classes"]]
    for name, side, measures in rows:
        yield _title(name, side), *_measures(measures)


def confusion_rows(report: Json) -> Rows:
    matrices = {side: report[side]["confusion"] for side in _SIDES}
    verdicts = list(dict.fromkeys(name for matrix in matrices.values() for row in matrix.values() for name in row))
    yield "Truth \\ verdict", *verdicts
    for truth in matrices["detector"]:
        for side, matrix in matrices.items():
            yield _title(truth, side), *(f"{matrix[truth].get(verdict, 0):,}" for verdict in verdicts)


def window_rows(stage: str, windows: Json) -> Rows:
    yield f"Windows of {stage}", "Count", *_MEASURES.values()
    for name, measures in {"any attack": windows["any_attack"], **windows["classes"]}.items():
        yield name, *_measures(measures)


def window_confusion_rows(stage: str, windows: Json) -> Rows:
    matrix = windows["confusion"]
    yield f"Windows of {stage}, accuracy {format_figure(windows['accuracy'], '.4f')}", *next(iter(matrix.values()), ())
    yield from ((truth, *(f"{count:,}" for count in row.values())) for truth, row in matrix.items())


def _measures(measures: Json) -> list[str]:
    return [f"{measures['frames']:,}", *(format_figure(measures[key], ".4f") for key in _MEASURES)]


def stage_rows(report: Json) -> Rows:
    yield "Frames decided by", "Alerted", "Passed"
    for name, shares in report["detector"]["stages"].items():
        yield name, format_figure(shares["alerted"], ".3%"), format_figure(shares["passed"], ".3%")
    yield "no stage", "", format_figure(report["detector"]["undecided"], ".3%")


def _causes(report: Json) -> str:
    causes = list(report["detector"]["false_alarms"]["causes"].items())[:_CAUSES_SHOWN]
    return "Commonest false alarms: " + ", ".join(f"{cause} ({count})" for cause, count in causes) if causes else ""


def _title(name: str, side: str) -> str:
    return name if side == "detector" else f"  {side}"


def _caught(events: Json) -> str:
    return f"{events['caught']:,} of {events['count']:,}" if events["count"] else _NOTHING


def _delay(seconds: float | None) -> str:
    return _NOTHING if seconds is None else duration(seconds * SECOND)


def format_figure(value: float | None, spelling: str) -> str:
    return _NOTHING if value is None else format(value, spelling)


def format_table(rows: Rows) -> str:
    """Empty if there is only a header."""
    cells = list(rows)
    first, *others = (max(map(len, column)) for column in zip(*cells, strict=True))
    lines = ["  ".join([title.ljust(first), *map(str.rjust, figures, others)]) for title, *figures in cells]
    return "\n".join(lines) if len(lines) > 1 else ""


def _span(hours: float) -> str:
    if hours >= 100:
        return f"{hours:,.0f} h"
    return f"{hours:.3g} h" if hours >= 1 else duration(hours * 3600 * SECOND)
