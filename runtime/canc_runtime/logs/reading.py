"""Reading `candump -L` text and `time,id,data,label` CSV, plain or gzipped."""

from __future__ import annotations

import gzip
import zlib
from collections.abc import Iterator
from os import PathLike
from pathlib import Path

import numpy as np
import polars as pl

from canc_runtime.errors import LogError
from canc_runtime.frames import DEFAULT_CHANNEL, EXTENDED, FD, NORMAL, REMOTE, SECOND, Frames

_BLOCK_BYTES = 16 << 20
_DATA = r"(?<data>(?:[0-9A-Fa-f]{2}){0,64})"
_ID = r"(?<id>[01]?[0-9A-Fa-f]{1,7})"
_CANDUMP = rf"^\((?<time>-?\d+\.\d+)\) (?<bus>\S+) {_ID}#(?<kind>R\d?|#[0-9A-Fa-f])?{_DATA}$"
_CSV = rf"^(?<time>-?\d+(?:\.\d+)?),{_ID},{_DATA},(?<label>[^,]+)$"


def read_log(path: str | PathLike[str]) -> Frames:
    return Frames.concatenate(list(read_chunks(path)))


def read_chunks(path: str | PathLike[str]) -> Iterator[Frames]:
    pattern, first_line, found = None, 1, False
    for block in _blocks(Path(path)):
        lines = pl.Series("text", block.decode(errors="replace").splitlines()).to_frame()
        lines = lines.with_row_index("line", first_line)
        first_line += len(lines)
        if pattern is None:
            pattern = _CSV if lines["text"][0] == "time,id,data,label" else _CANDUMP
            lines = lines[1:] if pattern == _CSV else lines
        rows = (
            lines.filter(pl.col("text") != "").with_columns(pl.col("text").str.extract_groups(pattern)).unnest("text")
        )
        if rows["time"].has_nulls():
            raise LogError(f"{path}:{rows.filter(pl.col('time').is_null())['line'][0]}: this line is not a frame")
        if len(rows):
            found = True
            yield _frames(rows)
    if not found:
        raise LogError(f"{path} holds no frames")


def _blocks(path: Path) -> Iterator[bytes]:
    try:
        with path.open("rb") as raw:
            file = gzip.GzipFile(fileobj=raw) if raw.peek(2)[:2] == b"\x1f\x8b" else raw
            while block := file.read(_BLOCK_BYTES):
                yield block + file.readline(_BLOCK_BYTES)
    except (OSError, EOFError, zlib.error) as error:
        raise LogError(f"cannot read {path}: {getattr(error, 'strerror', None) or error}") from None


def _frames(rows: pl.DataFrame) -> Frames:
    defaults = {"bus": DEFAULT_CHANNEL, "label": NORMAL, "kind": ""}
    rows = rows.with_columns(pl.lit(value).alias(name) for name, value in defaults.items() if name not in rows)
    id = rows["id"].str.to_integer(base=16).to_numpy()
    length = rows["data"].str.len_bytes().to_numpy() // 2
    width = 8 if length.max() <= 8 else 64
    kind = rows["kind"].fill_null("")
    extended = (rows["id"].str.len_bytes() > 4).to_numpy() | (id > 0xFFF)
    fd = kind.str.starts_with("#").to_numpy() | (length > 8)
    buses = rows["bus"].unique(maintain_order=True).to_list()
    classes = list(dict.fromkeys([NORMAL, *rows["label"].unique(maintain_order=True)]))
    return Frames.of(
        (rows["time"].cast(pl.Float64) * SECOND).round().to_numpy(),
        id,
        np.frombuffer(bytes.fromhex(rows["data"].str.pad_end(2 * width, "0").str.join()[0]), np.uint8).reshape(
            -1, width
        ),
        length=length,
        flags=extended * EXTENDED | fd * FD | kind.str.starts_with("R").to_numpy() * REMOTE,
        bus=rows["bus"].cast(pl.Enum(buses)).to_physical().to_numpy(),
        label=rows["label"].cast(pl.Enum(classes)).to_physical().to_numpy(),
        buses=buses,
        classes=classes,
    )
