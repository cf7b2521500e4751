"""Delimited text: canc's own `time,id,data,label`, other tools' layouts by their headers, and Car-Hacking's."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, BinaryIO

import polars as pl

from canc_runtime.frames import EXTENDED, Frames
from canc_runtime.logs import spelling
from canc_runtime.logs.cells import CellReader, flag_cells
from canc_runtime.logs.delimited import REST, SEPARATORS, split_block, split_line, split_plain
from canc_runtime.logs.header import Layout, read_header, with_options
from canc_runtime.logs.rows import flawless_frames, to_frames
from canc_runtime.logs.source import Source

_MOST_LINES_ABOVE = 100
_CAR_HACKING = re.compile(r"(?i)\d+[.,]\d+ [0-9a-f]{1,8} [0-8]((?: [0-9a-f]{1,2})*)( [RT])?")
_UNIT = r"(?i)[\[(]?(?:s|secs?|seconds)[\])]?"
_MAPPING = "name them, like --column time=1 --column id=2 --column data=3 (in a spec, time_column = 1)"


@dataclass(frozen=True)
class _Table:
    separator: str
    layout: Layout
    header_line: int  # from 1; 0 if there is none
    header: list[str]
    label_follows_data: bool = False  # in rows as long as their data, as in Car-Hacking


def matches(source: Source) -> bool:
    text = "".join(source.head_lines)
    return bool(source.options.columns) or (
        text.count("\ufffd") < len(text) / 10 and bool(re.search(r"\w\"? *[,;\t|]", text))
    )


def read(source: Source) -> Iterator[Frames]:
    table = _find_table(source)
    source.header_seen = bool(table.header_line)
    table.layout.decimal_commas = table.separator == ";"
    reader = CellReader(table.layout, source)
    titles = [
        n for n, line in enumerate(source.head_lines[: max(table.header_line - 1, 0)], 1) if re.search(r"\w", line)
    ]
    if titles:
        source.note(f"skipped {len(titles)} title line(s) above the header", titles[0])
    for block in source.frames_or_lines(lambda block: _plain_frames(block, table, reader, source)):
        if isinstance(block, Frames):
            yield reader.past_midnight(block)
            continue
        if block["line"][0] <= table.header_line:
            block = block[table.header_line - block["line"][0] + 1 :]
        if table.header_line:  # files joined end to end repeat it
            block = block.filter(pl.col("text") != source.head_lines[table.header_line - 1])
        cells = _cells(block, table)
        if not source.frames_read and len(cells) > 1 and re.fullmatch(_UNIT, cells["time"][0] or ""):
            cells = cells[1:]  # a row of units under the header
        if len(cells):
            yield reader.past_midnight(to_frames(reader.rows(cells), source))


def _plain_frames(block: bytes, table: _Table, reader: CellReader, source: Source) -> Frames | None:
    roles = table.layout.roles
    if not table.header or table.layout.byte_columns or reader.time_type is None or b"#" in block:
        return None
    role_at = {at: role for role, at in roles.items()}
    schema: dict[str, type[pl.DataType]] = {role_at.get(at, f"cell_{at}"): pl.String for at in range(len(table.header))}
    cells = (
        split_plain(block, table.separator, schema | {"time": reader.time_type})
        if roles.keys() <= schema.keys()
        else None
    )
    return None if cells is None else flawless_frames(reader.rows_like_latest(cells), source)


def _find_table(source: Source) -> _Table:
    options, nearest = source.options, None
    lines = [(n, line) for n, line in enumerate(source.head_lines[:_MOST_LINES_ABOVE], 1) if re.search(r"\w", line)]
    for number, line in lines:
        for separator in (separator for separator in SEPARATORS if separator in line):
            cells = split_line(line, separator)
            layout = read_header(cells, options)
            is_data = any(re.fullmatch(r"[-+\d][\d.,:/ TZeE+-]*", cells[at]) for at in layout.roles.values())
            if not layout.missing and set(options.columns) <= {*layout.roles, "data"}:
                data = layout.roles.get("data")
                if is_data and data == max(layout.roles.values()) and re.fullmatch(r"(0x)?\w{1,3}", cells[data]):
                    layout.byte_columns = [layout.roles.pop("data")]  # a cell for each byte, to the end of the row
                header = [] if is_data else cells
                return _Table(separator, layout, 0 if is_data else number, header, _label_wanders(layout, source))
            if (
                not options.columns
                and (match := _CAR_HACKING.fullmatch(" ".join(filter(None, cells))))
                and separator != " "
            ):
                layout = Layout({"time": 0, "id": 1, "length": 2}, [3], {"time": "s", "id": "hex", "data": "hex"})
                return _Table(separator, with_options(layout, options), 0, [], label_follows_data=bool(match[2]))
            if nearest is None or (len(layout.roles), separator != " ") > (len(nearest[2].roles), nearest[3] != " "):
                nearest = (number, cells, layout, separator)
    if nearest is None:
        raise source.error("this is not a log that canc knows, nor a table")
    number, cells, layout, _ = nearest
    wanted = [
        f"{role} = {name}" for role, name in options.columns.items() if role not in layout.roles
    ] or layout.missing
    shown = ", ".join(repr(cell[:30]) for cell in cells[:12])
    raise source.error(f"cannot find the columns for {', '.join(wanted)} among {shown}; {_MAPPING}", number)


def _label_wanders(layout: Layout, source: Source) -> bool:
    """Whether this is Car-Hacking's layout with a header added, where a short frame pulls its label to the left."""
    last = max(layout.roles.values())
    if not layout.byte_columns or not layout.roles.get("label") == last == max(layout.byte_columns) + 1:
        return False
    rows = [line for line in source.head_lines if re.match(r"\W*\d", line)]
    return 2 * sum(bool(re.search(r"(?i)\W[RT]\W*$", row)) for row in rows) > len(rows)


def _cells(block: pl.DataFrame, table: _Table) -> pl.DataFrame:
    """One text column for each role."""
    roles, byte_columns = dict(table.layout.roles), table.layout.byte_columns
    if table.label_follows_data:
        roles.pop("label", None)
    named = max((at + 1 for at, name in enumerate(table.header) if name), default=0)
    # Bytes in the last columns are taken together, as an FD frame has more of them than the header names.
    bytes_last = byte_columns and min(byte_columns) > max(roles.values())
    bytes_last = bytes_last and (table.label_follows_data or max(byte_columns) + 1 >= named)
    count = min(byte_columns) if bytes_last else max(named, *(at + 1 for at in (*roles.values(), *byte_columns)))
    names = [f"cell_{at}" for at in range(count)]
    columns = {role: pl.col(names[at]) for role, at in roles.items()}
    rest = pl.col(REST)
    # A label or a channel at the end of a row must not vanish unnoticed; an empty payload may.
    needed = max(at for role, at in roles.items() if role not in ("data", "flags"))
    problem: Any = pl.when(pl.col(names[needed]).is_null()).then(pl.lit("this row has too few cells"))
    if table.label_follows_data:
        rest = rest.str.strip_chars_end(" ,;|\t")
        columns |= {"label": rest.str.tail(1), "data": rest.str.head(-1)}
        problem = problem.when(~rest.str.contains(r"(?i)\b[RT]$").fill_null(False)).then(
            pl.lit("this row has no R or T")
        )
    elif bytes_last:
        columns["data"] = rest.fill_null("")
    else:
        if byte_columns:
            columns["data"] = pl.concat_str([names[at] for at in byte_columns], separator=" ", ignore_nulls=True)
        if table.header:
            problem = problem.when(rest.str.contains(r"[^\s,;|]")).then(
                pl.lit("this row has more cells than the header")
            )
    cells = split_block(block, table.separator, names)
    return cells.select("line", problem=problem, **columns).collect(engine="streaming")


def write(chunks: Iterable[Frames], file: BinaryIO) -> None:
    for number, frames in enumerate(spelling.pieces(chunks)):
        columns = {
            "time": spelling.seconds(frames.time_us),
            "id": spelling.ids(frames),
            "data": spelling.payloads(frames).replace("", None),
            "label": spelling.cells(frames.label, frames.classes),
            "bus": spelling.cells(frames.bus, frames.buses),
            "length": pl.Series(frames.length),
            "flags": flag_cells(frames, without=EXTENDED).replace("", None),  # eight digits say it
        }
        pl.DataFrame(columns).write_csv(file, include_header=number == 0)
