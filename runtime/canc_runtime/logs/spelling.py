"""Columns of frames as text, and as a table."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import polars as pl
from numpy.typing import ArrayLike, NDArray

from canc_runtime.frames import ERROR, EXTENDED, REMOTE, SECOND, Frames, format_id
from canc_runtime.logs.cells import flag_cells

_FRAMES_AT_ONCE = 1 << 18


def pieces(chunks: Iterable[Frames]) -> Iterator[Frames]:
    """Text takes ten times the memory of frames, so a long log is spelled a piece at a time."""
    return (piece for chunk in chunks for piece in chunk.pieces(_FRAMES_AT_ONCE))


def seconds(time_us: NDArray[np.int64]) -> pl.Series:
    """Exact decimal seconds."""
    return pl.Series(time_us).cast(pl.Decimal(38, 6)) / SECOND


def cells(codes: NDArray[np.uint8], names: Sequence[str]) -> pl.Series:
    """Names for a CSV. An apostrophe keeps a spreadsheet from running one as a formula; the readers drop it."""
    return pl.Series([f"'{name}" if name[:1] in "=+-@'" else name for name in names]).gather(codes)


def ids(frames: Frames, extra_bits: ArrayLike = 0) -> pl.Series:
    keys = pl.Series(
        (frames.id.astype(np.int64) | np.asarray(extra_bits)) << 1 | (frames.flags & (EXTENDED | ERROR) != 0)
    )
    distinct = keys.unique()
    return keys.replace_strict(distinct, [format_id(key >> 1, bool(key & 1)) for key in distinct])


def payloads(frames: Frames) -> pl.Series:
    digits = 2 * frames.data.shape[1]
    padded = np.frombuffer(frames.data.tobytes().hex().upper().encode(), f"S{digits}")
    lengths = np.where(frames.flags & REMOTE, 0, 2 * frames.length)
    return pl.Series(padded).cast(pl.String).str.head(pl.Series(lengths))


def names(codes: NDArray[np.uint8], choices: Sequence[str]) -> pl.Series:
    return pl.Series(choices, dtype=pl.String).gather(codes)


def frame_table(frames: Frames) -> pl.DataFrame:
    columns = {
        "time_us": pl.Series(frames.time_us),
        "bus": names(frames.bus, frames.buses),
        "id": pl.Series(frames.id),
        "flags": flag_cells(frames),
        "length": pl.Series(frames.length),
        "data": payloads(frames).str.decode("hex"),
        "label": names(frames.label, frames.classes),
    }
    return pl.DataFrame(columns)
