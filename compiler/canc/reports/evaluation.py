"""The page of `canc eval` for a detector. Its figures come from the JSON form, through the text's own tables."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from canc.evaluate import text
from canc.evaluate.text import format_figure
from canc.evaluate.trace import THRESHOLDS, LogTrace, swept_lines
from canc.reports import charts
from canc.reports.artifact import cost_section, provenance_section, subject, training_section
from canc.reports.charts import Json, axis, chart, named_axis
from canc.reports.page import Block, Caveats, Chart, Section, Table, Text, Tile, Tiles, failure_notes, write_page
from canc.reports.timeline import timeline_section
from canc.spreading.logs import Failure
from canc.wording import counted, duration, hourly
from canc_runtime.artifact import Artifact
from canc_runtime.frames import SECOND
from canc_runtime.manifest import Manifest

_CAUSES_SHOWN = 10
_HOURS_FOR_ONE_AN_HOUR = 3  # without a false alarm, at 95%
_FEW_EVENTS = 20
_NOISY_AN_HOUR = 180  # one second in twenty


def write_report(
    path: Path, report: Json, artifact: Artifact, traces: Sequence[LogTrace], notes: Sequence[str]
) -> None:
    manifest = artifact.manifest
    hashes = {log["name"]: trace.sha256 for log, trace in zip(report["logs"], traces, strict=True)}
    sections = [
        _summary(report, notes),
        timeline_section(report, traces),
        _events(report, manifest, traces),
        _classes(report),
        _cascade(report, manifest),
        training_section(artifact),
        cost_section(manifest),
        provenance_section(artifact, hashes),
    ]
    write_page(path, "Evaluation of a CAN intrusion detector", subject(artifact), sections)


def _summary(report: Json, notes: Sequence[str]) -> Section:
    logs, events, false = report["logs"], report["detector"]["events"], report["detector"]["false_alarms"]
    frames, seconds = (sum(log[key] for log in logs) for key in ("frames", "seconds"))
    size = f"{counted(frames, 'frame')} in {duration(seconds * SECOND)}"
    lead = f"The compiled detector ran over {counted(len(logs), 'log')}: {size}. "
    lead += (
        f"It caught {events['caught']:,} of {counted(events['count'], 'attack event')}"
        if events["count"]
        else "They hold no labelled attack"
    )
    quiet = duration(false["hours"] * 3600 * SECOND)
    raised = f"it raised {counted(false['count'], 'false alarm')} in {quiet} without attacks"
    lead += f", and {raised}." if false["hours"] else "."
    rows = list(text.summary_rows(report))
    figures = {title.strip(): (own, f"baseline: {baseline}") for title, own, baseline in rows}
    tiles = [
        Tile("Events caught", *figures["Events caught"]),
        Tile("Median delay", *figures["Delay, median"]),
        Tile("False alarms an hour", *figures["per hour"]),
        Tile("At most, at 95% confidence", figures["at most, at 95%"][0], "false alarms an hour"),
    ]
    terms = (
        "An event is a run of attack frames with gaps under a second. A false alarm is a second, more than a second "
        "from any attack, in which an alarm was raised or still on. The baseline is the plainest detector worth "
        "having: it alerts on unknown IDs and on too-short gaps. A dash means that there was nothing to measure."
    )
    caveats = Caveats([*failure_notes([Failure(**own) for own in report["failed"]]), *_doubts(report), *notes])
    return Section("Summary", [Text(lead, "lead"), Tiles(tiles), caveats, Table(rows), Text(terms, "aside")])


def _doubts(report: Json) -> Iterator[str]:
    events, false = report["detector"]["events"]["count"], report["detector"]["false_alarms"]
    if trained := sum(log["trained_on"] for log in report["logs"]):
        yield f"The detector was trained on {trained:,} of these logs, so this is no fair test."
    if not false["hours"]:
        yield "The logs hold no time without attacks, so nothing is known of false alarms."
    elif false["hours"] < _HOURS_FOR_ONE_AN_HOUR:
        yield (
            f"The logs are too short to support a low rate of false alarms: they show only that it is under "
            f"{hourly(false['per_hour_bound'])} an hour, at 95%. To show one an hour takes {_HOURS_FOR_ONE_AN_HOUR} "
            "hours without any."
        )
    if events and false["hours"] and false["per_hour"] > _NOISY_AN_HOUR:
        yield "False alarms are so frequent here that the detector may have caught some events by chance."
    if not events:
        yield "The logs hold no labelled attack, so nothing is known of what the detector catches."
    elif events < _FEW_EVENTS:
        yield f"With only {counted(events, 'event')}, the share caught says little about other attacks."


def _events(report: Json, manifest: Manifest, traces: Sequence[LogTrace]) -> Section:
    blocks: list[Block] = []
    if report["detector"]["events"]["count"] and report["detector"]["false_alarms"]["hours"]:
        sweeps = {stage: np.sum([own.sweeps[stage] for own in traces], axis=0) for stage in swept_lines(manifest)}
        how = "The top left is best. A whisker reaches the highest rate that the data leaves likely, at 95%."
        if sweeps:
            how += (
                " A dotted line is an estimate for other thresholds of one model, from this run's scores and with the "
                "other stages' verdicts unchanged. It falls where the detector is already on before an "
                "attack, which catches nothing. A threshold picked from it is tuned on these logs."
            )
        if fixed := [stage for stage in manifest["models"] if stage not in sweeps]:
            how += f" There is no line for {', '.join(fixed)}: a frame keeps only the score of the last model."
        blocks += [Text(how), _trade_off(report, sweeps)]
    blocks.append(Table.of(text.event_rows(report)))
    if causes := list(report["detector"]["false_alarms"]["causes"].items()):
        title = "Commonest causes of false alarms (rule, bus, ID)"
        blocks.append(Table([(title, "Alarms raised"), *((cause, f"{n:,}") for cause, n in causes[:_CAUSES_SHOWN])]))
        if more := len(causes[_CAUSES_SHOWN:]):
            blocks.append(Text(f"And {counted(more, 'rarer cause')}, which --json lists.", "aside"))
    elif not report["detector"]["events"]["count"]:
        blocks = [Text("The logs hold no labelled attack, and no alarm was raised.")]
    return Section("Events caught against false alarms", blocks)


def _trade_off(report: Json, sweeps: dict[str, np.ndarray]) -> Chart:
    events, hours = report["detector"]["events"]["count"], report["detector"]["false_alarms"]["hours"]

    def place(per_hour: float) -> float:
        return float(np.log10(1 + per_hour * hours))

    def point(caught: int, false: int) -> str:
        return f"{caught:,} of {events:,} caught<br>{counted(false, 'false alarm')}, {hourly(false / hours)} an hour"

    data: list[Json] = [
        {
            "x": [place(false / hours) for _, false in points.tolist()],
            "y": (points[:, 0] / events).tolist(),
            "name": f"{charts.label(stage)}, by threshold",
            "mode": "lines+markers",
            "line": {"color": colour, "dash": "dot", "width": 1.5},
            **charts.hover(
                [f"score above {at:g}<br>{point(*own)}" for at, own in zip(THRESHOLDS, points.tolist(), strict=True)]
            ),
        }
        for (stage, points), colour in zip(sweeps.items(), charts.COLOURS[1:] * len(sweeps), strict=False)
    ]
    reach = 0.0
    for side, colour, symbol, size in (
        ("baseline", charts.GREY, "square", 16),
        ("detector", charts.BLUE, "circle", 13),
    ):
        own, false = report[side]["events"], report[side]["false_alarms"]
        x, bound = place(false["per_hour"]), place(false["per_hour_bound"])
        reach = max(reach, bound, *(max(line["x"]) for line in data))
        whisker = {"type": "data", "symmetric": False, "array": [bound - x], "arrayminus": [0], "color": colour}
        data.append(
            {"x": [x], "y": [own["share_caught"]], "name": side, "mode": "markers", "error_x": whisker}
            | {"marker": {"color": colour, "symbol": symbol, "size": size}}
            | charts.hover([f"{side}<br>{point(own['caught'], false['count'])}"])
        )
    steps = (step * 10.0**power for power in range(-5, 9) for step in ((1, 2, 5) if reach < 3 else (1,)))
    ticks = [0, *(step for step in steps if step * hours >= 0.5)]
    names = {"tickvals": list(map(place, ticks)), "ticktext": [f"{tick:,.9g}" for tick in ticks]}
    return chart(
        "Events caught against false alarms",
        data,
        360 if sweeps else 260,
        xaxis=axis(
            "False alarms an hour, on a logarithmic scale with room for zero",
            range=[-0.04 * reach, 1.06 * reach],
            **names,
        ),
        yaxis=axis("Events caught", tickformat=".0%", range=[-0.06, 1.06]),
        showlegend=True,
    )


def _classes(report: Json) -> Section:
    detector = report["detector"]
    how = "What each frame was, and what the detector called it. Rules name no class, and say anomaly."
    if detector["windows"]:
        how += " A window's verdict falls on its normal frames too, so judge a window model by its windows, below."
    blocks: list[Block] = [Text(how), charts.confusion_chart(detector["confusion"], "frame")]
    blocks += [Table.of(text.confusion_rows(report)), Table.of(text.class_rows(report))]
    overall = (format_figure(detector[key], ".4f") for key in ("accuracy", "macro_f1"))
    counting = "In these measures, anomaly is right for any attack, and on a normal frame counts against every class."
    blocks.append(Text("By frame, accuracy is {} and macro F1 is {}. {}".format(*overall, counting), "aside"))
    for stage, own in detector["windows"].items():
        blocks.append(Text(f"Windows of {stage}", "heading"))
        if own["confusion"]:
            blocks.append(charts.confusion_chart(own["confusion"], "window"))
            blocks += [Table.of(rows(stage, own)) for rows in (text.window_confusion_rows, text.window_rows)]
        else:
            blocks.append(Text("It judged no whole window."))
    return Section("Confusion matrix", blocks)


def _cascade(report: Json, manifest: Manifest) -> Section:
    stages, undecided = report["detector"]["stages"], report["detector"]["undecided"]
    order = list(dict.fromkeys([*(line.partition(":")[0] for line in manifest["cascade"]), *stages]))
    kinds = {
        "alerted": ([*(stages[name]["alerted"] for name in order), 0], charts.RED),
        "passed": ([*(stages[name]["passed"] for name in order), 0], charts.GREEN),
        "undecided, so normal": ([0] * len(order) + [undecided], charts.GREY),
    }
    totals = np.sum([shares for shares, _ in kinds.values()], axis=0)
    before = (totals.cumsum() - totals).tolist()
    data = [charts.bars("", before, [], "rgba(0, 0, 0, 0)", hoverinfo="skip", showlegend=False)]
    data += [
        charts.bars(kind, shares, [f"{kind}: {share:.3%}" for share in shares], colour)
        for kind, (shares, colour) in kinds.items()
    ]
    figures = [
        {"text": f"{total:.3%}", "x": 1, "xref": "paper", "xanchor": "left", "xshift": 6, "y": row, "showarrow": False}
        for row, total in enumerate(totals.tolist())
    ]
    drawn = chart(
        "The share of frames decided by each stage",
        data,
        110 + 30 * (len(order) + 1),
        xaxis=axis("Share of all frames", tickformat=".0%", range=[0, 1]),
        yaxis=named_axis([*order, "no stage"]),
        annotations=figures,
        margin={"l": 60, "r": 80, "t": 34, "b": 44},
        barmode="stack",
        showlegend=True,
    )
    how = "Each frame goes down the lines in order, until one alerts on it or passes it. What is left is normal."
    lines = Table([("Line, with its threshold as built",), *((line,) for line in manifest["cascade"])])
    return Section("Cascade", [Text(how), drawn, Table.of(text.stage_rows(report)), lines])
