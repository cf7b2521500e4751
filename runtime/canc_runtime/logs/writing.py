"""Writing frames as `time,id,data,label` CSV."""

from __future__ import annotations

from os import PathLike
from pathlib import Path

import polars as pl

from canc_runtime.files import replacing
from canc_runtime.frames import Frames
from canc_runtime.logs import spelling


def write_log(frames: Frames, path: str | PathLike[str]) -> None:
    columns = {
        "time": spelling.seconds(frames.time_us),
        "id": spelling.ids(frames),
        "data": spelling.payloads(frames),
        "label": spelling.names(frames.label, frames.classes),
    }
    with replacing(Path(path)) as file:
        pl.DataFrame(columns).write_csv(file, quote_style="never")
