"""Frames, verdicts and events as polars tables, and frames from one."""

from __future__ import annotations

import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import polars as pl

from canc_runtime.errors import LogError
from canc_runtime.events import Event
from canc_runtime.files import StrPath
from canc_runtime.frames import Frames
from canc_runtime.logs import ReadOptions, read_log, spelling
from canc_runtime.logs.given import given_frames

if TYPE_CHECKING:
    from canc_runtime.replay import Result

Log = StrPath | Frames | pl.DataFrame

_EVENT_COLUMNS = {
    "time_us": pl.Int64,
    **dict.fromkeys(("kind", "rule", "bus", "id", "name", "stage", "verdict"), pl.String),
    **dict.fromkeys(("observed", "limit"), pl.Float64),
    "unit": pl.String,
    "frames": pl.UInt32,
    "message": pl.String,
}


def frames_of(log: Log, options: ReadOptions | None = None) -> Frames:
    return given_frames(log, options) if isinstance(log, Frames | pl.DataFrame) else read_log(log, options)


def table_frames(table: pl.DataFrame, options: ReadOptions | None = None) -> Frames:
    """It goes through a Parquet file, so that a table is understood and checked exactly as a log is."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "DataFrame")
        table.select(pl.exclude(pl.Object)).write_parquet(path, compression="lz4")
        try:
            return read_log(path, options)
        except LogError as error:
            raise LogError(str(error).replace(f"{folder}/", "")) from None


def verdict_table(result: Result) -> pl.DataFrame:
    stages = result.interface["stages"] if result.interface else []
    return spelling.frame_table(result.frames).with_columns(
        verdict=spelling.names(result.label, result.classes),
        stage=pl.Series(result.stage).replace_strict(dict(enumerate(stages)), default=None, return_dtype=pl.String),
        score=pl.Series(result.score),
    )


def event_table(events: Sequence[Event]) -> pl.DataFrame:
    table = pl.DataFrame({name: [getattr(event, name) for event in events] for name in _EVENT_COLUMNS}, _EVENT_COLUMNS)
    return table.with_columns(pl.col("id").str.to_integer(base=16).cast(pl.UInt32))
