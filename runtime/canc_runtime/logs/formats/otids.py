"""The text layout of OTIDS and of Car-Hacking's attack-free file: `Timestamp: 1.0002  ID: 0350  000  DLC: 2  05 28`."""

from __future__ import annotations

import re
from collections.abc import Iterator

import polars as pl

from canc_runtime.frames import EXTENDED, REMOTE, Frames
from canc_runtime.logs.rows import flag, microseconds, to_frames
from canc_runtime.logs.source import Source

_FRAME = r"(?i)^\s*Timestamp:\s*(\S+)\s+ID:\s*(\S+)\s+([01]{3})\s+DLC:\s*([0-8])((?:\s+[0-9a-f]{2})*)\s*$"


def matches(source: Source) -> bool:
    return any(re.match(_FRAME, line) for line in source.head_lines)


def read(source: Source) -> Iterator[Frames]:
    fields = pl.col("text").str.extract_groups(_FRAME).struct.rename_fields(["time", "id", "control", "length", "data"])
    for block in source.lines():
        rows = block.lazy().filter(pl.col("text").str.strip_chars() != "").with_columns(fields.struct.unnest())
        yield to_frames(
            rows.select(
                "line",
                problem=pl.when(pl.col("time").is_null()).then(pl.lit("this is not a `Timestamp: ... ID: ...` line")),
                time_us=microseconds(pl.col("time")),
                id=pl.col("id").str.to_integer(base=16, strict=False),
                flags=flag(REMOTE, pl.col("control").str.starts_with("1"))
                | flag(EXTENDED, pl.col("id").str.len_bytes() > 4),
                length=pl.col("length").cast(pl.Int64),
                data=pl.col("data").str.replace_all(r"\s", ""),
            ),
            source,
        )
