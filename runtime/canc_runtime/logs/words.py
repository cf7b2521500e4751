"""Lines whose fields are parted by spaces, as in ASC, TRC and BusMaster logs."""

from __future__ import annotations

import re
from collections.abc import Iterable

import polars as pl

from canc_runtime.logs.source import Source

HEX = "[0-9A-Fa-f]"
TEXT, REST = pl.col("text"), pl.col("rest")

_HEX_BYTES = pl.Series([*(f"{byte:02X}" for byte in range(256)), "??"])


def split_words(lines: pl.LazyFrame, names: Iterable[str]) -> pl.LazyFrame:
    """A column for each leading word of `text`, and `rest`. Several times as fast as a pattern with groups."""
    lines = lines.with_columns(rest=TEXT)
    for name in names:
        halves = REST.str.strip_chars_start(" ").str.splitn(" ", 2).struct.rename_fields([name, "rest"])
        lines = lines.with_columns(halves.struct.unnest())
    return lines.with_columns(REST.fill_null("").str.strip_chars_start(" "))


def sift(lines: pl.DataFrame, pattern: str) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The lines that match, and the others."""
    found = lines.lazy().select(TEXT.str.contains(pattern)).collect(engine="streaming").to_series()
    return (lines, lines.clear()) if found.all() else (lines.filter(found), lines.filter(~found))


def single_spaced(lines: pl.DataFrame) -> pl.DataFrame:
    return lines.lazy().with_columns(TEXT.str.strip_chars().str.replace_all(r"\s{2,}|[^\S ]", " ")).collect()


def number(text: pl.Expr, base: int = 10) -> pl.Expr:
    return text.str.to_integer(base=base, strict=False)


def hex_digits(data: pl.Expr, base: int = 16) -> pl.Expr:
    """Bytes with one space between them, as one run of hex digits."""
    if base == 16:
        return data.str.replace_all(" ", "", literal=True)
    data = data.str.strip_chars_end(" ")
    return pl.when(data == "").then(data).otherwise(decimals_as_hex(data.str.split(" ")))


def decimals_as_hex(items: pl.Expr) -> pl.Expr:
    """A list of decimal bytes as one run of hex digits. Anything that is not a byte spoils the run."""
    codes = items.cast(pl.List(pl.UInt8), strict=False)
    spelled = pl.element().cast(pl.UInt32).fill_null(256).map_batches(_HEX_BYTES.gather, pl.String, is_elementwise=True)
    return codes.list.eval(spelled).list.join("")


def ends_in_open_decimal(data: pl.Expr) -> pl.Expr:
    """Whether the last byte could be the start of a longer one."""
    return data.str.contains("(?:^| )(?:1?[1-9]|10|2[0-5])$")


def lacks_newline(source: Source) -> pl.Expr:
    return pl.col("line") == (source.last_line if source.unterminated else 0)


def cut_off(has_open_end: pl.Expr, source: Source) -> pl.Expr:
    """The problem of a last line that parses, but that may have gone on."""
    return pl.when(lacks_newline(source) & has_open_end).then(pl.lit("the line is cut off"))


def in_file_order(parts: Iterable[pl.LazyFrame]) -> pl.DataFrame:
    """Join the rows that were made from different kinds of line."""
    rows = pl.concat(pl.collect_all(parts, engine="streaming"), how="diagonal_relaxed")
    return rows if rows["line"].is_sorted() else rows.sort("line")


def setting(pattern: str, source: Source) -> str:
    """What the pattern's group finds first in the log's header."""
    return next((found[1] for line in source.head_lines if (found := re.match(pattern, line))), "")


def refuse_change_of_setting(lines: pl.DataFrame, pattern: str, expected: str, source: Source) -> None:
    """Joined logs may differ in base or clock, and reading on with the first one's would give wrong frames."""
    changes = lines.filter(TEXT.str.extract(pattern).str.to_lowercase() != expected.lower())
    if len(changes):
        line, text = changes.select("line", "text").row(0)
        raise source.error(f"{text[:80]!r} differs from the start of the log; split the file here", line)
