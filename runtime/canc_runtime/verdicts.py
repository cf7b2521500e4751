"""The verdict file: one CSV row for each frame."""

from __future__ import annotations

from typing import BinaryIO

import polars as pl

from canc_runtime.logs import spelling
from canc_runtime.replay import Result


def write_verdicts(result: Result, file: BinaryIO, header: bool) -> None:
    frames = result.frames
    columns = {
        "time": spelling.seconds(frames.time_us),
        "bus": spelling.cells(frames.bus, frames.buses),
        "id": spelling.ids(frames),
        "verdict": spelling.cells(result.label, result.classes),
        "score": pl.Series(result.score),
    }
    pl.DataFrame(columns).write_csv(file, include_header=header)
