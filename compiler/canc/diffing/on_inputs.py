"""Two bare models on the same table or samples."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from canc.diffing.verdicts import LogDifference, grouped, judged, other_bits, summarise
from canc.samples import read_samples
from canc.tables.labelled import labelled, read_with_label
from canc_runtime.artifact import Artifact
from canc_runtime.errors import CancError


def compare_on_table(old: Artifact, new: Artifact, path: Path) -> LogDifference:
    """Each reads the table by its own layout, and predictions are matched by their last row."""
    before, after = (artifact.predict_table(path) for artifact in (old, new))
    classes = bool(new.manifest["classes"])
    if classes != bool(old.manifest["classes"]):
        raise CancError("one model predicts a class and the other a value; compare them without tables")
    both = before.join(after, "row", how="full", coalesce=True, suffix=" new").sort("row")
    outputs = (
        [name for name in before.columns if name.startswith("p(") and name in after.columns]
        if classes
        else ["predicted"]
    )
    found = LogDifference(str(path), "prediction")
    _compare_outputs(found, both.select(outputs).to_numpy(), both.select(f"{name} new" for name in outputs).to_numpy())
    found.count = len(both)
    truth = _truth(new, path)
    table = both.select("row", old="predicted", new="predicted new").filter(pl.col("old").ne_missing(pl.col("new")))
    table = table.with_columns(truth=None) if truth is None else table.join(truth, "row", how="left")
    if classes:
        absent = dict.fromkeys(("bus", "id", "old_stage", "new_stage"))
        table = table.with_columns(pl.col("truth").cast(pl.String), place="row", **absent)
        summarise(found, grouped(judged(table)), truth is not None)
    else:
        found.changed = len(table)
        if truth is not None:
            gain = (table["old"] - table["truth"]).abs() - (table["new"] - table["truth"]).abs()
            found.better, found.worse = int((gain > 0).sum()), int((gain < 0).sum())
    return found


def compare_on_samples(old: Artifact, new: Artifact, path: Path) -> LogDifference:
    (before,), (after,) = (artifact.manifest["models"].values() for artifact in (old, new))
    if (before["input_shape"], before["output_shape"]) != (after["input_shape"], after["output_shape"]):
        raise CancError("the models' inputs or outputs differ in shape; compare them without samples")
    rows = read_samples(path, tuple(after["input_shape"]))
    then, now = (artifact.predict(rows).reshape(len(rows), -1) for artifact in (old, new))
    found = LogDifference(str(path), "sample", len(rows))
    _compare_outputs(found, then, now)
    classifies = old.manifest["classes"] and new.manifest["classes"]
    found.changed = int((then.argmax(axis=1) != now.argmax(axis=1)).sum()) if classifies else found.other_scores
    return found


def _compare_outputs(found: LogDifference, old: NDArray[Any], new: NDArray[Any]) -> None:
    found.other_scores = int(other_bits(old, new).any(axis=1).sum())
    with np.errstate(invalid="ignore"):
        gaps = np.abs(new.astype(np.float64) - old)
    found.largest_change = float(gaps[np.isfinite(gaps)].max(initial=0))


def _truth(artifact: Artifact, path: Path) -> pl.DataFrame | None:
    layout, values = artifact.manifest["table"], not artifact.manifest["classes"]
    table = read_with_label(path, layout, values)
    if layout["label"] not in table.columns:
        return None
    part = labelled(table, layout, values, str(path))
    return pl.DataFrame({"row": part.inputs.rows[part.inputs.ends] + 1, "truth": part.labels})
