"""BusMaster's log, which SavvyCAN also writes. Its times have no date or zone, so they count from midnight."""

from __future__ import annotations

import re
from collections.abc import Iterator

import polars as pl

from canc_runtime.frames import ERROR, EXTENDED, FD, REMOTE, SECOND, TRANSMITTED, Frames
from canc_runtime.logs import words
from canc_runtime.logs.midnight import Days
from canc_runtime.logs.rows import flag, microseconds, to_frames
from canc_runtime.logs.source import Source
from canc_runtime.logs.words import HEX, REST, TEXT, number, sift

_START = "^ *[0-9]{1,5}:[0-9]{1,2}:[0-9]{1,2}:[0-9]{1,6} [RT]x [0-9]{1,3}"
_FRAME = rf"{_START} (?:0x)?{HEX}{{1,9}} [sx](?:r|-fd)? [0-9]{{1,2}}(?: {HEX}{{1,3}})* ?$"
_ERROR = rf"(?i){_START} (?:\S+ )?ERR"
_BASE, _MODE = r"(?i)^\s*\*\*\*(HEX|DEC)\*", r"(?i)^\s*\*\*\*(SYSTEM|ABSOLUTE|RELATIVE) MODE\*"
_PROTOCOL = r"(?i)^\s*\*\*\*PROTOCOL (\w+)\*"


def matches(source: Source) -> bool:
    return any(re.match(rf"(?i)\s*\*\*\*BUSMASTER|{_FRAME}", line) for line in source.head_lines)


def read(source: Source) -> Iterator[Frames]:
    base, mode = words.setting(_BASE, source).lower(), words.setting(_MODE, source).lower() or "system"
    if (protocol := words.setting(_PROTOCOL, source).lower() or "can") != "can":
        raise source.error(f"this BusMaster log holds {protocol.upper()} messages, not CAN frames; record a CAN log")
    if not base:
        source.note("there is no ***HEX*** or ***DEC*** line, so numbers were read as hex")
        base = "hex"
    days, elapsed_us = Days(), 0
    for block in source.lines():
        usual, others = sift(block, _FRAME)
        headers, others = sift(words.single_spaced(others), r"^$|^\*\*\*")
        words.refuse_change_of_setting(headers, _BASE, base, source)
        words.refuse_change_of_setting(headers, _MODE, mode, source)
        tidied, others = sift(others, _FRAME)
        errors, others = sift(others, _ERROR)
        parts = [
            _frame_rows(pl.concat([usual, tidied]), 16 if base == "hex" else 10, source),
            _fields(errors).select(
                "line", "time_us", "bus", id=pl.lit(0), flags=pl.col("flags") | ERROR, data=pl.lit("")
            ),
            others.lazy().select("line", problem=pl.lit("this is not a BusMaster line")),
        ]
        rows = words.in_file_order(parts)
        if mode == "relative":
            steps = rows["time_us"]
            rows = rows.with_columns(time_us=steps.cum_sum() + elapsed_us)
            elapsed_us += int(steps.sum())
        frames = to_frames(rows.lazy(), source)
        yield days.added_to(frames) if mode == "system" else frames


def _fields(lines: pl.DataFrame) -> pl.LazyFrame:
    units = ["hour", "minute", "second", "fraction"]
    fields = words.split_words(lines.lazy(), ["time", "direction", "bus", "id", "kind", "length"])
    fields = fields.with_columns(pl.col("time").str.split_exact(":", 3).struct.rename_fields(units).struct.unnest())
    hour, minute, second = (pl.col(unit).cast(pl.Int64) for unit in units[:3])
    # BusMaster writes four digits, in tenths of a millisecond. SavvyCAN writes milliseconds, not always padded.
    fraction = microseconds("0." + pl.col("fraction").str.zfill(3))
    return fields.with_columns(
        time_us=((hour * 60 + minute) * 60 + second) * SECOND + fraction,
        flags=flag(TRANSMITTED, pl.col("direction") == "Tx"),
    )


def _frame_rows(lines: pl.DataFrame, base: int, source: Source) -> pl.LazyFrame:
    kind, id = pl.col("kind"), pl.col("id")
    is_open = words.ends_in_open_decimal(REST) & (base == 10) & ~TEXT.str.ends_with(" ")
    return _fields(lines).select(
        "line",
        "time_us",
        "bus",
        id=pl.when(id.str.starts_with("0x")).then(number(id.str.slice(2), 16)).otherwise(number(id, base)),
        flags=pl.col("flags")
        | flag(EXTENDED, kind.str.starts_with("x"))
        | flag(REMOTE, kind.str.ends_with("r"))
        | flag(FD, kind.str.ends_with("fd")),
        length=pl.col("length").cast(pl.Int64),
        data=words.hex_digits(REST, base),
        problem=words.cut_off(is_open, source),
    )
