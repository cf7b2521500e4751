"""Splitting lines into cells, however a spreadsheet or a person separated and quoted them."""

from __future__ import annotations

import re
from collections.abc import Sequence

import numpy as np
import polars as pl

SEPARATORS = (",", ";", "\t", "|", " ")
REST = "rest"

_MARK = "\x1f"


def split_line(line: str, separator: str) -> list[str]:
    cells = re.findall(_cell_pattern(separator), line.strip(" ") + separator)
    return [(quoted.replace('""', '"') or bare).strip() for quoted, bare in cells]


def split_block(block: pl.DataFrame, separator: str, names: Sequence[str]) -> pl.LazyFrame:
    """`line`, a column for each name, and the unsplit `rest`. Blank rows and comments are left out, but not #REF!."""
    text, lines = pl.col("text"), block.lazy()
    untidy = text.str.contains_any(['"', " ", "#", separator * 3]) | (text.str.len_bytes() < len(names))
    if lines.select(untidy.any()).collect(engine="streaming").item():
        lines = lines.filter(~text.str.contains(r'^[\s,;|"]*$|^\s*#(?:$|[^A-Z]|[A-Z][a-z])'))
        if block["text"].str.contains('"', literal=True).any() or separator == " ":
            marked = (text.str.strip_chars(" ") + separator).str.replace_all(
                _cell_pattern(separator), "${1}${2}" + _MARK
            )
            lines, separator = lines.with_columns(marked.str.replace_all('""', '"', literal=True)), _MARK
        cells = text.str.splitn(separator, len(names) + 1).struct.rename_fields([*names, REST])
        rest = pl.col(REST).str.replace_all(_MARK, ",", literal=True)
        return lines.select("line", cells.struct.unnest()).with_columns(pl.col(names).str.strip_chars(), rest)
    return lines.select(
        "line", text.str.splitn(separator, len(names) + 1).struct.rename_fields([*names, REST]).struct.unnest()
    )


def split_plain(block: bytes, separator: str, schema: dict[str, type[pl.DataType]]) -> pl.DataFrame | None:
    """The cells, much faster, if every line has exactly those of `schema` and no quotes."""
    cells = None if b'"' in block else _read_plain(block, separator, schema)
    separators = np.count_nonzero(np.frombuffer(block, np.uint8) == ord(separator))
    return cells if cells is not None and separators == len(cells) * (len(schema) - 1) else None


def _read_plain(block: bytes, separator: str, schema: dict[str, type[pl.DataType]]) -> pl.DataFrame | None:
    """One row for each line, with short rows padded. None if a line is too long or a cell not of its type."""
    if block.startswith(b"\n"):  # polars would skip it, and the lines would be miscounted
        return None
    try:
        return pl.read_csv(
            block, has_header=False, separator=separator, quote_char=None, schema=schema, empty_string_is_null=False
        )
    except pl.exceptions.PolarsError:
        return None


def number_marks(sample: pl.Series) -> dict[str, str]:
    """What turns these numbers' decimal and thousands marks into a plain decimal point."""
    if sample.str.contains(r"^-?\d{1,3}(?:(?:,\d{3})+\.\d+|(?:,\d{3}){2,})$").any():
        return {",": ""}
    if sample.str.contains(r"^-?\d{1,3}(?:(?:\.\d{3})+,\d+|(?:\.\d{3}){2,})$").any():
        return {".": "", ",": "."}
    groups = dict.fromkeys(" '\u00a0\u202f", "") if sample.str.contains(r"^-?\d{1,3}[\s'\u202f]\d{3}").any() else {}
    commas, points = _marked(sample, ","), _marked(sample, r"\.")
    if commas.is_empty():
        return groups
    if _may_be_thousands(commas) and not _may_be_thousands(points):
        return {",": ""}
    if not _may_be_thousands(commas) and len(points) and _may_be_thousands(points):
        return {".": "", ",": "."}
    return groups | {",": "."}


def doubtful_number(sample: pl.Series) -> str | None:
    """One such as 1,900, if no other number shows what its comma means."""
    commas, points = _marked(sample, ","), _marked(sample, r"\.")
    is_settled = sample.str.contains(r"^-?\d+(?:[.,\s'\u202f]\d+){2,}$").any() or not _may_be_thousands(points)
    return commas[0] if len(commas) and _may_be_thousands(commas) and not is_settled else None


def _marked(sample: pl.Series, mark: str) -> pl.Series:
    return sample.filter(sample.str.contains(rf"^-?[\d\s'\u202f]*{mark}\d+(?:[eE][-+]?\d+)?$"))


def _may_be_thousands(numbers: pl.Series) -> bool:
    return numbers.str.contains(r"^-?[1-9]\d{0,2}[.,]\d{3}$").all()


def _cell_pattern(separator: str) -> str:
    mark = rf"\x{ord(separator):02x}"
    return rf' *(?:"((?:[^"]|"")*)" *|([^{mark}]*)){mark}'
