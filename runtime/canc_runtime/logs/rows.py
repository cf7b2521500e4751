"""From a reader's columns to frames. Every text and table format ends here, and so shares these checks.

A reader gives `line`, `time_us`, `id`, `flags` and `data` (hex digits), each null where it could not be read. It may
add `bus`, `label`, a declared `length`, and a `problem` to report in place of the row.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from canc_runtime.errors import LogError
from canc_runtime.frames import (
    CLASSIC_BYTES,
    DEFAULT_CHANNEL,
    ERROR,
    EXTENDED,
    FD,
    FD_BYTES,
    MAX_EXTENDED_ID,
    MAX_NAMES,
    NORMAL,
    REMOTE,
    Frames,
)
from canc_runtime.logs.source import Source

DLC_BYTES = (0, 1, 2, 3, 4, 5, 6, 7, 8, 12, 16, 20, 24, 32, 48, 64)
# Three hex digits stay an 11-bit ID even above 7FF, as they do in other tools: real logs hold such IDs.
LARGEST_SHORT_ID = 0xFFF
LONGEST_NAME = 64  # of a bus or a label

_LARGEST_TIME = 1 << 61
_WORD_DIGITS = 16
_UNREADABLE = 255
_ATTACK = "attack"
_LABELS = dict.fromkeys(("", "0", "0.0", "r", "no", "false", "none", "benign"), NORMAL) | dict.fromkeys(
    ("1", "1.0", "t", "yes", "true"), _ATTACK
)


def flag(bit: int, condition: pl.Expr) -> pl.Expr:
    return condition.fill_null(False).cast(pl.UInt8) * bit


def microseconds(text: pl.Expr, per_unit: float = 1e6) -> pl.Expr:
    """Exact for whole microseconds until the year 2106."""
    return (text.cast(pl.Float64, strict=False) * per_unit).round().cast(pl.Int64, strict=False)


def channel_name(number: int) -> str:
    """The name of a channel that a format knows only by its number, counted from 0."""
    return f"can{number}"


def to_frames(rows: pl.LazyFrame, source: Source) -> Frames:
    """The sound rows as frames. The rest go to the source's account."""
    table = _with_words(rows).collect(engine="streaming")
    numbers = _Numbers.of(table)
    if not (sound := numbers.sound).all():
        problem = pl.Series(list(numbers.checks)).gather(
            np.argmin([check[~sound] for check in numbers.checks.values()], 0)
        )
        bad, table = table.filter(~sound), table.filter(sound)
        bad = bad.select("line", problem=pl.coalesce(*(["problem"] if "problem" in bad else []), problem))
        source.unreadable_lines(bad, table["line"][0] if len(table) else None)
        numbers = _Numbers.of(table)
    frames = _assemble(table, numbers, source)
    if len(frames) > 1 and source.unterminated and table["line"][-1] == source.last_line and _looks_cut(frames):
        source.unreadable_lines(table[-1:].with_columns(problem=pl.lit("cut")), table["line"][0])
        frames = _assemble(table[:-1], _Numbers.of(table[:-1]), source)
    return frames


def flawless_frames(rows: pl.LazyFrame, source: Source) -> Frames | None:
    """The frames if every row is sound, else None. It reports nothing, and needs no `line`."""
    table = _with_words(rows.with_columns(line=0)).collect()
    numbers = _Numbers.of(table)
    try:
        return _assemble(table, numbers, source) if numbers.sound.all() else None
    except LogError:
        return None


def _with_words(rows: pl.LazyFrame) -> pl.LazyFrame:
    data = pl.col("data")
    word = data.str.to_integer(base=16, dtype=pl.UInt64, strict=False)
    return rows.with_columns(word=word, digits=data.str.len_bytes(), signed=data.str.starts_with("+"))


@dataclass(frozen=True)
class _Numbers:
    """A table's numeric columns, and which rows pass each check."""

    time_us: NDArray[np.int64]
    id: NDArray[np.uint32]
    flags: NDArray[np.uint8]
    length: NDArray[np.uint8]
    digits: NDArray[np.uint8]
    checks: dict[str, NDArray[np.bool_]]

    @classmethod
    def of(cls, table: pl.DataFrame) -> _Numbers:
        def column(name: str, type: type[pl.DataType], unreadable: int) -> NDArray[Any]:
            return table[name].cast(type, strict=False).fill_null(unreadable).to_numpy()

        time_us, id = column("time_us", pl.Int64, _LARGEST_TIME), column("id", pl.UInt32, MAX_EXTENDED_ID + 1)
        flags, digits = column("flags", pl.UInt8, _UNREADABLE), column("digits", pl.UInt8, _UNREADABLE)
        length = size = digits >> 1
        if "length" in table:
            declared = np.where(table["length"].is_null().to_numpy(), size, column("length", pl.UInt8, _UNREADABLE))
            length = size if np.array_equal(declared, size) else _length(declared, size, flags)
        is_hex = np.ones(len(table), np.bool_)
        if table["word"].has_nulls() or table["signed"].any():
            doubtful = (table["word"].is_null() | table["signed"]).to_numpy() & (digits != 0)
            is_hex[doubtful] = table["data"].filter(doubtful).str.contains("^[0-9A-Fa-f]*$").fill_null(False)
        checks = {
            "the time is not readable": (time_us > -_LARGEST_TIME) & (time_us < _LARGEST_TIME),
            "the ID is not a CAN ID": id <= MAX_EXTENDED_ID,
            "a flag has a value that canc does not know": flags != _UNREADABLE,
            f"the data is not 0 to {FD_BYTES} whole bytes": is_hex & ((digits & 1) == 0) & (size <= FD_BYTES),
            "the length does not fit the data": (length <= size) | (((flags & REMOTE) != 0) & (length <= FD_BYTES)),
        }
        if "problem" in table:
            checks[""] = table["problem"].is_null().to_numpy()
        return cls(time_us, id, flags, length, digits, checks)

    @property
    def sound(self) -> NDArray[np.bool_]:
        return functools.reduce(np.logical_and, self.checks.values())


def _length(declared: NDArray[np.uint8], size: NDArray[np.uint8], flags: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """A logger may pad the data, give an FD frame's length as its code, or a classic frame a code above 8."""
    coded, is_code = np.array(DLC_BYTES, np.uint8)[declared & 15], (declared > CLASSIC_BYTES) & (declared < 16)
    classic = is_code & (((flags & REMOTE) != 0) | ((size == CLASSIC_BYTES) & ((flags & FD) == 0)))
    return np.select(
        [classic, is_code & (declared != size) & (coded <= size)], [np.uint8(CLASSIC_BYTES), coded], declared
    )


def _assemble(table: pl.DataFrame, numbers: _Numbers, source: Source) -> Frames:
    id, length, flags = numbers.id, numbers.length, numbers.flags
    flags = flags | (length > CLASSIC_BYTES) * np.uint8(FD)
    flags |= (id > LARGEST_SHORT_ID) * np.uint8(EXTENDED)
    flags &= ~(((flags & ERROR) != 0) * np.uint8(EXTENDED))
    bus, buses = _codes(table, "bus", source)
    label, classes = _codes(table, "label", source)
    data = _payloads(table, numbers.digits, length * ((flags & REMOTE) == 0))
    return Frames.of(
        numbers.time_us,
        id,
        data,
        length=length,
        flags=flags,
        bus=bus,
        label=label,
        buses=buses,
        classes=classes,
    )


def _payloads(table: pl.DataFrame, digits: NDArray[np.uint8], length: NDArray[np.uint8]) -> NDArray[np.uint8]:
    words = table["word"].fill_null(0).to_numpy() << ((_WORD_DIGITS - digits) << 2)
    data = words.byteswap(inplace=True).view(np.uint8).reshape(-1, CLASSIC_BYTES)
    if (long := digits > _WORD_DIGITS).any():
        padded = table["data"].filter(long).str.pad_end(2 * FD_BYTES, "0").str.join()[0]
        data = np.pad(data, ((0, 0), (0, FD_BYTES - CLASSIC_BYTES))) if length.max() > CLASSIC_BYTES else data
        data[long] = np.frombuffer(bytes.fromhex(padded), np.uint8).reshape(-1, FD_BYTES)[:, : data.shape[1]]
    if (digits > 2 * length).any():
        data = data * (np.arange(data.shape[1], dtype=np.uint8) < length[:, None])
    return data


def _codes(table: pl.DataFrame, column: str, source: Source) -> tuple[NDArray[np.uint8], list[str]]:
    """Number the distinct values of `bus` or `label`, once their spellings are made alike."""
    is_label = column == "label"
    if column not in table or not len(table):
        return np.zeros(1, np.uint8), [NORMAL if is_label else DEFAULT_CHANNEL]
    values = table[column].fill_null("")
    uniform = (values == values[0]).all()
    spellings = [values[0]] if uniform else values.unique(maintain_order=True).to_list()
    if len(spellings) > MAX_NAMES:
        raise source.error(f"there are more than {MAX_NAMES} different values of `{column}`, which is canc's limit")
    meanings = [(_label if is_label else bus_name)(text.strip().removeprefix("'")) for text in spellings]
    for text, name in zip(spellings, meanings, strict=True):
        if not name.isprintable() or len(name) > LONGEST_NAME:
            line = table.filter(values == text)["line"][0]
            raise source.error(f"{name[:LONGEST_NAME]!r} cannot be the name of a {column}", line)
    numbers, names = numbered(meanings, first=[NORMAL] if is_label else [])
    return numbers if uniform else numbers[values.cast(pl.Enum(spellings)).to_physical().to_numpy()], names


def numbered(meanings: Sequence[str], first: Sequence[str] = ()) -> tuple[NDArray[np.uint8], list[str]]:
    """The place of each among the distinct names, and those names."""
    names = list(dict.fromkeys([*first, *meanings]))
    return np.array([names.index(name) for name in meanings], np.uint8), names


def _label(text: str) -> str:
    return _LABELS.get(text.lower(), text.lower())


def bus_name(text: str) -> str:
    text = text.removesuffix(".0") if text[:-2].isdecimal() else text  # a spreadsheet's whole number
    return channel_name(int(text)) if text.isdecimal() and len(text) < LONGEST_NAME else text or DEFAULT_CHANNEL


def _looks_cut(frames: Frames) -> bool:
    """Whether a last line that parsed, but has no newline, lost the end of its data, its channel or its label."""
    earlier = frames[:-1]
    lengths = earlier.length[(earlier.stream == frames[-1:].stream) & (earlier.flags == frames.flags[-1])]
    if len(lengths) and frames.length[-1] < lengths.min():
        return True
    for codes, names in ((frames.label, frames.classes), (frames.bus, frames.buses)):
        name = names[codes[-1]]
        if codes[-1] not in codes[:-1] and any(other != name and other.startswith(name) for other in names):
            return True
    return False
