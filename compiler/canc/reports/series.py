"""Charts of values over time, one below the other, with labelled attacks shaded."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from canc.inspection.followed import Series
from canc.reports import charts
from canc.reports.charts import Json, axis, chart
from canc.reports.page import Chart
from canc.thinning import Spans
from canc_runtime.frames import SECOND

_HEAD, _FOOT, _TITLE = 30, 44, 22  # pixels
_FLOAT32_STEPS = 1000  # a range must span this many of them to be stored in four bytes


def series_chart(title: str, series: Sequence[Series], attacks: Spans, end_us: int, height: int, **yaxis: Any) -> Chart:
    """`height` is that of one series."""
    whole = (height + _TITLE) * len(series) - _TITLE
    data: list[Json] = []
    axes: Json = {}
    names = []
    for row, own in enumerate(series):
        number, top = row + 1 if row else "", 1 - row * (height + _TITLE) / whole
        data += [line | {"yaxis": f"y{number}"} for line in _lines(own)]
        frame: Json = {"domain": [max(top - height / whole, 0), top], "fixedrange": True, "nticks": 4, "showline": True}
        axes[f"yaxis{number}"] = axis(**frame, linecolor=charts.PALE, exponentformat="SI", **yaxis)
        name = f"<b>{charts.inert(own.name)}</b>" + (f"  {charts.label(own.unit)}" if own.unit else "")
        place = {"x": 0, "y": top, "xref": "paper", "yref": "paper", "xanchor": "left", "yanchor": "bottom"}
        names.append({"text": name, "showarrow": False, **place})
    shade = {"type": "rect", "yref": "paper", "y0": 0, "y1": 1, "layer": "below", "opacity": 0.18}
    shade |= {"fillcolor": charts.RED, "line": {"color": charts.RED, "width": 3}}
    spans = zip(attacks.start_us.tolist(), attacks.end_us.tolist(), strict=True)
    return chart(
        title,
        data,
        whole + _HEAD + _FOOT,
        xaxis=axis(
            "Seconds from the bus's first frame",
            range=[0, max(end_us, 1) / SECOND],
            anchor="free",
            position=0,
            tickformat=",~f",
        ),
        annotations=names,
        shapes=[shade | {"x0": start / SECOND, "x1": end / SECOND} for start, end in spans],
        margin={"l": 64, "r": 20, "t": _HEAD, "b": _FOOT},
        hovermode="x",
        **axes,
    )


def _lines(series: Series) -> Iterator[Json]:
    """The lowest values, and a band up to the highest. Each bin is drawn at its middle."""
    width = series.width_us / SECOND
    is_lone = np.count_nonzero(np.isfinite(series.low)) == 1
    line: Json = {"x0": width / 2, "dx": width, "connectgaps": True, "mode": "markers" if is_lone else "lines"}
    line |= {"line": {"color": charts.BLUE, "width": 1.2}, "hoverinfo": "y"}
    low, high = _compact(np.stack([series.low, series.high]))
    yield line | {"y": low}
    if not np.array_equal(low, high, equal_nan=True):
        yield line | {"y": high, "fill": "tonexty", "fillcolor": "rgba(23, 105, 170, 0.45)"}


def _compact(values: NDArray[np.float64]) -> NDArray[np.floating]:
    low, high = (extreme.reduce(values, axis=None) for extreme in (np.fmin, np.fmax))
    largest, single = max(-low, high), np.finfo(np.float32)
    fits = largest < float(single.max) and high - low > _FLOAT32_STEPS * float(single.eps) * largest
    return values.astype(np.float32) if fits else values
