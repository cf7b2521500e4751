"""What the charts have in common: their look, and keeping names out of plotly's markup."""

from __future__ import annotations

import html
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from canc.reports.page import Chart, printable

Json = dict[str, Any]

# They can be told apart by the colour-blind, and no chart depends on colour alone.
BLUE, GREEN, RED, ORANGE, GREY, PALE = "#1769aa", "#00896b", "#c62f26", "#e69500", "#8995a3", "#dde3ea"
COLOURS = (BLUE, ORANGE, GREEN, "#b5579a", "#56b4e9", RED, "#6d5bb8", "#7a6a2f")
BLUES = [[0, "#f3f7fb"], [0.5, "#6aaed6"], [1, "#08306b"]]
LEGEND = {"orientation": "h", "x": 0, "y": 1, "yanchor": "bottom", "traceorder": "normal"}

_LONGEST_LABEL, _LONGEST_HOVER = 36, 120
_MOST_CLASSES_NUMBERED = 14


def inert(name: str, longest: int = _LONGEST_HOVER) -> str:
    """plotly reads tags and links in any text. The end of a long name says the most."""
    name = printable(name if len(name) <= longest else f"...{name[3 - longest :]}")
    return html.escape(name, quote=False).replace("%{", "%&#123;")


def label(name: str) -> str:
    return inert(name, _LONGEST_LABEL)


def hover(texts: Sequence[Any]) -> Json:
    return {"hovertext": list(texts), "hoverinfo": "text"}


def axis(title: str = "", **more: Any) -> Json:
    text = {"text": title, "standoff": 8}
    return {"title": text, "automargin": True, "gridcolor": "#edf0f4", "zeroline": False, "type": "linear", **more}


def named_axis(names: Sequence[str], title: str = "", *, downwards: bool = True, **more: Any) -> Json:
    """Its places are numbers, since plotly would merge equal names and take others for dates."""
    ticks = {"tickvals": list(range(len(names))), "ticktext": list(map(label, names)), "ticklabelstandoff": 6}
    ends = [-0.5, len(names) - 0.5]
    return axis(title, **ticks, range=ends[::-1] if downwards else ends, showgrid=False, fixedrange=True, **more)


def chart(title: str, data: list[Json], height: int, id: str = "", **layout: Any) -> Chart:
    usual = {
        "height": height,
        "margin": {"l": 60, "r": 20, "t": 34, "b": 44},
        "font": {"family": "system-ui, sans-serif", "size": 12, "color": "#1c2530"},
        "showlegend": False,
        "legend": LEGEND,
        "hovermode": "closest",
        "hoverlabel": {"bgcolor": "white", "align": "left", "font": {"color": "#1c2530"}},
    }
    return Chart(title, data, usual | layout, id)


def bars(name: str, values: Sequence[float], texts: Sequence[str], colour: str, **more: Any) -> Json:
    """Lying down, on a `named_axis`."""
    places = {"type": "bar", "orientation": "h", "x": list(values), "y": list(range(len(values)))}
    return {**places, "name": label(name), "marker": {"color": colour}, **hover(texts), **more}


def labelled_bars(name: str, values: Sequence[float], texts: Sequence[str], colour: str, **more: Any) -> Json:
    outside = {"textposition": "outside", "cliponaxis": False, "constraintext": "none"}
    return bars(name, values, texts, colour, text=list(texts), **outside, **more)


def confusion_chart(matrix: Mapping[str, Mapping[str, int]], noun: str) -> Chart:
    """Shaded by the share of each row, so that a rare class shows as well as a common one."""
    truths, verdicts = list(matrix), list(next(iter(matrix.values())))
    counts = np.array([list(row.values()) for row in matrix.values()])
    shares = counts / counts.sum(axis=1, keepdims=True)
    cells: Json = {"type": "heatmap", "z": shares, "zmin": 0, "zmax": 1, "colorscale": BLUES, "xgap": 2, "ygap": 2}
    cells["colorbar"] = {"thickness": 10, "tickformat": ".0%", "outlinewidth": 0}
    cells["text"] = [[f"{count:,}" for count in row] for row in counts.tolist()]
    cells["hovertemplate"] = f"%{{y}} judged %{{x}}<br>{noun}s: %{{text}}, or %{{z:.2%}} of the row<extra></extra>"
    is_small = max(counts.shape) <= _MOST_CLASSES_NUMBERED
    if is_small:
        cells |= {"texttemplate": "%{text}", "textfont": {"size": 13}}
    return chart(
        "Confusion matrix",
        [cells],
        110 + (38 if is_small else 14) * len(truths),
        xaxis=named_axis(verdicts, "Verdict", downwards=False, side="top"),
        yaxis=named_axis(truths, "Truth"),
        margin={"l": 150, "r": 20, "t": 60, "b": 10},
        width=min(960, 330 + 130 * len(verdicts)),
    )
