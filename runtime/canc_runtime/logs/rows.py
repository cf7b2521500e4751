"""From a reader's columns to frames. Every text and table format ends here, and so shares these checks.

A reader gives `line`, `time_us`, `id`, `flags` and `data` (hex digits), each null where it could not be read. It may
add `bus`, `label`, a declared `length`, and a `problem` to report in place of the row.
"""

from __future__ import annotations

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

_LONGEST_NAME = 64
_LARGEST_TIME = 1 << 61
_WORD_DIGITS = 16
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
    table = _measured(rows).collect(engine="streaming")
    checks = _checks(table)
    if not (is_sound := _is_sound(table, checks)).all():
        problems = [pl.when(~check.fill_null(False)).then(pl.lit(text)) for text, check in checks.items()]
        stated = ["problem"] if "problem" in table else []
        bad, table = table.filter(~is_sound), table.filter(is_sound)
        bad = bad.select("line", problem=pl.coalesce(*stated, *problems))
        source.unreadable_lines(bad, table["line"][0] if len(table) else None)
    frames = _assemble(table, source)
    if len(frames) > 1 and source.unterminated and table["line"][-1] == source.last_line and _looks_cut(frames):
        source.unreadable_lines(table[-1:].with_columns(problem=pl.lit("cut")), table["line"][0])
        frames = _assemble(table[:-1], source)
    return frames


def flawless_frames(rows: pl.LazyFrame, source: Source) -> Frames | None:
    """The frames if every row is sound, else None. It reports nothing, and needs no `line`."""
    table = _measured(rows.with_columns(line=0)).collect()
    try:
        return _assemble(table, source) if _is_sound(table, _checks(table)).all() else None
    except LogError:
        return None


def _measured(rows: pl.LazyFrame) -> pl.LazyFrame:
    digits, remote = pl.col("digits"), (pl.col("flags") & REMOTE) != 0
    length = size = digits // 2
    if "length" in rows.collect_schema():  # a logger may pad the data, and a classic frame's code may be above 8
        declared = pl.col("length").fill_null(size)
        coded = pl.lit(pl.Series(DLC_BYTES)).gather(declared.clip(0, 15))
        long_code = declared.is_between(9, 15)
        length = (
            pl.when(remote | (long_code & (size == CLASSIC_BYTES) & ((pl.col("flags") & FD) == 0)))
            .then(declared.clip(upper_bound=CLASSIC_BYTES))
            .otherwise(pl.when(long_code & (declared != size) & (coded <= size)).then(coded).otherwise(declared))
        )
    data = pl.col("data")
    word = data.str.to_integer(base=16, dtype=pl.UInt64, strict=False)
    return rows.with_columns(word=word, digits=data.str.len_bytes()).with_columns(length=length)


def _checks(table: pl.DataFrame) -> dict[str, pl.Expr]:
    digits, length, data = pl.col("digits"), pl.col("length"), pl.col("data")
    if (table["digits"] > _WORD_DIGITS).any():
        is_hex = data.str.contains("^[0-9A-Fa-f]*$")
    else:
        is_hex = (digits == 0) | (pl.col("word").is_not_null() & ~data.str.starts_with("+"))
    return {
        "the time is not readable": pl.col("time_us").is_between(-_LARGEST_TIME, _LARGEST_TIME),
        "the ID is not a CAN ID": pl.col("id").is_between(0, MAX_EXTENDED_ID),
        "the data is not whole bytes": is_hex & ((digits & 1) == 0),
        f"the length is not 0 to {FD_BYTES}": length.is_between(0, FD_BYTES) & (digits <= 2 * FD_BYTES),
        "the data is shorter than the length says": (2 * length <= digits) | ((pl.col("flags") & REMOTE) != 0),
    }


def _is_sound(table: pl.DataFrame, checks: dict[str, pl.Expr]) -> pl.Series:
    no_problem = [pl.col("problem").is_null()] if "problem" in table else []
    return table.select(pl.all_horizontal(*checks.values(), *no_problem).fill_null(False)).to_series()


def _assemble(table: pl.DataFrame, source: Source) -> Frames:
    id, length = table["id"].cast(pl.UInt32).to_numpy(), table["length"].cast(pl.UInt8).to_numpy()
    flags = table["flags"].cast(pl.UInt8).to_numpy()
    flags = flags | (length > CLASSIC_BYTES) * np.uint8(FD)
    flags |= (id > LARGEST_SHORT_ID) * np.uint8(EXTENDED)
    flags &= ~(((flags & ERROR) != 0) * np.uint8(EXTENDED))
    bus, buses = _codes(table, "bus", source)
    label, classes = _codes(table, "label", source)
    data = _payloads(table, np.where(flags & REMOTE, 0, length))
    return Frames.of(
        table["time_us"].to_numpy(),
        id,
        data,
        length=length,
        flags=flags,
        bus=bus,
        label=label,
        buses=buses,
        classes=classes,
    )


def _payloads(table: pl.DataFrame, length: NDArray[np.uint8]) -> NDArray[np.uint8]:
    digits = table["digits"].to_numpy()
    if digits.max(initial=0) <= _WORD_DIGITS:
        words = table["word"].fill_null(0).to_numpy() << ((_WORD_DIGITS - digits.astype(np.uint8)) << 2)
        data = words.byteswap().view(np.uint8).reshape(-1, CLASSIC_BYTES)
    else:
        padded = table["data"].str.pad_end(2 * FD_BYTES, "0").str.join()[0]
        data = np.frombuffer(bytes.fromhex(padded), np.uint8).reshape(-1, FD_BYTES)
        data = data if length.max() > CLASSIC_BYTES else data[:, :CLASSIC_BYTES]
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
    meanings = [(_label if is_label else _bus)(text.strip().removeprefix("'")) for text in spellings]
    for text, name in zip(spellings, meanings, strict=True):
        if not name.isprintable() or len(name) > _LONGEST_NAME:
            line = table.filter(values == text)["line"][0]
            raise source.error(f"{name[:_LONGEST_NAME]!r} cannot be the name of a {column}", line)
    names = list(dict.fromkeys([NORMAL, *meanings] if is_label else meanings))
    numbers = np.array([names.index(name) for name in meanings], np.uint8)
    return numbers if uniform else numbers[values.cast(pl.Enum(spellings)).to_physical().to_numpy()], names


def _label(text: str) -> str:
    return _LABELS.get(text.lower(), text.lower())


def _bus(text: str) -> str:
    return channel_name(int(text)) if text.isdecimal() and len(text) < _LONGEST_NAME else text or DEFAULT_CHANNEL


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
