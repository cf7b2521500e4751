"""Reading a spec's tables, and working out how its model reads them."""

from __future__ import annotations

import re
import warnings
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import polars as pl
from numpy.typing import NDArray

from canc.language.spec import Spec
from canc.language.types import Values
from canc.operators.tables import Columns, Difference, TableSource
from canc.progress import Progress
from canc.tables.labelled import Labelled, labelled, noun
from canc_runtime.errors import CancError, LogError, Note
from canc_runtime.table_inputs import TableInput, TableLayout, matching, require_columns, require_values

# Attacks come in stretches, so a model given one of these learns when they were recorded.
_POSITIONS = re.compile(r"time|time ?stamp|date|date ?time|index|unnamed: 0")


@dataclass(frozen=True, eq=False)
class _Picked:
    origin: object
    name: str
    whole: pl.DataFrame
    kept: NDArray[np.bool_]


class Tables:
    """A spec's tables. Each file is read once, and only when a split that has it is asked for."""

    def __init__(self, spec: Spec, progress: Progress) -> None:
        self._spec, self._progress = spec, progress
        (self._model,) = spec.stages
        self._values = isinstance(self._model.type, Values)
        encoder = self._model.steps[0]
        assert isinstance(encoder, Columns)
        self._encoder = encoder
        self._text = [*([] if self._values else [spec.data.label]), *spec.data.group, *encoder.without]
        self._read: dict[object, pl.DataFrame] = {}
        self._claimed: dict[object, dict[str, NDArray[np.bool_]]] = {}
        self.layout = self._layout()

    def split(self, split: str) -> list[Labelled]:
        """The inputs of `train`, `validate` or `test`, a table at a time."""
        parts = [
            labelled(picked.whole.filter(picked.kept), self.layout, self._values, picked.name)
            for picked in self._picked(split)
        ]
        if parts and not any(map(len, parts)):
            raise LogError(f"the tables in `{split}` give no labelled {noun(self.layout)}")
        return [part for part in parts if len(part)]

    def _sources(self, split: str) -> list[TableSource]:
        return [source for source in self._spec.data.splits[split] if isinstance(source, TableSource)]

    def _picked(self, split: str) -> list[_Picked]:
        found: dict[object, _Picked] = {}
        for source in self._sources(split):
            for picked in self._pick(source):
                kept = picked.kept | found[picked.origin].kept if picked.origin in found else picked.kept
                found[picked.origin] = _Picked(picked.origin, picked.name, picked.whole, kept)
        for picked in found.values():
            claims = self._claimed.setdefault(picked.origin, {})
            claims[split] = picked.kept
            for other, kept in claims.items():
                if other != split and (shared := int((kept & picked.kept).sum())):
                    raise CancError(
                        f"{shared:,} rows of {picked.name} are in both `{other}` and `{split}`; "
                        "keep each in one, with `keep = rows(...)` or `drop = rows(...)`"
                    )
        if self._sources(split) and not any(picked.kept.any() for picked in found.values()):
            raise LogError(f"`keep` and `drop` leave no row in `{split}`")
        return [picked for picked in found.values() if picked.kept.any()]

    def _pick(self, source: TableSource) -> Iterator[_Picked]:
        tables = {}
        for origin, name in source.origins().items():
            if origin not in self._read:
                self._progress(f"reading {name}")
                self._read[origin] = source.read(name, self._text)
            tables[origin, name] = self._read[origin]
        for pick in (*source.keep, *source.drop):
            require_values({name: table for (_, name), table in tables.items()}, pick.column, pick.values)
        for (origin, name), table in tables.items():
            kept = np.ones(len(table), bool)
            for pick, wanted in (*((pick, True) for pick in source.keep), *((pick, False) for pick in source.drop)):
                kept &= matching(table, pick.column, pick.values) == wanted
            yield _Picked(origin, name, table, kept)

    def _layout(self) -> TableLayout:
        data, window, encoder = self._spec.data, self._model.window, self._encoder
        train = self._picked("train")
        for picked in train:
            require_columns(picked.whole, [data.label, *data.group, *encoder.without], picked.name)
        inputs: list[TableInput] = []
        for name in encoder.names:
            if name is None:
                inputs += [{"column": column, "step": False} for column in self._all_columns(train[0])]
            else:
                step = isinstance(name, Difference)
                inputs.append({"column": name.column if isinstance(name, Difference) else name, "step": step})
        return {
            "inputs": [each for number, each in enumerate(inputs) if each not in inputs[:number]],
            "label": data.label,
            "renamed": {} if self._values else data.renamed,
            "group": data.group,
            "every": encoder.every,
            "of": encoder.of,
            "first": encoder.first,
            "window": window.size if window else None,
            "stride": window.step if window else 1,
        }

    def _all_columns(self, first: _Picked) -> list[str]:
        data, encoder = self._spec.data, self._encoder
        picking = {pick.column for source in data.tables for pick in (*source.keep, *source.drop)}
        stepped = {name.column for name in encoder.names if isinstance(name, Difference)}
        spoken_for = {data.label, *data.group, *encoder.without, encoder.of, *picking, *stepped}
        columns = [column for column in first.whole.columns if column not in spoken_for]
        numeric = [column for column in columns if first.whole.schema[column].is_numeric()]
        positions = [column for column in numeric if _POSITIONS.fullmatch(column) or _counts_rows(first.whole[column])]
        if text := [column for column in columns if column not in numeric]:
            warnings.warn(f"`columns` leaves out {', '.join(text)}: text is no feature", Note, stacklevel=2)
        if unasked := [column for column in positions if column not in encoder.names]:
            message = f"`columns` leaves out {', '.join(unasked)}: a row's time or place gives its label away"
            warnings.warn(f"{message}; use `step(...)`, or name the column", Note, stacklevel=2)
        if len(positions) == len(numeric) and len(encoder.names) == 1:
            raise LogError(f"{first.name} has no column of numbers to learn from")
        return [column for column in numeric if column not in positions]


def _counts_rows(column: pl.Series) -> bool:
    return len(column) > 2 and column.diff().slice(1).eq_missing(1).all()
