"""Tables of numbers, as spreadsheets and people save them."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection
from pathlib import Path

import polars as pl

from canc_runtime.errors import LogError
from canc_runtime.files import StrPath
from canc_runtime.logs.delimited import REST, SEPARATORS, number_marks, split_block, split_line
from canc_runtime.logs.formats import parquet
from canc_runtime.logs.source import Source, open_source
from canc_runtime.read_options import ReadOptions

_MISSING = ("", "na", "n/a", "#n/a", "nan", "null", "none", "-", "?")
_NUMBER = re.compile(r"[-+]?[\d.,]*\d[\d.,]*(?:[eE][-+]?\d+)?")
_FORMULA = r"^[=+\-@']"
_SAMPLE_LINES = 200


def read_table(path: StrPath, text: Collection[str] = ()) -> pl.DataFrame:
    """A column of mostly numbers is numeric, with null where a value is missing. Names are lower-cased.

    The columns named in `text` may mix words and numbers.
    """
    with open_source(Path(path), ReadOptions(), lambda _: None) as source:
        if parquet.matches(source):
            return _read_parquet(source)
        separator, names, first_line = _find_layout(source)
        blocks = [split_block(block.filter(pl.col("line") >= first_line), separator, names) for block in source.lines()]
        cells = pl.concat(blocks).collect()
    if cells.is_empty():
        raise source.error("the table has no rows")
    ragged = cells.filter(pl.col(names[-1]).is_null() | pl.col(REST).str.contains(r"[^\s,;|]"))
    if len(ragged):
        raise source.error(f"this row does not have the table's {len(names)} cells", ragged["line"][0])
    marks = number_marks(pl.concat([cells[name].head(_SAMPLE_LINES) for name in names]))
    columns = (cells[name] if name[1:] in text else _typed(cells[name], cells["line"], marks, source) for name in names)
    return pl.DataFrame([column.alias(column.name.removeprefix(":")) for column in columns])


def tidy_table(table: pl.DataFrame, name: str) -> pl.DataFrame:
    """A table with typed columns, as `read_table` gives one. Times become seconds."""
    if table.is_empty():
        raise LogError(f"{name}: the table has no rows")
    columns = []
    for column, header in zip(table, _distinct([header.strip().lower() for header in table.columns]), strict=True):
        if column.dtype == pl.Time:
            column = column.cast(pl.Duration("us"))
        if column.dtype.is_temporal():
            column = (column.dt.total_microseconds() if column.dtype == pl.Duration else column.dt.epoch("us")) / 1e6
        elif column.dtype == pl.Boolean or column.dtype.is_decimal():
            column = column.cast(pl.Float64)
        elif column.dtype in (pl.Categorical, pl.Enum):
            column = column.cast(pl.String)
        if column.dtype.is_numeric() or column.dtype == pl.String:
            columns.append((column.fill_nan(None) if column.dtype.is_float() else column).alias(header))
    return pl.DataFrame(columns)


def as_text(column: pl.Series) -> pl.Series:
    """Cells as they are compared: lower-cased, 3.0 as 3, and null where empty."""
    cells = column.cast(pl.String).str.strip_chars().str.to_lowercase().str.replace(r"^(-?\d+)[.,]0+$", "${1}")
    return cells.replace("", None)


def spreadsheet_safe(table: pl.DataFrame) -> pl.DataFrame:
    """An apostrophe keeps a spreadsheet from running a cell or a header as a formula."""
    cells = table.with_columns(pl.selectors.string().str.replace(_FORMULA, "'${0}"))
    return cells.rename(lambda name: re.sub(_FORMULA, r"'\g<0>", name))


def _read_parquet(source: Source) -> pl.DataFrame:
    try:
        return tidy_table(pl.read_parquet(source.rewound().read()), str(source.path))
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        raise source.error(f"this Parquet file is damaged or cut off: {str(error).splitlines()[0]}") from None


def _distinct(names: list[str]) -> list[str]:
    """A repeated name gets `.1`, `.2` and so on, as pandas gives it."""
    taken: dict[str, None] = {}
    for name in names:
        numbered = (f"{name}.{number}" if number else name for number in range(len(names)))
        taken[next(candidate for candidate in numbered if candidate not in taken)] = None
    return list(taken)


def _find_layout(source: Source) -> tuple[str, list[str], int]:
    """The separator, the columns' names behind a colon that keeps them apart from ours, and the first row's line."""
    lines = [(n, line) for n, line in enumerate(source.head_lines[:_SAMPLE_LINES], 1) if re.search(r"\w", line)]
    if not lines:
        raise source.error("the table is empty")
    # A comma can also be a decimal mark, and a space part of a name, so both come after the others.
    separator = next((mark for mark in sorted(SEPARATORS, key=", ".find) if mark in lines[-1][1]), ",")
    rows = [(number, split_line(line, separator)) for number, line in lines]
    width = Counter(len(cells) for _, cells in reversed(rows)).most_common(1)[0][0]
    filled = [(n, cells) for n, cells in rows if len(cells) == width and 2 * sum(map(bool, cells)) > min(width, 3)]
    number, cells = (filled or rows)[0]
    if any(map(_NUMBER.fullmatch, cells)):
        return separator, [f":column_{place}" for place in range(1, width + 1)], number
    names = [cell.lower() or f"column_{place}" for place, cell in enumerate(cells, 1)]
    while len(names) > 1 and not cells[len(names) - 1]:
        names.pop()
    return separator, [f":{name}" for name in _distinct(names)], number + 1


def _typed(cells: pl.Series, lines: pl.Series, marks: dict[str, str], source: Source) -> pl.Series:
    missing = cells.str.to_lowercase().is_in(_MISSING)
    numbers = (cells.str.replace_many(marks) if marks else cells).cast(pl.Float64, strict=False)
    words = numbers.is_null() & ~missing
    if 2 * words.sum() > (~missing).sum():
        return cells
    if words.any():
        problem = f"{cells.filter(words)[0][:40]!r} in column {cells.name[1:]!r} is not a number"
        raise source.error(problem, lines.filter(words)[0])
    return numbers.fill_nan(None)
