"""A table's inputs with what each should give."""

from __future__ import annotations

import hashlib
import warnings
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import polars as pl
from numpy.typing import NDArray

from canc.hashing import mixed
from canc.wording import counted
from canc_runtime.errors import LogError, Note
from canc_runtime.frames import NORMAL
from canc_runtime.table_inputs import TableInputs, TableLayout, numeric_columns, require_columns, table_inputs
from canc_runtime.tables import as_text, read_table


@dataclass(frozen=True, eq=False)
class Labelled:
    name: str
    inputs: TableInputs
    labels: pl.Series  # of each input: the name of its class, or its value
    strata: pl.Series  # what a split takes a share of: the label as it was before classes were merged

    def __len__(self) -> int:
        return len(self.inputs)

    def __getitem__(self, which: NDArray[np.bool_]) -> Labelled:
        inputs = replace(self.inputs, starts=self.inputs.starts[which])
        return Labelled(self.name, inputs, self.labels.filter(which), self.strata.filter(which))

    @property
    def groups(self) -> NDArray[np.intp]:
        return self.inputs.groups[self.inputs.starts]

    @property
    def digest(self) -> str:
        digest = hashlib.sha256(self.inputs.features.data)
        digest.update(self.inputs.starts.data)
        digest.update(self.labels.to_frame().write_csv().encode())
        return digest.hexdigest()

    def fingerprints(self) -> NDArray[np.uint64]:
        """A hash of each input's values."""
        features = np.nan_to_num(self.inputs.features, nan=float(np.finfo(np.float32).min)).view(np.uint32)
        rows = np.zeros(len(features), np.uint64)
        for column in features.T:
            rows = mixed(rows + column)
        hashes = np.zeros(len(self), np.uint64)
        for offset in range(self.inputs.window or 1):
            hashes = mixed(hashes + rows[self.inputs.starts + offset])
        return hashes


def read_with_label(path: Path, layout: TableLayout, values: bool) -> pl.DataFrame:
    """Only what the model reads, and a label that is a value, become numbers."""
    return read_table(path, numbers=numeric_columns(layout) + [layout["label"]] * values)


def labelled(table: pl.DataFrame, layout: TableLayout, values: bool, name: str) -> Labelled:
    """A window has the value of its last row, or the commonest class in it that is not normal."""
    require_columns(table, [layout["label"]], name)
    inputs = table_inputs(table, layout, name)
    column = table[layout["label"]].gather(inputs.rows)
    if values:
        labels = _values(column, name).gather(inputs.ends)
        strata = pl.repeat("", len(labels), eager=True)
    else:
        written = as_text(column)
        names = written.replace(layout["renamed"])
        labels = _window_classes(names, inputs)
        strata = _window_classes(written.set(names.eq_missing(NORMAL), NORMAL), inputs)
    if unlabelled := labels.null_count():
        message = f"{name}: left out {counted(unlabelled, noun(layout))} with nothing in column {layout['label']!r}"
        warnings.warn(message, Note, stacklevel=2)
    return Labelled(name, inputs, labels, strata)[labels.is_not_null().to_numpy()]


def noun(layout: TableLayout) -> str:
    return "window" if layout["window"] else "row"


def _values(column: pl.Series, name: str) -> pl.Series:
    if not column.dtype.is_numeric():
        raise LogError(f"{name}: column {column.name!r} holds text, so it has classes and no value to predict")
    values = column.cast(pl.Float32)
    return values.set(~values.is_finite().fill_null(False), None)


def _window_classes(names: pl.Series, inputs: TableInputs) -> pl.Series:
    if not inputs.window:
        return names.gather(inputs.starts)
    classes = sorted(names.drop_nulls().unique())
    best, most = np.full(len(inputs), len(classes)), np.zeros(len(inputs))
    for number, name in enumerate(classes):
        running = np.concatenate([[0], np.cumsum(names.eq_missing(name).to_numpy())])
        counts = running[inputs.ends + 1] - running[inputs.starts]
        votes = np.minimum(counts, 0.5) if name == NORMAL else counts
        best, most = np.where(votes > most, number, best), np.maximum(votes, most)
    return pl.Series(names.name, [*classes, None], pl.String).gather(best)
