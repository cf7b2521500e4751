"""From a table to a model's inputs. Training and running share this, so they cannot differ."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Any, TypedDict

import numpy as np
import polars as pl
from numpy.typing import NDArray

from canc_runtime.errors import LogError, Note
from canc_runtime.tables import as_text

Keep = Mapping[str, Sequence[str]]

_MOST_TICKS_A_ROW = 20


class TableInput(TypedDict):
    column: str
    step: bool  # whether the input is the column's rise since the row before


class TableLayout(TypedDict):
    """How a model reads a table. docs/tables.md explains each key."""

    inputs: list[TableInput]
    label: str
    renamed: dict[str, str]  # the class of each label that is not its own
    group: list[str]
    every: float | None
    of: str | None
    first: int | None
    window: int | None
    stride: int


def input_names(layout: TableLayout) -> list[str]:
    return [f"step({each['column']})" if each["step"] else each["column"] for each in layout["inputs"]]


def numeric_columns(layout: TableLayout) -> list[str]:
    return [*(each["column"] for each in layout["inputs"]), *filter(None, [layout["of"]])]


@dataclass(frozen=True, eq=False)
class TableInputs:
    """Windows are kept as their first rows, since overlapping ones would fill the memory."""

    features: NDArray[np.float32]  # of the rows taken, a group after another
    rows: NDArray[np.intp]  # where each of those is in the table
    groups: NDArray[np.intp]  # each one's group, numbered in the order of the table
    starts: NDArray[np.intp]  # where each input starts in `features`
    window: int | None

    def __len__(self) -> int:
        return len(self.starts)

    @property
    def ends(self) -> NDArray[np.intp]:
        """Each input's last row in `features`."""
        return self.starts + (self.window or 1) - 1

    def take(self, which: Any = slice(None)) -> NDArray[np.float32]:
        starts = self.starts[which]
        return self.features[starts[:, None] + np.arange(self.window) if self.window else starts]


def table_inputs(table: pl.DataFrame, layout: TableLayout, name: str) -> TableInputs:
    """A value that is infinite, or too large for a float, counts as missing."""
    numeric = numeric_columns(layout)
    require_columns(table, [*numeric, *layout["group"]], name)
    if text := [column for column in numeric if not table.schema[column].is_numeric()]:
        raise LogError(f"{name}: column {text[0]!r} holds text, and the model needs numbers from it")
    groups = _group_numbers(table, layout["group"])
    rows = np.argsort(groups, kind="stable")
    if layout["of"] and layout["every"]:
        times = table[layout["of"]].cast(pl.Float64).to_numpy()[rows]
        rows = rows[_at_ticks(times, groups[rows], layout, name)]
    elif layout["every"]:
        rows = rows[_places(groups[rows]) % int(layout["every"]) == 0]
    if layout["first"]:
        rows = rows[_places(groups[rows]) < layout["first"]]
    groups = groups[rows]
    places = _places(groups)

    features = np.empty((len(rows), len(layout["inputs"])), np.float32)
    with np.errstate(over="ignore", invalid="ignore"):
        for number, each in enumerate(layout["inputs"]):
            values = table[each["column"]].cast(pl.Float64).to_numpy()[rows]
            features[:, number] = np.where(places, np.diff(values, prepend=0), np.nan) if each["step"] else values
    features[np.isinf(features)] = np.nan
    fits = places + (layout["window"] or 1) <= np.bincount(groups)[groups]
    starts = np.flatnonzero(fits & (places % layout["stride"] == 0))
    if short := len(np.unique(groups)) - len(np.unique(groups[starts])):
        what = f"{short:,} of the groups of {name}" if layout["group"] else name
        sampled = " sampled" if layout["every"] else ""
        warnings.warn(
            f"left out {what}: too short for a window of {layout['window']}{sampled} rows", Note, stacklevel=2
        )
    return TableInputs(features, rows, groups, starts, layout["window"])


def matching(table: pl.DataFrame, column: str, values: Sequence[str]) -> NDArray[np.bool_]:
    return as_text(table[column]).is_in(values).fill_null(False).to_numpy()


def require_values(tables: Mapping[str, pl.DataFrame], column: str, values: Sequence[str]) -> None:
    """A misspelt value would silently keep or drop nothing."""
    for name, table in tables.items():
        require_columns(table, [column], name)
    held = {value for table in tables.values() for value in as_text(table[column].unique()).drop_nulls()}
    if absent := [value for value in values if value not in held]:
        raise LogError(
            f"no row of {', '.join(tables)} has {absent[0]!r} in column {column!r}; it has {_some(sorted(held))}"
        )


def picked_rows(table: pl.DataFrame, keep: Keep, name: str) -> NDArray[np.bool_]:
    kept = np.ones(len(table), bool)
    for header, wanted in keep.items():
        column, values = (
            header.strip().lower(),
            as_text(pl.Series([wanted] if isinstance(wanted, str) else wanted)).to_list(),
        )
        require_values({name: table}, column, values)
        kept &= matching(table, column, values)
    if not kept.any():
        raise LogError(f"no row of {name} has all the values asked for")
    return kept


def predictions(
    table: pl.DataFrame, rows: NDArray[np.intp], outputs: NDArray[np.float32], layout: TableLayout, classes: list[str]
) -> pl.DataFrame:
    """`rows` are the last of each input."""
    columns = [pl.Series("row", rows + 1)]
    columns += [_whole(table[column].gather(rows)) for column in layout["group"]]
    if classes:
        columns.append(pl.Series("predicted", classes).gather(outputs.argmax(axis=1)))
        columns += [pl.Series(f"p({name})", outputs[:, number]) for number, name in enumerate(classes)]
    else:
        columns.append(pl.Series("predicted", outputs[:, 0]))
    ours = {"row", "predicted", *(f"p({name})" for name in classes)}
    for place, column in enumerate(layout["group"], 1):
        columns[place] = columns[place].alias(f"group({column})" if column in ours else column)
    return pl.DataFrame(columns)


def _whole(column: pl.Series) -> pl.Series:
    """Cycle 3 as a number, and cell 007 as it is written."""
    text = as_text(column)
    numbers = text.cast(pl.Int64, strict=False)
    return numbers if numbers.cast(pl.String).eq_missing(text).all() else column


def _some(names: list[str]) -> str:
    return ", ".join(names[:12]) + ", ..." * (len(names) > 12)


def require_columns(table: pl.DataFrame, columns: Iterable[str], name: str) -> None:
    for column in columns:
        if column not in table.schema:
            close = get_close_matches(column, table.columns, 1)
            hint = f"did you mean {close[0]!r}?" if close else f"it has {_some(table.columns)}"
            raise LogError(f"{name} has no column {column!r}; {hint}")


def _group_numbers(table: pl.DataFrame, columns: list[str]) -> NDArray[np.intp]:
    if not columns:
        return np.zeros(len(table), np.intp)
    keys = pl.DataFrame(
        {"key": pl.DataFrame([as_text(table[column]) for column in dict.fromkeys(columns)]).to_struct()}
    )
    numbers = keys.with_row_index().select(pl.col("index").min().over("key").rank("dense") - 1)
    return numbers.to_series().to_numpy().astype(np.intp)


def _places(groups: NDArray[np.intp]) -> NDArray[np.intp]:
    """Each row's place in its group. The groups are sorted."""
    return np.arange(len(groups)) - np.searchsorted(groups, groups)


def _at_ticks(times: NDArray[np.float64], groups: NDArray[np.intp], layout: TableLayout, name: str) -> NDArray[np.intp]:
    """The newest row at each tick of a clock that starts with the group, as firmware would sample on a timer."""
    every, column, taken = layout["every"], layout["of"], []
    assert every
    for own in np.split(np.arange(len(times)), np.flatnonzero(np.diff(groups)) + 1):
        elapsed = times[own] - times[own[0]]
        if not np.isfinite(elapsed).all():
            raise LogError(f"{name}: column {column!r} times the rows, and some of it is missing")
        if (back := np.flatnonzero(np.diff(elapsed) < 0)).size:
            raise LogError(
                f"{name}: column {column!r} runs backwards, from {times[own[back[0]]]:g} to "
                f"{times[own[back[0] + 1]]:g}; sort the rows, or name what tells recordings apart in `group`"
            )
        ticks = min(elapsed[-1] / every + 1 + 1e-9, layout["first"] or np.inf)
        if ticks > _MOST_TICKS_A_ROW * len(own) + 1000:
            raise LogError(f"{name}: `every = {every:g}` is far below the step of column {column!r}; check its unit")
        # The allowance keeps a row at 0.3 for the tick at 3 * 0.1, whichever way the two were rounded.
        taken.append(own[np.searchsorted(elapsed, (np.arange(int(ticks)) + 1e-6) * every, "right") - 1])
    return np.concatenate(taken)
