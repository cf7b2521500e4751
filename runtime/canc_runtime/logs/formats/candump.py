"""can-utils' candump: the log format of `-L`, and the plain text that it prints otherwise."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import BinaryIO

import numpy as np
import polars as pl

from canc_runtime.frames import BIT_RATE_SWITCH, ERROR, ERROR_PASSIVE, EXTENDED, FD, REMOTE, TRANSMITTED, Frames
from canc_runtime.logs import spelling
from canc_runtime.logs.fitting import Fitting
from canc_runtime.logs.formats.candump_blocks import ERROR_BIT, classic_frames
from canc_runtime.logs.rows import flag, microseconds, to_frames
from canc_runtime.logs.source import Source
from canc_runtime.logs.words import HEX, single_spaced

_BUS_ERROR = 0x80  # the class to write for an error frame from a format that has no classes
_ID = f"(?:{HEX}{{1,3}}|{HEX}{{8}})"
_START = r"^\(-?[0-9]+(?:\.[0-9]+)?\) [!-~]+ " + _ID
_ANY_FRAME = rf"{_START}#(?:{HEX}{{0,16}}(?:_{HEX})?|#{HEX}+|[Rr][0-8]?(?:_{HEX})?)(?: [RT])?$"
_PLAIN = (
    r"^(?:\((?<time>[^)]*)\) )?(?<bus>\S+) (?:(?<direction>[RT])X (?<brs>[B-]) (?<esi>[E-]) )?"
    rf"(?<id>{_ID}) (?<size>\[[0-9]{{1,2}}\]|\{{{HEX}\}})(?: (?<remote>remote request)|(?<data>(?: {HEX}{{2}})*))"
    r"(?: '.*'| ERRORFRAME)?$"
)
_FIRST_FRAME = re.compile(
    rf"\s*(\([^)]*\)\s+\S+\s+{_ID}#|(\([^)]*\)\s+)?\S+\s+([RT]X \S \S\s+)?{_ID}\s+[\[{{]\w+[\]}}])"
)


def matches(source: Source) -> bool:
    return any(map(_FIRST_FRAME.match, source.head_lines))


def read(source: Source) -> Iterator[Frames]:
    if not _has_deltas(source.head_lines):
        yield from _chunks(source)
        return
    source.note("the times are read as gaps between frames, as `candump -td` prints them")
    elapsed = 0
    for frames in filter(len, _chunks(source)):
        times = elapsed + np.cumsum(frames.time_us)
        elapsed = times[-1]
        yield replace(frames, time_us=times)


def _has_deltas(lines: list[str]) -> bool:
    """-td and -tz both print three digits of seconds, but only gaps go down about as often as up."""
    times = [float(match[1]) for line in lines if (match := re.match(r"\s*\((\d{3}\.\d+)\).*\[\d+\]", line))]
    return 4 * sum(later < earlier for earlier, later in itertools.pairwise(times)) > len(times) and times[0] == 0


def _chunks(source: Source) -> Iterator[Frames]:
    for part in source.frames_or_lines(classic_frames):
        yield part if isinstance(part, Frames) else to_frames(_any_rows(part, source), source)


def _decoded(cells: pl.LazyFrame) -> pl.LazyFrame:
    number = pl.col("number")
    is_error = (number & ERROR_BIT) != 0
    return (
        cells.with_columns(number=pl.col("id").str.to_integer(base=16, dtype=pl.UInt32, strict=False))
        .with_columns(
            time_us=microseconds(pl.col("time")),
            id=number & ~pl.lit(ERROR_BIT, pl.UInt32),
            flags=flag(ERROR, is_error)
            | flag(EXTENDED, pl.col("id").str.len_bytes() > 3)
            | flag(TRANSMITTED, pl.col("direction") == "T"),
        )
        .drop("number", "time", "direction")
    )


def _any_rows(block: pl.DataFrame, source: Source) -> pl.LazyFrame:
    text, payload = pl.col("text"), pl.col("data")
    lines = block.lazy().with_columns(valid=text.str.contains(_ANY_FRAME)).collect(engine="streaming")
    if not lines["valid"].all():
        tidied = _tidy(lines.filter(~pl.col("valid")).drop("valid"), source)
        lines = pl.concat([lines.filter("valid"), tidied.with_columns(valid=text.str.contains(_ANY_FRAME))]).sort(
            "line"
        )
    fd, remote = payload.str.starts_with("#"), payload.str.starts_with("R") | payload.str.starts_with("r")
    digit = payload.str.slice(1, 1).str.to_integer(base=16, strict=False)
    fields = text.str.split_exact(" ", 3).struct.rename_fields(["time", "bus", "frame", "direction"])
    cells = lines.lazy().with_columns(fields.struct.unnest())
    cells = cells.with_columns(
        pl.col("frame").str.splitn("#", 2).struct.rename_fields(["id", "data"]).struct.unnest(),
        pl.col("time").str.strip_prefix("(").str.strip_suffix(")"),
    )
    return _decoded(cells.drop("text", "frame")).with_columns(
        problem=pl.when(~pl.col("valid")).then(pl.lit("this is not a candump line")),
        data=pl.when(fd).then(payload.str.slice(2)).when(~remote).then(payload.str.head(16)).otherwise(pl.lit("")),
        length=pl.when(remote).then(digit.fill_null(0)),
        flags=pl.col("flags")
        | flag(REMOTE, remote)
        | flag(FD, fd)
        | flag(BIT_RATE_SWITCH, fd & ((digit & 1) != 0))
        | flag(ERROR_PASSIVE, fd & ((digit & 2) != 0)),
    )


def _tidy(lines: pl.DataFrame, source: Source) -> pl.DataFrame:
    """Drop the lines that are known to be no frame, and respell the others as `-L` would have."""
    text = pl.col("text")
    # With -e, candump explains an error frame on lines that start with a tab.
    lines = lines.filter(~text.str.contains(r"^\s*(?:#.*)?$|^\t[a-z-]+(?:\{.*\})?$"))
    lines = single_spaced(lines)
    is_loss = text.str.starts_with("DROPCOUNT:")
    for line, message in lines.filter(is_loss).iter_rows():
        source.note(f"the logger lost frames here: {message[:100]!r}", line)
    lines = lines.filter(~is_loss).with_columns(text.str.extract_groups(_PLAIN).struct.unnest())

    time, size, data = pl.col("time"), pl.col("size"), pl.col("data").str.replace_all(" ", "", literal=True)
    untimed = lines.filter(pl.col("id").is_not_null() & time.is_null())
    if len(untimed) and not any(line.lstrip().startswith("(") for line in source.head_lines):
        if not source.frames_read:
            source.note(
                "this log has no times, so every frame is at 0 and no timing rule can work; record with candump -L"
            )
        time = pl.lit("0")
    date = time.str.to_datetime("%Y-%m-%d %H:%M:%S%.f", time_unit="us", strict=False).dt.epoch("us")
    seconds = pl.coalesce(pl.format("{}.{}", date // 10**6, (date % 10**6).cast(pl.String).str.zfill(6)), time)
    count = pl.when(size.str.starts_with("[")).then(size.str.strip_chars("[]").cast(pl.Int64, strict=False))
    declared = count.otherwise(size.str.slice(1, 1).str.to_integer(base=16, strict=False).clip(upper_bound=8))
    fd_bits = flag(1, pl.col("brs") == "B") | flag(2, pl.col("esi") == "E")
    payload = (
        pl.when(pl.col("remote").is_not_null())
        .then(pl.format("R{}", declared))
        .when(data.str.len_bytes() == 2 * declared)
        .then(pl.when(size.str.len_bytes() == len("[00]")).then(pl.format("#{}{}", fd_bits, data)).otherwise(data))
    )
    direction = pl.col("direction").fill_null("R")
    respelled = pl.format("({}) {} {}#{} {}", seconds, pl.col("bus"), pl.col("id"), payload, direction)
    return lines.select("line", text=pl.coalesce(respelled, text))


def write(chunks: Iterable[Frames], file: BinaryIO) -> None:
    fitting = Fitting("candump")
    for frames in spelling.pieces(chunks):
        flags = frames.flags
        errors = np.where(flags & ERROR, np.where(frames.id, ERROR_BIT, ERROR_BIT | _BUS_ERROR), 0)
        fd_bits = ((flags & BIT_RATE_SWITCH) != 0) + 2 * ((flags & ERROR_PASSIVE) != 0)
        markers = ["", "#0", "#1", "#2", "#3", "R", *(f"R{length}" for length in range(1, 9))]
        marker = np.select([(flags & REMOTE) != 0, (flags & FD) != 0], [5 + np.minimum(frames.length, 8), 1 + fd_bits])
        columns = {
            "time": spelling.seconds(frames.time_us),
            "bus": pl.Series(fitting.channel_words(frames)).gather(frames.bus),
            "id": spelling.ids(frames, errors),
            "marker": pl.Series(markers).gather(marker),
            "data": spelling.payloads(frames),
            "direction": pl.Series(["", " T"]).gather(((flags & TRANSMITTED) != 0).astype(np.uint8)),
        }
        lines = pl.LazyFrame(columns).select(pl.format("({}) {} {}#{}{}{}", *map(pl.col, columns)))
        lines.collect(engine="streaming").write_csv(file, include_header=False, quote_style="never")
    fitting.report()
