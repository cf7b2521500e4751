"""The timeline of attacks and alarms, with every log end to end on one axis."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from canc.evaluate.trace import ALERTS_JOINED_US, MOST_EVENTS_LISTED, LogTrace, Outcome
from canc.reports import charts
from canc.reports.charts import Json, axis, chart, inert, named_axis
from canc.reports.page import Block, Chart, Fold, Section, Table, Text, short_names
from canc.wording import counted, duration
from canc_runtime.frames import SECOND

_ROWS = (
    "Attacks caught",
    "Attacks missed",
    "Detector: alerts",
    "Detector: false",
    "Baseline: alerts",
    "Baseline: false",
)
_LANES = {  # in the order of the rows: a colour, and what is counted
    "caught": (charts.GREEN, "event"),
    "missed": (charts.RED, "event"),
    "alerts": (charts.BLUE, "alert"),
    "false": (charts.ORANGE, "alert"),
    "baseline_alerts": (charts.GREY, "alert"),
    "baseline_false": (charts.GREY, "alert"),
}
_HALF_BAR = 0.3
_MOST_LOGS_NAMED, _MOST_ROWS_OPEN = 8, 25
_AROUND_AN_EVENT = 2.0  # seconds


@dataclass(frozen=True)
class _Placed:
    name: str
    log: Json
    trace: LogTrace
    start: float  # on the axis, in seconds

    @property
    def end(self) -> float:
        return self.at(self.trace.end_us)

    def at(self, time_us: int) -> float:
        return self.start + (time_us - self.trace.start_us) / SECOND


def timeline_section(report: Json, traces: Sequence[LogTrace]) -> Section:
    placed: list[_Placed] = []
    names = short_names([log["name"] for log in report["logs"]])
    for log, trace in zip(report["logs"], traces, strict=True):
        placed.append(_Placed(names[log["name"]], log, trace, placed[-1].end if placed else 0.0))
    outcomes = [(log, outcome) for log in placed for outcome in log.trace.outcomes]
    outcomes = sorted(outcomes, key=lambda pair: pair[1].delay_us is not None)[:MOST_EVENTS_LISTED]
    events = report["detector"]["events"]["count"]
    listed = f"The first {len(outcomes)} of {events:,} events" if len(outcomes) < events else counted(events, "event")
    blocks: list[Block] = [
        Text(
            "When the logs were under attack, and when the detector alerted. An alert is false if it is more than a "
            "second from every attack. Drag to zoom, double-click to zoom out, and point at a bar's end for its cause."
        ),
        _chart(placed),
        Text(_thinning(traces), "aside"),
        Fold(counted(len(placed), "log"), [_log_table(placed)], len(placed) <= _MOST_ROWS_OPEN),
    ]
    if outcomes:
        blocks.append(
            Fold(f"{listed}, with any missed ones first", [_event_table(outcomes)], events <= _MOST_ROWS_OPEN)
        )
    return Section("Timeline", blocks)


def _thinning(traces: Sequence[LogTrace]) -> str:
    text = f"Every event and alert is drawn. Alerts less than {duration(ALERTS_JOINED_US)} apart share a bar."
    widest = max(lane.spans.joined_us for trace in traces for lane in trace.lanes.values())
    if widest > ALERTS_JOINED_US:
        text += f" To keep the page small, bars of one row up to {duration(widest)} apart were joined too."
    return text


def _chart(placed: list[_Placed]) -> Chart:
    data = [trace for row, lane in enumerate(_LANES) for trace in _lane(placed, row, lane)]
    bands = [(log.start, log.end) for log in placed[1::2]]
    names = [
        {
            "text": charts.inert(log.name, round(140 * (log.end - log.start) / placed[-1].end)),
            "x": (log.start + log.end) / 2,
            "y": 0,
            "yref": "paper",
            "yanchor": "bottom",
            "showarrow": False,
            "font": {"size": 10, "color": "#5b6876"},
        }
        for log in placed
        if len(placed) > 1 and log.end - log.start > placed[-1].end / 2 / _MOST_LOGS_NAMED
    ]
    title = "Seconds from the log's start" if len(placed) == 1 else "Seconds, with the logs end to end"
    yaxis = named_axis(_ROWS) | {"range": [len(_ROWS), -0.5], "showgrid": True}
    return chart(
        "Attacks and alarms over time",
        [_boxes(bands, -1, len(_ROWS), "rgba(120, 140, 165, 0.12)", 0), *data],
        340,
        "timeline",
        xaxis=axis(title, range=[-placed[-1].end / 400, placed[-1].end * 1.0025], tickformat=",~f"),
        yaxis=yaxis,
        annotations=names,
        hoverdistance=60,
    )


def _boxes(spans: Sequence[tuple[float, float]], top: float, bottom: float, colour: str, outline: float) -> Json:
    """One path for all, whose outline keeps the shortest in sight at any zoom."""
    x = np.array([[start, end, end, start, start, np.nan] for start, end in spans]).ravel()
    y = np.tile(np.array([top, top, bottom, bottom, top, np.nan], np.float32), len(spans))
    line = {"color": colour, "width": outline, "simplify": False}
    return {"x": x, "y": y, "mode": "lines", "fill": "toself", "fillcolor": colour, "line": line, "hoverinfo": "skip"}


def _lane(placed: list[_Placed], row: int, key: str) -> Iterator[Json]:
    colour, noun = _LANES[key]
    spans, texts = [], []
    for log in placed:
        lane, name = log.trace.lanes[key], charts.label(log.name)
        columns = lane.spans.start_us.tolist(), lane.spans.end_us.tolist(), lane.spans.count.tolist(), lane.names
        for start_us, end_us, count, names in zip(*columns, strict=True):
            spans.append((log.at(start_us), log.at(end_us)))
            what = counted(count, noun) + (f": {inert(names)}" if names else "")
            texts += [f"{what}<br>{name}<br>at {start_us / SECOND:.3f}, for {duration(end_us - start_us)}"] * 2
    yield _boxes(spans, row - _HALF_BAR, row + _HALF_BAR, colour, 2) | {"name": key}
    ends = {"x": np.array(spans, np.float64).ravel(), "y0": row, "dy": 0}
    yield {**ends, "mode": "lines", "line": {"color": colour, "width": 0}, **charts.hover(texts)}


def _log_table(placed: list[_Placed]) -> Table:
    rows = [("Log", "Frames", "Seconds", "Attack frames", "Trained on")]
    for name, log in ((own.name, own.log) for own in placed):
        figures = f"{log['frames']:,}", f"{log['seconds']:,.1f}", f"{log['attack_frames']:,}"
        rows.append((name, *figures, "YES" if log["trained_on"] else "no"))
    return Table(rows, zooms=[(log.start, log.end) for log in placed])


def _event_table(outcomes: list[tuple[_Placed, Outcome]]) -> Table:
    def verdict(delay_us: int | None, missed: str) -> str:
        return missed if delay_us is None else f"caught in {duration(delay_us)}"

    rows = [("Attack", "Log", "Starts, log's clock", "Lasts", "Detector", "Baseline")]
    for log, own in outcomes:
        when = f"{own.start_us / SECOND:.3f}", duration(own.end_us - own.start_us)
        verdicts = verdict(own.delay_us, "MISSED"), verdict(own.baseline_delay_us, "missed")
        rows.append((own.name, log.name, *when, *verdicts))
    zooms = [(log.at(own.start_us) - _AROUND_AN_EVENT, log.at(own.end_us) + _AROUND_AN_EVENT) for log, own in outcomes]
    return Table(rows, words=[1], zooms=zooms)
