"""Parquet tables. Columns are found by name, as in a CSV; a typed column needs no unit or base."""

from __future__ import annotations

import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

import polars as pl

from canc_runtime.frames import Frames
from canc_runtime.logs import spelling
from canc_runtime.logs.cells import CellReader
from canc_runtime.logs.header import OWN_COLUMNS, Layout, read_header
from canc_runtime.logs.places import local_file
from canc_runtime.logs.rows import to_frames
from canc_runtime.logs.source import Source

_ROWS_A_CHUNK = 1 << 18


def matches(source: Source) -> bool:
    return source.head.startswith(b"PAR1")


def read(source: Source) -> Iterator[Frames]:
    if source.compressed or not local_file(source.path).is_file():
        raise source.error("Parquet must be a plain file; gunzip it or save it first")
    try:
        table = pl.scan_parquet(local_file(source.path).resolve(), glob=False, hive_partitioning=False)
        schema = table.collect_schema()
        layout = read_header(schema.names(), source.options)
        if layout.missing:
            raise source.error(
                f"cannot find the columns for {', '.join(layout.missing)} among {', '.join(schema.names()[:12])}; "
                "name them, like --column id=NAME (in a spec, id_column)"
            )
        cells, reader = table.select(**_as_text(schema, layout)), CellReader(layout, source)
        source.header_seen = True
        rows = table.select(pl.len()).collect().item()
        for start in range(0, rows, _ROWS_A_CHUNK):
            source.share_read = min(1, (start + _ROWS_A_CHUNK) / rows)
            chunk = cells.slice(start, _ROWS_A_CHUNK).with_row_index("line", start + 1).collect()
            yield reader.past_midnight(to_frames(reader.rows(chunk), source))
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        raise source.error(f"this Parquet file is damaged or cut off: {str(error).splitlines()[0]}") from None


def _as_text(schema: pl.Schema, layout: Layout) -> dict[str, pl.Expr]:
    """Spell each role's column as text, and state in `layout` what its type settles."""
    columns, types = {}, schema.dtypes()
    for role, at in layout.roles.items():
        column, type = pl.nth(at), types[at]
        if type == pl.Time:
            column = column.dt.to_string("%H:%M:%S%.f")
        elif role == "time" and type.is_temporal():
            column = column.dt.total_microseconds() if type == pl.Duration else column.dt.epoch("us")
            layout.stated["time"] = "us"
        elif role == "data" and type == pl.Binary:  # in other columns it is text that a writer left unmarked
            column = column.bin.encode("hex")
        elif isinstance(type, pl.List | pl.Array):
            column = _unsigned(column, type).cast(pl.List(pl.String)).list.join(" ")
            layout.stated.setdefault(role, "decimal" if pl.Series(dtype=type.inner).dtype.is_numeric() else "hex")
        elif role == "id" and type.is_numeric():
            column = column if type.is_integer() else column.cast(pl.String).str.strip_suffix(".0")
            layout.stated.setdefault("id", "decimal")
        elif role == "data" and type.is_numeric():
            column = pl.lit("?")  # one number cannot say how many bytes it has
        columns[role] = column.cast(pl.String).fill_null("")  # a null is an empty cell
    if layout.byte_columns:
        each_byte = (_unsigned(pl.nth(at), types[at]) for at in layout.byte_columns)
        columns["data"] = pl.concat_str(each_byte, separator=" ", ignore_nulls=True)
        if types[layout.byte_columns[0]].is_numeric():
            layout.stated.setdefault("data", "decimal")
    return columns


def _unsigned(column: pl.Expr, type: pl.DataType) -> pl.Expr:
    """Java's and Spark's bytes are signed."""
    if isinstance(type, pl.List | pl.Array) and type.inner == pl.Int8:
        return column.cast(pl.List(pl.UInt8), wrap_numerical=True)
    return column.cast(pl.UInt8, wrap_numerical=True) if type == pl.Int8 else column


def write(chunks: Iterable[Frames], file: BinaryIO) -> None:
    # polars writes Parquet from a query and not piece by piece, so the pieces wait on disk.
    with tempfile.TemporaryDirectory() as folder:
        parts = []
        for number, frames in enumerate(spelling.pieces(chunks)):
            table = spelling.frame_table(frames).with_columns(time=pl.col("time_us").cast(pl.Duration("us")))
            parts.append(Path(folder, f"{number}.parquet"))
            table.select(OWN_COLUMNS).write_parquet(parts[-1], compression="lz4")
        pl.scan_parquet(parts, glob=False).sink_parquet(file)
