"""`canc eval` on tables."""

from __future__ import annotations

import json
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from canc.evaluate.table_measures import Figures, measure_parts
from canc.evaluate.text import format_figure, format_table
from canc.tables.labelled import Labelled, labelled, noun, read_with_label
from canc.wording import counted
from canc_runtime.artifact import Artifact, predict_inputs
from canc_runtime.errors import CancError, LogError, Note
from canc_runtime.table_inputs import Keep, picked_rows

SEEN_FILE = "seen_rows.json"
_MEASURES = {"precision": "Precision", "recall": "Recall", "f1": "F1", "specificity": "Specificity", "auc": "AUC"}
ERRORS = {"mae": "Mean absolute error", "rmse": "Root mean square error", "max_error": "Largest error"}
_SEEN_SHARE = 0.2


@dataclass(frozen=True)
class TableEvaluation:
    target: str
    noun: str
    tables: list[dict[str, Any]]
    figures: Figures

    def to_json(self) -> dict[str, Any]:
        return {"target": self.target, "tables": self.tables, **self.figures}

    def __str__(self) -> str:
        head = [f"Evaluated the {self.target} code on"]
        for table in self.tables:
            head.append(
                f"  {table['name']}: {counted(table['count'], self.noun)}{'; TRAINED ON' * table['trained_on']}"
            )
        tables = (
            [self.error_rows()]
            if "mae" in self.figures
            else [self._overall(), self.class_rows(), self.confusion_rows()]
        )
        return "\n\n".join(["\n".join(head), *map(format_table, tables)])

    def error_rows(self) -> Iterator[Sequence[str]]:
        yield "", "model", "training mean"
        for key, title in ERRORS.items():
            yield title, f"{self.figures[key]:.4g}", f"{self.figures['baseline'][key]:.4g}"

    def _overall(self) -> Iterator[Sequence[str]]:
        yield "Accuracy", f"{self.figures['accuracy']:.4f}"
        yield "  of always the commonest class", f"{self.figures['baseline']['accuracy']:.4f}"
        yield "Macro F1", f"{self.figures['macro_f1']:.4f}"

    def class_rows(self) -> Iterator[Sequence[str]]:
        yield "Class", "Count", *_MEASURES.values()
        for name, own in [*self.figures["classes"].items(), ("any attack", self.figures["any_attack"])]:
            if own:
                yield name, f"{own['count']:,}", *(format_figure(own[key], ".4f") for key in _MEASURES)

    def confusion_rows(self) -> Iterator[Sequence[str]]:
        confusion = self.figures["confusion"]
        yield "Truth \\ verdict", *next(iter(confusion.values()))
        for name, row in confusion.items():
            yield name, *(f"{count:,}" for count in row.values())


def measure_artifact(artifact: Artifact, parts: list[Labelled]) -> Figures:
    manifest = artifact.manifest
    (entry,) = manifest["models"].values()
    run = partial(predict_inputs, artifact.machine, entry)
    figures = measure_parts(run, parts, manifest["classes"], manifest["label_mean"])
    if unknown := [name for name in figures.get("classes", []) if name not in manifest["classes"]]:
        warnings.warn(f"the model has not learned {', '.join(unknown[:12])}, so it misses those", Note, stacklevel=2)
    return figures


def _learned(seen: dict[str, list[int]], part: Labelled, whole: Labelled | None) -> list[str]:
    """The training tables whose samples `part` holds. If it was picked from `whole`, its fair share of them will do."""
    samples = {name: np.array(own, np.uint64) for name, own in seen.items()}

    def shares(rows: Labelled) -> dict[str, float]:
        hashes = rows.fingerprints()
        return {name: float(np.isin(own, hashes).mean()) for name, own in samples.items()}

    held = shares(part)
    in_file, fraction = (held, 1.0) if whole is None else (shares(whole), len(part) / len(whole))
    return [name for name in seen if in_file[name] > _SEEN_SHARE and held[name] > _SEEN_SHARE * fraction]


def evaluate_tables(artifact: Artifact, paths: list[Path], keep: Keep) -> TableEvaluation:
    if not paths:
        raise CancError("name at least one table to evaluate on")
    layout, values = artifact.manifest["table"], not artifact.manifest["classes"]
    seen = json.loads((artifact.folder / SEEN_FILE).read_bytes())["samples"]
    parts, described = [], []
    for path in paths:
        table = read_with_label(path, layout, values)
        parts.append(part := labelled(table.filter(picked_rows(table, keep, str(path))), layout, values, str(path)))
        if not len(part):
            raise LogError(f"{path} gives no labelled {noun(layout)}")
        with warnings.catch_warnings(action="ignore", category=Note):  # they are of rows that are not measured
            whole = labelled(table, layout, values, str(path)) if keep else None
        if learned := _learned(seen, part, whole):
            message = f"{path} holds rows of {learned[0]}, which the model was trained on, so its figures flatter"
            warnings.warn(message, Note, stacklevel=3)
        described.append({"name": str(path), "count": len(part), "trained_on": bool(learned)})
    return TableEvaluation(artifact.manifest["target"], noun(layout), described, measure_artifact(artifact, parts))
