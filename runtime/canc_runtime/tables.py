"""Tables of numbers, as spreadsheets and people save them."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection
from pathlib import Path

import polars as pl

from canc_runtime.errors import LogError
from canc_runtime.files import StrPath
from canc_runtime.logs.delimited import REST, SEPARATORS, doubtful_number, number_marks, split_block, split_line
from canc_runtime.logs.formats import parquet
from canc_runtime.logs.source import Source, open_source
from canc_runtime.read_options import ReadOptions

_MISSING = ("", "na", "n/a", "#n/a", "nan", "null", "none", "-", "?")
_NUMBER = re.compile(r"[-+]?[\d.,]*\d[\d.,]*(?:[eE][-+]?\d+)?")
_FORMULA = r"^[=+\-@']"
_TOTAL = re.compile(r"(?:grand )?totals?:?|sum:?", re.IGNORECASE)
_PACKED = {
    rb"PK\x03\x04": "a zip archive or a workbook",
    rb"BZh\d1AY": "bzip2 data",
    rb"\xfd7zXZ": "xz data",
    rb"\x28\xb5\x2f\xfd": "zstd data",
    rb"\xd0\xcf\x11\xe0": "a workbook",
}
_SAMPLE_LINES = 200
_MOST_CELLS = 100_000_000


def read_table(path: StrPath, text: Collection[str] = (), numbers: Collection[str] | None = None) -> pl.DataFrame:
    """A column of mostly numbers is numeric, with null where a value is missing. Names are lower-cased.

    In a text file, the columns named in `text` stay text, and so do all but `numbers` if that is given.
    """
    with open_source(Path(path), ReadOptions(), lambda _: None) as source:
        if parquet.matches(source):
            return _read_parquet(source)
        if packed := next((kind for magic, kind in _PACKED.items() if re.match(magic, source.head)), None):
            raise source.error(f"this is {packed}; a table must be CSV or Parquet, plain or gzipped")
        separator, names, first_line = _find_layout(source)
        blocks = []
        for block in source.lines():
            _require_room(int(block["line"][-1]) * len(names), source)
            blocks.append(split_block(block.filter(pl.col("line") >= first_line), separator, names))
        cells = pl.concat(blocks).collect()
    if cells.is_empty():
        raise source.error("the table has no rows")
    ragged = cells.filter(pl.col(names[-1]).is_null() | pl.col(REST).str.contains(r"[^\s,;|]"))
    if len(ragged):
        problem = f"this row does not have the table's {len(names)} cells"
        raise source.error(f"{problem}; the header and each row must be one line", ragged["line"][0])
    cells = _without_units_and_totals(cells, names, source)
    sample = pl.concat([_telling(cells[name]) for name in names])
    if separator != ";" and (doubtful := doubtful_number(sample)):  # semicolons come with decimal commas
        raise source.error(
            f"the comma in {doubtful!r} could mark thousands or decimals; save the table with decimal points and "
            "no thousands marks"
        )
    marks = number_marks(sample)
    parsed = {name for name in names if name[1:] not in text and (numbers is None or name[1:] in numbers)}
    columns = (_typed(cells[name], cells["line"], marks, source) if name in parsed else cells[name] for name in names)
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
    distinct = column.unique()
    cells = distinct.cast(pl.String).str.normalize("NFKC").str.replace_all(r"^[\s\x00]+|[\s\x00]+$", "")
    cells = cells.str.to_lowercase().str.replace(r"^(-?\d+)[.,]0+$", "${1}").replace("", None)
    return column.replace_strict(distinct, cells, return_dtype=pl.String)


def spreadsheet_safe(table: pl.DataFrame) -> pl.DataFrame:
    """An apostrophe keeps a spreadsheet from running a cell or a header as a formula."""
    cells = table.with_columns(pl.selectors.string().str.replace(_FORMULA, "'${0}"))
    return cells.rename(lambda name: re.sub(_FORMULA, r"'\g<0>", name))


def _read_parquet(source: Source) -> pl.DataFrame:
    try:
        table = pl.scan_parquet(source.rewound().read())
        _require_room(table.select(pl.len()).collect().item() * len(table.collect_schema()), source)
        return tidy_table(table.collect(), str(source.path))
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        raise source.error(f"this Parquet file is damaged or cut off: {str(error).splitlines()[0]}") from None


def _require_room(cells: int, source: Source) -> None:
    if cells > _MOST_CELLS:
        raise source.error(f"a table holds at most {_MOST_CELLS:,} cells; split it into several files")


def _telling(cells: pl.Series) -> pl.Series:
    """The first cells of a column, and the first with a comma, however far down."""
    return pl.concat(
        [cells.head(_SAMPLE_LINES), cells.filter(cells.str.contains(",", literal=True)).head(_SAMPLE_LINES)]
    )


def _without_units_and_totals(cells: pl.DataFrame, names: list[str], source: Source) -> pl.DataFrame:
    """A first row with no number above one with some, and a last row that calls itself a total."""

    def has_number(row: int) -> bool:
        return any(_NUMBER.fullmatch(cells[name][row]) for name in names)

    if len(cells) > 1 and not has_number(0) and has_number(1):
        source.note("skipped this row, which has no numbers", cells["line"][0])
        cells = cells[1:]
    first = cells[names[0]]
    if len(cells) > 1 and _TOTAL.fullmatch(first[-1]) and (first == first[-1]).sum() == 1:
        source.note("skipped this row of totals", cells["line"][-1])
        cells = cells[:-1]
    return cells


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
    numbers = cells.str.replace_many(marks | {"\N{MINUS SIGN}": "-"}).cast(pl.Float64, strict=False)
    words = numbers.is_null() & ~missing
    if 2 * words.sum() > (~missing).sum():
        return cells
    if words.any():
        problem = f"{cells.filter(words)[0][:40]!r} in column {cells.name[1:]!r} is not a number"
        raise source.error(problem, lines.filter(words)[0])
    return numbers.fill_nan(None)
