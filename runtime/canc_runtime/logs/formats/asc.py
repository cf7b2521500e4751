"""Vector's text format. Times are read as written, from the start of the measurement; the date line is not used."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from typing import BinaryIO

import numpy as np
import polars as pl

from canc_runtime.frames import (
    BIT_RATE_SWITCH,
    CLASSIC_BYTES,
    ERROR,
    ERROR_PASSIVE,
    EXTENDED,
    FD,
    REMOTE,
    SECOND,
    TRANSMITTED,
    Frames,
)
from canc_runtime.logs import spelling, words
from canc_runtime.logs.fitting import Fitting
from canc_runtime.logs.rows import flag, microseconds, to_frames
from canc_runtime.logs.source import Source
from canc_runtime.logs.vector import FD_CHANNEL_BITS, length_codes
from canc_runtime.logs.words import HEX, REST, TEXT, hex_digits, number, sift, split_words

_NO_ID = "the line names its message but gives no ID; export the log with numeric IDs"

_TIME = r"[-+]?[0-9]+(?:[.,][0-9]+)?"
_CHANNEL = "0*[1-9][0-9]{0,4}"
_DETAILS = r"(?: +[A-Za-z]+ *= *[0-9A-Za-z]+)*"
# Anything else in the ID's place may be a message's name, even if it is all hex digits, as EEC1 is.
_PLAIN_ID = f"(?:[0-7]?{HEX}{{1,2}}|{HEX}{{1,8}}x)"
_NAME = "[!-~]*[A-Za-z_][!-~]*"
_USUAL_START = r"^ *[0-9]+\.[0-9]+ +"
_USUAL_CLASSIC = {
    base: rf"{_USUAL_START}{_CHANNEL} +{id} +[RT]x +(?:r [0-8]|d [0-8](?: {byte})*){_DETAILS} *$"
    for base, id, byte in ((16, _PLAIN_ID, f"{HEX}{{2}}"), (10, "[0-9]+x?", "[0-9]{1,3}"))
}
_USUAL_FD = (
    rf"{_USUAL_START}CANFD +{_CHANNEL} +[RT]x +{HEX}{{1,8}}x?(?: +{_NAME})? +[01] [01] {HEX} +[0-9]{{1,2}}"
    rf"(?: +{HEX}+)* *$"
)
_CLASSIC = (
    rf"(?i)^{_TIME} {_CHANNEL} \S+ [RT]x "
    rf"(?:r(?: {HEX}{{1,2}})?|d {HEX}{{1,2}}(?: {HEX}{{1,3}})*){_DETAILS}(?: //.*)?$"
)
_FD = rf"(?i)^{_TIME} CANFD {_CHANNEL} [RT]x \S+(?: {_NAME})? [01] [01] {HEX}{{1,2}} [0-9]{{1,2}}(?: {HEX}+)*$"
_ERROR = rf"(?i)^(?<time>{_TIME}) (?<fd>CANFD )?(?<channel>{_CHANNEL}) (?:(?<direction>[RT]x) )?ErrorFrame\b"
_HEADER = (
    r"(?i)^(?:$|//|date\b|base (?:hex|dec)\b|(?:no )?internal events logged|(?:Begin|End) Trigger ?Block"
    r"|Start of measurement)"
)
# Other buses, variables and the tool's own messages start with a word, where a frame has a channel.
_EVENT = (
    rf"(?i)^{_TIME} (?:[a-z_/\[]|[0-9]+ (?:Statistic|J1939TP|Overload ?Frame|Chip ?State|Status|\S+ TxRq\b)"
    r"|CANFD [0-9]+ TxRq\b)"
)
_BROKEN_FRAME = (
    rf"(?i)^{_TIME} (?:CAN(?:FD|XL)|(?:\S+ ){{2,3}}[RT]x [dr] |\S+ [0-9]+ [RT]x \S+ (?:\S+ )?[01] [01] {HEX} [0-9])"
)
_BASE, _CLOCK = r"(?i)^\s*base\s+(hex|dec)\b", r"(?i)^\s*base\s+\w+\s+timestamps\s+(absolute|relative)"
_SIGNATURE = re.compile(
    rf"\s*(base\s+(hex|dec)\b|Begin Trigger ?block|{_TIME}\s+(\d+\s+\S+\s+[RT]x\s+[dr]\b|CANFD\s+\d+\s+[RT]x\s))", re.I
)


def matches(source: Source) -> bool:
    return any(map(_SIGNATURE.match, source.head_lines))


def read(source: Source) -> Iterator[Frames]:
    base, clock = words.setting(_BASE, source).lower(), words.setting(_CLOCK, source).lower() or "absolute"
    if not base:
        source.note("there is no `base` line, so numbers were read as hex; if they are not, add the line `base dec`")
        base = "hex"
    radix, elapsed_ns = 16 if base == "hex" else 10, 0
    for block in source.lines():
        classic, others = sift(block, _USUAL_CLASSIC[radix])
        fd, others = sift(others, _USUAL_FD) if base == "hex" else (block.clear(), others)
        parts = [_usual_classic_rows(classic, radix, source)]
        if len(fd):
            parts.append(_fd_rows(fd, 16, source))
        if len(others):
            headers, others = sift(words.single_spaced(others), _HEADER)
            words.refuse_change_of_setting(headers, _BASE, base, source)
            words.refuse_change_of_setting(headers, _CLOCK, clock, source)
            parts += _other_rows(others, radix, source)
        rows = words.in_file_order(parts)
        if clock == "relative":  # each line counts from the one before it, frame or not
            steps = rows.select(microseconds(pl.col("time"), 1e9)).to_series()
            rows = rows.with_columns(time_us=(steps.cum_sum() + (elapsed_ns + 500)) // 1000)
            elapsed_ns = int(pl.Series([elapsed_ns]).append(steps).sum())
        else:
            rows = rows.with_columns(time_us=microseconds(pl.col("time")))
        rows = rows.filter(pl.col("is_event").is_null()) if "is_event" in rows else rows
        yield to_frames(rows.lazy().drop("time"), source)


def _row(rows: pl.LazyFrame, flags: pl.Expr, **columns: pl.Expr) -> pl.LazyFrame:
    return rows.select(
        "line",
        "time",
        bus=(pl.col("channel").cast(pl.Int64, strict=False) - 1).cast(pl.String),
        flags=flags | flag(TRANSMITTED, pl.col("direction").is_in(["Tx", "TX", "tx"])),
        **columns,
    )


def _id(base: int) -> pl.Expr:
    return number(pl.col("id").str.strip_chars_end("xX"), base)


def _extended() -> pl.Expr:
    return flag(EXTENDED, pl.col("id").str.ends_with("x") | pl.col("id").str.ends_with("X"))


def _usual_classic_rows(lines: pl.DataFrame, base: int, source: Source) -> pl.LazyFrame:
    rows = split_words(lines.lazy(), ["time", "channel", "id", "direction"])
    rows = rows.with_columns(length=REST.str.slice(len("d "), 1).cast(pl.Int64))
    is_remote, length = REST.str.starts_with("r"), pl.col("length")
    flags, size = _extended() | flag(REMOTE, is_remote), length * ~is_remote
    if base == 16:
        return _row(rows, flags, id=_id(16), length=length, data=hex_digits(REST.str.slice(len("d 8"), 3 * size)))
    items = REST.str.slice(len("d 8 "), len("255 ") * size).str.split(" ").list.head(size)
    cut = words.cut_off(words.ends_in_open_decimal(REST) & (size > 0), source)
    return _row(rows, flags, id=_id(10), length=length, data=words.decimals_as_hex(items), problem=cut)


def _other_rows(lines: pl.DataFrame, base: int, source: Source) -> list[pl.LazyFrame]:
    """Rows for single-spaced lines of every kind. Events get one too, because they move a relative clock."""
    classic, lines = sift(lines, _CLASSIC)
    fd, lines = sift(lines, _FD)
    errors, lines = sift(lines, _ERROR)
    is_event = TEXT.str.contains(_EVENT) & (~TEXT.str.contains(_BROKEN_FRAME) | TEXT.str.contains(" TxRq "))
    is_event &= ~words.lacks_newline(source)
    parts = [
        lines.lazy().select(
            "line",
            time=TEXT.str.extract(f"^({_TIME}) "),
            is_event=pl.when(is_event).then(True),
            problem=pl.lit("this is neither a frame nor a known ASC event"),
        )
    ]
    if len(classic):
        parts.append(_classic_rows(classic, base, source))
    if len(fd):
        parts.append(_fd_rows(fd, base, source))
    if len(errors):
        fields = errors.lazy().with_columns(TEXT.str.extract_groups(_ERROR).struct.unnest())
        parts.append(_row(fields, flag(FD, pl.col("fd").is_not_null()) | ERROR, id=pl.lit(0), data=pl.lit("")))
    return [part.with_columns(pl.col("time").str.replace(",", ".", literal=True)) for part in parts]


def _classic_rows(lines: pl.DataFrame, base: int, source: Source) -> pl.LazyFrame:
    rows = split_words(lines.lazy(), ["time", "channel", "id", "direction", "kind"])
    numbers = REST.str.replace(r" ?(?:[A-Za-z]+ ?=|//).*", "").str.splitn(" ", 2).struct.rename_fields(["code", "data"])
    is_plain = pl.col("id").str.contains(f"(?i)^{_PLAIN_ID}$" if base == 16 else "(?i)^[0-9]+x?$")
    rows = rows.with_columns(
        numbers.struct.unnest(),
        is_remote=pl.col("kind").is_in(["r", "R"]),
        stated_id=pl.when(~is_plain).then(REST).str.extract(r"\bID ?= ?([0-9]+x?)"),
    ).with_columns(pl.col("data").fill_null(""), id=pl.coalesce("stated_id", "id"))
    data, code, is_named = pl.col("data"), pl.col("code"), pl.col("stated_id").is_not_null()
    has_open_end = (
        (pl.col("is_remote") & (code == ""))
        | is_named
        | (~is_plain & (base == 16))
        | (words.ends_in_open_decimal(data) if base == 10 else data.str.contains(r"\b\w$"))
    )
    id = pl.when(is_named).then(_id(10)).otherwise(_id(base))
    return _row(
        rows,
        _extended() | flag(REMOTE, pl.col("is_remote")),
        id=id,
        length=pl.when(code == "").then(0).otherwise(pl.coalesce(number(code, base), number(code, 16))),
        data=hex_digits(data.str.replace_all(r"\b(\w)\b", "0${1}") if base == 16 else data, base),
        problem=pl.coalesce(words.cut_off(has_open_end, source), pl.when(id.is_null()).then(pl.lit(_NO_ID))),
    )


def _fd_rows(lines: pl.DataFrame, base: int, source: Source) -> pl.LazyFrame:
    length, bits, data = pl.col("length"), pl.col("bits"), pl.col("data")
    rows = split_words(lines.lazy(), ["time", "tag", "channel", "direction", "id"])
    is_unnamed = REST.str.starts_with("0 ") | REST.str.starts_with("1 ")
    after_name = REST.str.splitn(" ", 2).struct[1].str.strip_chars_start(" ")
    rows = rows.with_columns(rest=pl.when(is_unnamed).then(REST).otherwise(after_name)).with_columns(
        switch=REST.str.starts_with("1"), passive=REST.str.slice(2, 1) == "1", text=REST.str.slice(len("0 0 "))
    )
    rows = split_words(rows, ["code", "length"]).with_columns(length.cast(pl.Int64))
    if base == 16:
        rows = rows.with_columns(data=REST.str.head(3 * length), text=REST.str.slice(3 * length))
        digits: pl.Expr = pl.when(data.str.contains("^(?:[!-~]{2} )*(?:[!-~]{2})?$")).then(hex_digits(data))
    else:
        items = REST.str.split(" ")
        rows = rows.with_columns(data=items.list.head(length), text=items.list.slice(length).list.join(" "))
        digits = words.decimals_as_hex(data)
    rows = split_words(rows, ["duration", "bit_count", "bits"]).with_columns(
        bits=number(bits, 16).fill_null(0), code=number(pl.col("code"), 16)
    )
    switch, passive = pl.col("switch"), pl.col("passive")
    is_remote = (length == 0) & ((pl.col("code") != 0) | ((bits & FD_CHANNEL_BITS[REMOTE]) != 0))
    # A CAN FD channel logs its classic frames on CANFD lines too. Only the flags tell, and some tools leave them 0.
    is_classic = (bits != 0) & ((bits & FD_CHANNEL_BITS[FD]) == 0) & ~(switch | passive | is_remote)
    return _row(
        rows,
        _extended()
        | flag(FD, ~is_classic)
        | flag(REMOTE, is_remote)
        | flag(BIT_RATE_SWITCH, switch)
        | flag(ERROR_PASSIVE, passive),
        id=_id(base),
        length=pl.when(is_remote).then("code").otherwise(length),
        data=digits,
        problem=words.cut_off(REST == "", source),
    )


def write(chunks: Iterable[Frames], file: BinaryIO) -> None:
    # With 1970 as the date, a reader that adds the date gets the same epoch times as one that does not.
    date = "Thu Jan 01 00:00:00.000 1970"
    file.write(f"date {date}\nbase hex  timestamps absolute\nno internal events logged\n".encode())
    file.write(f"Begin Triggerblock {date}\n".encode())
    fitting, start_us = Fitting("ASC"), None
    for frames in chunks:
        if start_us is None:
            start_us = min(int(frames.time_us.min()), 0)
            if start_us:
                fitting.note(f"negative times, so every frame was moved {-start_us / SECOND:.6f} s later")
        has_details = (frames.id != 0) | (frames.length != 0)
        fitting.lose("the class and data of an error frame", ((frames.flags & ERROR) != 0) & has_details)
        fitting.lose(
            "the direction of an error frame", frames.flags & (ERROR | TRANSMITTED | FD) == ERROR | TRANSMITTED
        )
        for piece in spelling.pieces([frames]):
            _lines(piece, fitting, start_us).write_csv(file, include_header=False, quote_style="never")
    file.write(b"End TriggerBlock\n")
    fitting.report()


def _lines(frames: Frames, fitting: Fitting, start_us: int) -> pl.DataFrame:
    def has(bit: int) -> pl.Expr:
        return (pl.col("flags") & bit) != 0

    def either(bit: int, yes: str, no: str) -> pl.Expr:
        return pl.when(has(bit)).then(pl.lit(yes)).otherwise(pl.lit(no))

    sizes = np.where(frames.flags & REMOTE, 0, frames.length)
    spaced = np.frombuffer(f" {frames.data.tobytes().hex(' ').upper()}".encode(), f"S{3 * frames.data.shape[1]}")
    spelled_bits = [f"{sum(bit for ours, bit in FD_CHANNEL_BITS.items() if flags & ours):x}" for flags in range(256)]
    columns = {
        "time": spelling.seconds(fitting.elapsed_us(frames, start_us)),
        "channel": fitting.channels(frames),
        "id": spelling.ids(frames),
        "flags": frames.flags,
        "code": pl.Series(list("0123456789abcdef")).gather(length_codes(frames)),
        "size": sizes,
        "data": pl.Series(spaced).cast(pl.String).str.head(pl.Series(3 * sizes)),
        "bits": pl.Series(spelled_bits).gather(frames.flags),
    }
    id, direction = pl.col("id") + either(EXTENDED, "x", ""), either(TRANSMITTED, "Tx", "Rx")
    is_fd = has(FD) | (pl.col("size") > CLASSIC_BYTES)
    switch, passive = either(BIT_RATE_SWITCH, "1", "0"), either(ERROR_PASSIVE, "1", "0")
    fd_fields = ("channel", direction, id, switch, passive, "code", "size", "data", "bits")
    event = (
        pl.when(has(ERROR) & has(FD))
        .then(pl.format("CANFD {} {} ErrorFrame", "channel", direction))
        .when(has(ERROR))
        .then(pl.format("{}  ErrorFrame", "channel"))
        .when(is_fd)
        .then(pl.format("CANFD {} {} {} {} {} {} {}{} 0 0 {} 0 0 0 0 0", *fd_fields))
        .otherwise(pl.format("{}  {} {} {} {}{}", "channel", id, direction, either(REMOTE, "r", "d"), "code", "data"))
    )
    return pl.LazyFrame(columns).select(pl.format("{} {}", "time", event)).collect(engine="streaming")
