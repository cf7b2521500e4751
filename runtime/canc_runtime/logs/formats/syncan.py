"""SynCAN's rows of decoded signals. Each value, from 0 to 1, becomes 16 big-endian bits of a frame's payload."""

from __future__ import annotations

import re
from collections.abc import Iterator

import polars as pl

from canc_runtime.frames import Frames
from canc_runtime.logs.delimited import REST, split_block
from canc_runtime.logs.rows import microseconds, to_frames
from canc_runtime.logs.source import Source

_ROW = re.compile(r'(?i)\W*[01]"?\s*([,;\t])\s*"?[\d.,e+]+"?\s*\1\s*"?id\d+"?\s*\1')
_SIGNALS = [f"signal_{number}" for number in range(4)]
_FULL_SCALE = 0xFFFF


def matches(source: Source) -> bool:
    return any(map(_ROW.match, source.head_lines[:100]))


def read(source: Source) -> Iterator[Frames]:
    separator = next(match[1] for match in map(_ROW.match, source.head_lines) if match)
    source.note("SynCAN rows hold decoded signals; each is read as 16 big-endian bits of a payload")
    digits = pl.Series([f"{value:04x}" for value in range(_FULL_SCALE + 1)])

    def number(name: str) -> pl.Expr:
        return pl.col(name).str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)

    def word(name: str) -> pl.Expr:
        value = pl.when(number(name).is_between(0, 1)).then(
            (number(name) * _FULL_SCALE).round().cast(pl.UInt32, strict=False)
        )
        return pl.when(pl.col(name).fill_null("") == "").then(pl.lit("")).otherwise(pl.lit(digits).gather(value))

    for block in source.lines():
        cells = split_block(block, separator, ["label", "time", "id", *_SIGNALS])
        data = pl.concat_str(map(word, _SIGNALS))
        unsound = (data.fill_null("") == "") | pl.col(REST).str.contains(r"\w") | ~pl.col("label").is_in(["0", "1"])
        rows = cells.filter(pl.col("label").str.to_lowercase() != "label").select(
            "line",
            "label",
            problem=pl.when(unsound).then(pl.lit("this is not a label, a time, an ID and signals from 0 to 1")),
            time_us=microseconds(number("time"), 1e3),
            id=pl.col("id").str.to_lowercase().str.strip_prefix("id").str.to_integer(strict=False),
            flags=pl.lit(0, pl.UInt8),
            data=data,
        )
        yield to_frames(rows, source)
