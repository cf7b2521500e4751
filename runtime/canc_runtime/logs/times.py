"""Reading a table's time column, whose unit or date format may have to be worked out."""

from __future__ import annotations

import polars as pl

from canc_runtime.logs.delimited import doubtful_number, number_marks
from canc_runtime.logs.header import Layout
from canc_runtime.logs.rows import microseconds
from canc_runtime.logs.source import Source

_MICROSECONDS = {"s": 1e6, "ms": 1e3, "us": 1.0, "ns": 1e-3}
_EPOCH_SECONDS = (9e8, 4.2e9)  # 1998 to 2103
# Read as seconds, a busy bus stamped in milliseconds shows up to this many frames a second.
_SLOWEST_CLEAR_RATE = 8
_DATES = ("%Y-%m-%d", "%Y/%m/%d", "%d.%m.%Y", "%d/%m/%Y", "%m/%d/%Y", "%d-%m-%Y")
_CLOCKS = ("%H:%M:%S%.f", "%H:%M:%S%.f%#z", "%I:%M:%S%.f %p")


class TimeColumn:
    """Decides once, from a sample of the cells, and then converts block after block."""

    def __init__(self, sample: pl.Series, layout: Layout, source: Source) -> None:
        self._format = source.options.time_format
        self._given_format = bool(self._format)
        self.is_time_of_day = False
        self._replacements: dict[str, str] = {}
        if self._format:
            try:
                pl.select(_parse_date(pl.lit(sample), self._format))
            except pl.exceptions.PolarsError as error:
                raise source.error(f"{self._format!r} is not a time format: {error}") from None
        if not self._format and _mostly(sample.str.contains(":", literal=True)):
            self.is_time_of_day = _mostly(sample.str.contains(r"^\d+:\d\d:\d\d(?:[.,:]\d+)?$"))
            self._format = None if self.is_time_of_day else _date_format(sample, source)
        elif not self._format:
            if not layout.decimal_commas and (doubtful := doubtful_number(sample)):
                raise source.error(
                    f"the comma in the time {doubtful!r} could mark thousands or decimals; save the log with decimal "
                    "points and no thousands marks"
                )
            self._replacements = number_marks(sample)
            self._unit = layout.stated.get("time") or _unit(
                pl.select(self._digits(pl.lit(sample))).to_series(), layout, source
            )

    @property
    def is_plain(self) -> bool:
        """Whether the cells are numbers that a float parser reads exactly enough."""
        return not (self.is_time_of_day or self._format or self._replacements or self._unit == "ns")

    def convert(self, cells: pl.Expr) -> pl.Expr:
        if self.is_time_of_day:
            parts = cells.str.extract_groups(r"^(\d+):(\d\d):(\d\d)(?:[.,:](\d+))?$").struct
            hours, minutes, seconds = (parts[index].cast(pl.Int64, strict=False) for index in range(3))
            return ((hours * 60 + minutes) * 60 + seconds) * 10**6 + microseconds("0." + parts[3].fill_null("0"))
        if self._format:
            return _parse_date(cells if self._given_format else _tidy_date(cells), self._format)
        if self._unit == "ns":  # too many digits for a float
            whole = self._digits(cells).cast(pl.Int64, strict=False)
            return pl.coalesce((whole + 500) // 1000, microseconds(self._digits(cells), _MICROSECONDS["ns"]))
        return microseconds(self._digits(cells), _MICROSECONDS[self._unit])

    def _digits(self, cells: pl.Expr) -> pl.Expr:
        return cells.str.replace_many(self._replacements) if self._replacements else cells


def _mostly(condition: pl.Series) -> bool:
    return 2 * condition.sum() > len(condition)


def _unit(sample: pl.Series, layout: Layout, source: Source) -> str:
    times = sample.cast(pl.Float64, strict=False).drop_nulls().drop_nans()
    if times.is_empty():
        return "s"
    middle, fractions = times[len(times) // 2], sample.str.contains(".", literal=True).any()
    for unit, scale in _MICROSECONDS.items():
        if _EPOCH_SECONDS[0] < middle * scale / 1e6 < _EPOCH_SECONDS[1] and (unit != "s" or fractions):
            if unit != "s":
                source.note(f"the times are taken as {unit} since 1970, going by their size")
            return unit
    span = float(times.diff().clip(lower_bound=0).sum())
    if layout.own and (fractions or len(times) < 3):
        return "s"
    if not span or (fractions and (len(times) - 1) / span > _SLOWEST_CLEAR_RATE):
        return "s"
    raise source.error(
        f"the time unit is unclear: {len(times):,} frames span {span:g} units from {sample[0]}; "
        "pass --time-unit s, ms, us or ns (in a spec, time_unit = ms)"
    )


def _tidy_date(cells: pl.Expr) -> pl.Expr:
    return cells.str.replace(r"(\d)T(\d)", "${1} ${2}").str.replace(r"(:\d\d),(\d)", "${1}.${2}")


def _parse_date(cells: pl.Expr, format: str) -> pl.Expr:
    return cells.str.to_datetime(format, time_unit="us", strict=False).dt.epoch("us")


def _date_format(sample: pl.Series, source: Source) -> str:
    formats = [f"{date} {clock}" for date in _DATES for clock in _CLOCKS]
    parsed = {f: pl.select(_parse_date(_tidy_date(pl.lit(sample)), f)).to_series() for f in formats}
    fitting = {format: times for format, times in parsed.items() if _mostly(times.is_not_null())}
    best = min((times.null_count() for times in fitting.values()), default=0)
    fitting = {format: times for format, times in fitting.items() if times.null_count() == best}
    if len({tuple(times) for times in fitting.values()}) == 1:
        return next(iter(fitting))
    cause = "could have the day or the month first" if fitting else "is in no date format that canc knows"
    example = next(iter(fitting), "%d/%m/%Y %H:%M:%S%.f")
    raise source.error(f"the time {sample[0]!r} {cause}; pass --time-format '{example}' (in a spec, time_format)")
