"""The page of `canc inspect`: each bus, drawn."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from canc.inspection.followed import StreamSketch
from canc.inspection.results import BusReport, IdReport, LogReport
from canc.inspection.sketch import BATCH_FRAMES, DETAILED_LOGS, MOST_IDS, BusSketch, LogSketch
from canc.inspection.text import describe_load
from canc.reports import charts
from canc.reports.charts import Json, axis, chart, named_axis
from canc.reports.page import (
    Block,
    Caveats,
    Chart,
    Fold,
    Section,
    Table,
    Text,
    Tile,
    Tiles,
    failure_notes,
    short_names,
    write_page,
)
from canc.reports.series import series_chart
from canc.spreading.logs import Failure
from canc.wording import counted, duration
from canc_runtime.frames import format_id

_MOST_ROWS_A_LOG, _MOST_POINTS_A_LOG = 600, 2000
_MOST_ROWS_OPEN, _MESSAGES_OPEN, _MOST_BUSES_OPEN = 25, 3, 4
_RAREST_FLIP = -4  # as a power of ten; rarer ones are shaded like it, so that they still show


def write_report(
    path: Path, logs: Sequence[tuple[LogReport, LogSketch]], failed: Sequence[Failure], notes: Sequence[str]
) -> None:
    names = short_names([log.path for log, _ in logs])
    sections = [_summary([log for log, _ in logs], names, [*failure_notes(failed), *notes])]
    buses = [(log, bus, sketch) for log, sketch in logs for bus in log.buses]
    if len(buses) == 1:
        sections += _bus_sections(*buses[0], is_open=True)
    elif len(logs) == 1 and len(buses) <= _MOST_BUSES_OPEN:
        sections += [Section(f"Bus {own[1].name}", _joined(_bus_sections(*own, is_open=True))) for own in buses]
    else:
        folds = [
            Fold(f"{names[log.path]}: {bus.name}", _joined(_bus_sections(log, bus, sketch, not place)), not place)
            for place, (log, bus, sketch) in enumerate(buses)
        ]
        left_out = f"Only the first {DETAILED_LOGS} logs are drawn in full. The others have their load and attacks."
        sections.append(Section("Buses", [*[Text(left_out)] * (not logs[-1][1].is_detailed), *folds]))
    hashes = [(log.path, sketch.sha256 or "not a plain file") for log, sketch in logs]
    sections.append(Section("Hashes", [Table([("Log", "SHA-256"), *hashes], hashes=[1])]))
    write_page(
        path, "Inspection of CAN traffic", logs[0][0].path if len(logs) == 1 else counted(len(logs), "log"), sections
    )


def _summary(logs: Sequence[LogReport], names: Mapping[str, str], notes: Sequence[str]) -> Section:
    buses = [bus for log in logs for bus in log.buses]
    ids = {(bus.name, own.id, own.extended) for bus in buses for own in bus.ids}
    attacks = sum(sum(log.attack_frames.values()) for log in logs)
    kinds = sorted({name for log in logs for name in log.attack_frames})
    longest = sum(max((bus.duration_us for bus in log.buses), default=0) for log in logs)
    tiles = [
        Tile("Frames", f"{sum(log.frames for log in logs):,}", f"in {duration(longest)}"),
        Tile("IDs", f"{len(ids):,}", f"on {counted(len({bus.name for bus in buses}), 'channel')}"),
        Tile("Error frames", f"{sum(bus.error_frames for bus in buses):,}"),
        Tile("Labelled as attacks", f"{attacks:,}", ", ".join(kinds)),
    ]
    rows: list[Sequence[str]] = [("Log", "Bus", "Frames", "Time", "IDs", "Mean load", "Peak load", "Attack frames")]
    findings = [(names[log.path], finding) for log in logs for finding in log.clock]
    for log in logs:
        for bus in log.buses:
            loads = ("-" if load is None else f"{load:.1%}" for load in (bus.mean_load, bus.peak_load))
            sizes = f"{bus.frames:,}", duration(bus.duration_us), f"{len(bus.ids):,}"
            rows.append((names[log.path], bus.name, *sizes, *loads, f"{sum(own.attack_frames for own in bus.ids):,}"))
            findings += [(f"{names[log.path]}, {bus.name}", finding) for finding in bus.clock]
    clocks = [f"{where}: {own.text}" for where, own in sorted(findings, key=lambda pair: not pair[1].is_serious)]
    return Section("Summary", [Tiles(tiles), Caveats([*notes, *clocks]), Table(rows, words=[1])])


def _joined(sections: Sequence[Section]) -> list[Block]:
    return [block for section in sections for block in (Text(section.title, "heading"), *section.blocks)]


def _bus_sections(log: LogReport, bus: BusReport, sketch: LogSketch, is_open: bool) -> list[Section]:
    own = sketch.buses[bus.name]
    sections = [_load(bus, own), *([_periods(bus, len(log.buses))] if sketch.is_detailed else [])]
    return [*sections, _bit_changes(bus, own), _signals(bus, own, is_open)] if own.streams else sections


def _load(bus: BusReport, sketch: BusSketch) -> Section:
    unit, scale = ("% of the bit rate", 100 / bus.bitrate) if bus.bitrate else ("kbit/s", 1e-3)
    load = replace(
        sketch.load, name="Load in each second", unit=unit, low=sketch.load.low * scale, high=sketch.load.high * scale
    )
    drawn = series_chart("Load over time", [load], sketch.attacks, bus.duration_us, 150, rangemode="tozero")
    text = describe_load(bus) + " Labelled attacks are shaded." * bool(sketch.attacks)
    if load.width_us > 1_000_000:
        text += f" The band runs from the quietest to the busiest second of every {duration(load.width_us)}."
    return Section("Load", [Text(text), drawn])


def _title(own: IdReport | StreamSketch) -> str:
    return " ".join(filter(None, (format_id(own.id, own.extended), own.name)))


def _busiest(ids: Sequence[IdReport], most: int) -> list[IdReport]:
    kept = set(sorted(ids, key=lambda own: -own.count)[: max(most, 1)])
    return [own for own in ids if own in kept]


def _periods(bus: BusReport, buses: int) -> Section:
    periodic = [own for own in bus.ids if own.period_us]
    drawn, listed = _busiest(periodic, _MOST_POINTS_A_LOG // buses), _busiest(bus.ids, _MOST_ROWS_A_LOG // buses)
    text = f"Periodic: {len(periodic):,} of {counted(len(bus.ids), 'ID')}."
    blocks: list[Block] = [Text(text)]
    if periodic:
        text += (
            " Jitter is the standard deviation of the usual gaps. The lower it is, the tighter a timing rule can be."
        )
        blocks = [
            Text(text + f" The {len(drawn):,} busiest are drawn." * (len(drawn) < len(periodic))),
            _period_chart(drawn),
        ]
    title = f"The {len(listed):,} busiest IDs; --json lists all" if len(listed) < len(bus.ids) else "Every ID"
    blocks.append(Fold(title, [Table.of(_id_rows(listed), words=[1])], len(listed) <= _MOST_ROWS_OPEN))
    if bus.unlisted_frames:
        blocks.append(Text(f"{counted(bus.unlisted_frames, 'frame')} had IDs past the limit of a log.", "aside"))
    return Section("Periods and jitter", blocks)


def _id_rows(ids: Sequence[IdReport]) -> Iterator[Sequence[str]]:
    yield "ID", "Kind", "Frames", "Period", "By the DBC", "Jitter", "Bytes", "Attack frames"
    for own in ids:
        times = ("-" if time is None else duration(time) for time in (own.period_us, own.cycle_us, own.jitter_us))
        lengths = "-".join(map(str, dict.fromkeys(own.lengths[:1] + own.lengths[-1:])))
        yield _title(own), own.kind, f"{own.count:,}", *times, lengths, f"{own.attack_frames:,}"


def _period_chart(ids: Sequence[IdReport]) -> Chart:
    data = []
    for name, colour, symbol, attacked in (
        ("ID", charts.BLUE, "circle", False),
        ("ID with attack frames", charts.RED, "diamond", True),
    ):
        points = [(own, own.period_us or 0, own.jitter_us or 0) for own in ids if bool(own.attack_frames) == attacked]
        texts = [
            f"{charts.inert(_title(own))}<br>every {duration(period)}, jitter {duration(jitter)}"
            for own, period, jitter in points
        ]
        data.append(
            {"x": [period / 1000 for _, period, _ in points], "y": [jitter / period for _, period, jitter in points]}
            | {"mode": "markers", "name": name, "cliponaxis": False, **charts.hover(texts)}
            | {"marker": {"color": colour, "symbol": symbol, "size": 9, "opacity": 0.7}}
        )
    steps = [step * 10.0**power for power in range(-2, 7) for step in (1, 2, 5)]
    ticks = {"tickvals": steps, "ticktext": [duration(1000 * step) for step in steps]}
    return chart(
        "Jitter against period",
        data,
        330,
        xaxis=axis("Period", type="log", **ticks),
        yaxis=axis("Jitter, as a share of the period", tickformat=".2~%", rangemode="tozero"),
        showlegend=bool(data[1]["x"]),
    )


def _bit_changes(bus: BusReport, sketch: BusSketch) -> Section:
    streams = sketch.streams
    width = max(8, *(len(own.flips) for own in streams))
    shares = np.full((len(streams), width), np.nan, np.float32)
    for row, own in zip(shares, streams, strict=True):
        row[: len(own.flips)] = own.flips.reshape(-1, 8)[:, ::-1].ravel()
    present = np.where(np.isnan(shares), shares, np.float32(0))
    powers = np.log10(np.where(shares > 0, shares, np.float32("nan")).clip(min=10.0**_RAREST_FLIP))
    cells: Json = {
        "type": "heatmap",
        "x0": 1 / 16,
        "dx": 1 / 8,
        "xgap": int(width <= 128),
        "ygap": 1,
        "hoverongaps": False,
    }
    scale = {"tickvals": [0, -1, -2, -3, -4], "ticktext": ["100%", "10%", "1%", "0.1%", "0.01% or less"]}
    still = {"z": present, "colorscale": [[0, "#f1f3f5"], [1, "#f1f3f5"]], "showscale": False, "hoverinfo": "skip"}
    moving = {"z": powers, "zmin": _RAREST_FLIP, "zmax": 0, "colorscale": [[0, "#bcd8ee"], *charts.BLUES[1:]]}
    moving |= {"customdata": shares, "hovertemplate": "%{y}<br>flips in %{customdata:.3~%} of frames<extra></extra>"}
    moving |= {
        "colorbar": {
            **scale,
            "thickness": 10,
            "outlinewidth": 0,
            "lenmode": "pixels",
            "len": 130,
            "y": 1,
            "yanchor": "top",
        }
    }
    drawn = chart(
        "How often each bit changes",
        [cells | still, cells | moving],
        max(200, 70 + 13 * len(streams)),
        xaxis=axis(
            "Byte, with its highest bit on the left",
            side="top",
            dtick=max(1, width // 128),
            showgrid=False,
            ticks="outside",
        ),
        yaxis=named_axis(list(map(_title, streams)), tickfont={"size": 10}),
        margin={"l": 60, "r": 20, "t": 60, "b": 10},
    )
    text = (
        "How often each bit differs from the frame before, attacks included. A number darkens towards its lowest bit, "
        "a counter halves from bit to bit, and a checksum is dark all over. Grey bits never change."
    )
    if left_out := len(bus.ids) - len(streams):
        text += f" Left out here and below: {counted(left_out, 'ID')}, "
        text += f"too rare or past the {MOST_IDS} busiest of the log."
    return Section("Bit changes", [Text(text), drawn])


def _signals(bus: BusReport, sketch: BusSketch, is_open: bool) -> Section:
    streams = sorted(
        sketch.streams, key=lambda own: (not own.attacks, not own.signals, not own.name, len(own.signals) < 3)
    )
    widest = max(own.always[0].width_us for own in streams)
    text = (
        f"Each ID's changing signals, flips and gaps. A line is a band from the lowest to the highest value "
        f"in every {duration(widest)} or less, so no spike is lost. Attacks on the ID are shaded."
    )
    if any(not own.name for own in streams):
        text += (
            f" Without a DBC's message, signals are guessed from the normal frames among {BATCH_FRAMES:,} at most. "
            "They are raw numbers, named as a DBC would place them, and other bits show only as flips."
        )
    if left_out := sum(own.left_out for own in streams):
        text += f" Left out to keep the page small: {counted(left_out, 'signal')}."
    opened = streams[: _MESSAGES_OPEN * is_open]
    folds = {
        own: Fold(
            f"{_title(own)}: {counted(len(own.signals), 'signal')}{', attacked' * bool(own.attacks)}",
            [series_chart(_title(own), [*own.signals, *own.always], own.attacks, bus.duration_us, 64)],
            own in opened,
        )
        for own in [*opened, *sorted(sketch.streams, key=lambda own: not own.attacks)]
    }
    plain = [folds.pop(own) for own in sketch.streams if not (own.signals or own.attacks or own in opened)]
    others = [Fold(f"{counted(len(plain), 'ID')} with no signal drawn", plain)] if plain else []
    return Section("Signals over time", [Text(text), *folds.values(), *others])
