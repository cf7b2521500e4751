"""PEAK's trace format, versions 1.0 to 2.1. A bus keeps the number that the file gives it, so bus 1 is `can1`."""

from __future__ import annotations

import re
from collections.abc import Iterator
from datetime import timedelta

import polars as pl

from canc_runtime.frames import BIT_RATE_SWITCH, ERROR, ERROR_PASSIVE, EXTENDED, FD, REMOTE, TRANSMITTED, Frames
from canc_runtime.logs import words
from canc_runtime.logs.rows import DLC_BYTES, flag, microseconds, to_frames
from canc_runtime.logs.source import Source
from canc_runtime.logs.words import HEX, REST, TEXT, number, sift

# PEAK's letters: Number, time Offset, Type, Bus, ID, direction, Reserved, length in bytes, Length code, Data.
_LAYOUTS = {"1.0": "NOILD", "1.1": "NOdILD", "1.2": "NOBdILD", "1.3": "NOBdIRLD", "2.0": "NOTIdlD", "2.1": "NOTBIdRLD"}
_TYPES = {
    "DT": 0,
    "RR": REMOTE,
    "FD": FD,
    "FB": FD | BIT_RATE_SWITCH,
    "FE": FD | ERROR_PASSIVE,
    "BI": FD | BIT_RATE_SWITCH | ERROR_PASSIVE,
}
_FIELDS = {
    "N": r"[0-9]+\)?",
    "O": r"-?[0-9]+(?:\.[0-9]+)?",
    "T": f"(?:{'|'.join(_TYPES)})",
    "B": "[0-9]{1,3}",
    "I": f"(?:{HEX}{{1,7}}|[01]{HEX}{{7}})",
    "d": "[RT]x",
    "R": "[!-~]+",
    "l": "[0-9]{1,2}",
    "L": "[0-9]{1,2}",
}
_START = r"^[0-9]+\)? \S+ (?:[0-9]+ )?"
_NO_FRAME = rf"^$|^;|{_START}(?:ST|EC|EV|Warng|FFFFFFFF)\b"
_ERROR = rf"{_START}(?:ER|Error|{HEX}+ [0-9] ERROR)\b"
_SIGNATURE = re.compile(rf"\s*(;\$FILEVERSION\s*=|\d+\)\s+[\d.]+\s+(\d+\s+)?([RT]x\s+)?{HEX}{{4,8}}\s+(-\s+)?\d\b)")
_DAYS_BEFORE_1970 = timedelta(days=25569)  # STARTTIME counts days as a spreadsheet does


def matches(source: Source) -> bool:
    return any(map(_SIGNATURE.match, source.head_lines))


def read(source: Source) -> Iterator[Frames]:
    columns, start_us = _columns(source), _start_us(source)
    frame = f"^ *{' +'.join(_FIELDS[column] for column in columns)}(?: +RTR|(?: +{HEX}{{2}})*) *$"
    for block in source.lines():
        usual, others = sift(block, frame)
        others = words.single_spaced(others)
        for name in ("FILEVERSION", "STARTTIME", "COLUMNS"):
            words.refuse_change_of_setting(others, _setting_pattern(name), _setting(name, source), source)
        others = sift(others, _NO_FRAME)[1].with_columns(TEXT.str.replace(",", ".", literal=True))
        tidied, others = sift(others, frame)
        errors, others = sift(others, _ERROR)
        parts = [_frame_rows(lines, columns, start_us) for lines in (usual, tidied)]
        if len(errors):
            fields = _fields(errors, columns[: max(columns.find("O"), columns.find("B")) + 1], start_us)
            cut = words.cut_off(REST == "", source)
            error = {"id": pl.lit(0), "flags": pl.lit(ERROR, pl.UInt8), "data": pl.lit(""), "problem": cut}
            parts.append(fields.select("line", "time_us", "bus", **error))
        parts.append(others.lazy().select("line", problem=pl.lit("this is not a line of this TRC version")))
        rows = words.in_file_order(parts)
        yield to_frames(rows.lazy(), source)


def _setting_pattern(name: str) -> str:
    return rf"^\s*;\${name}\s*=\s*(.*\S)"


def _setting(name: str, source: Source) -> str:
    return words.setting(_setting_pattern(name), source)


def _columns(source: Source) -> str:
    """The letters of the columns before the data."""
    version = _setting("FILEVERSION", source) or "1.0"
    if version not in _LAYOUTS:
        raise source.error(f"TRC version {version[:20]!r} is not one that canc reads; convert the file to version 2.1")
    columns = re.sub(r"[,\s]", "", _setting("COLUMNS", source)) or _LAYOUTS[version]
    known = re.fullmatch(f"[{''.join(_FIELDS)}]+D", columns) and len(set(columns)) == len(columns)
    if not (known and "O" in columns and "I" in columns and "L" in columns.upper()):
        raise source.error("the $COLUMNS line must name O, I, and L or l, each once, and end in D")
    return columns[:-1]


def _start_us(source: Source) -> int:
    days = _setting("STARTTIME", source)
    if not days:
        return 0
    if not re.fullmatch(r"[0-9]{1,6}([.,][0-9]*)?", days):
        raise source.error(f"$STARTTIME should be a number of days, not {days[:40]!r}")
    return (timedelta(days=float(days.replace(",", "."))) - _DAYS_BEFORE_1970) // timedelta(microseconds=1)


def _fields(lines: pl.DataFrame, columns: str, start_us: int) -> pl.LazyFrame:
    defaults = {"T": "DT", "B": "1", "d": "Rx"}
    absent = {name: pl.lit(value) for name, value in defaults.items() if name not in columns}
    fields = words.split_words(lines.lazy(), columns).with_columns(**absent)
    return fields.with_columns(time_us=microseconds(pl.col("O"), 1e3) + start_us, bus="B")


def _frame_rows(lines: pl.DataFrame, columns: str, start_us: int) -> pl.LazyFrame:
    kind, is_remote = pl.col("kind"), REST.str.starts_with("RTR")
    if "l" in columns:
        length = pl.col("l").cast(pl.Int64)
    else:
        code = pl.col("L").cast(pl.Int64)
        length = pl.when((kind & FD) != 0).then(code.replace(dict(enumerate(DLC_BYTES)))).otherwise(code)
    fields = _fields(lines, columns, start_us)
    return fields.with_columns(kind=pl.col("T").replace_strict(_TYPES, return_dtype=pl.UInt8)).select(
        "line",
        "time_us",
        "bus",
        id=number(pl.col("I"), 16),
        flags=kind
        | flag(REMOTE, is_remote)
        | flag(EXTENDED, pl.col("I").str.len_bytes() > 4)
        | flag(TRANSMITTED, pl.col("d") == "Tx"),
        length=length,
        data=pl.when(is_remote).then(pl.lit("")).otherwise(words.hex_digits(REST)),
    )
