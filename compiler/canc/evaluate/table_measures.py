"""How well a model's outputs match a table's labels."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from canc.evaluate.classes import ClassMeasures, ratio
from canc.tables.labelled import Labelled
from canc_runtime.frames import NORMAL
from canc_runtime.replay import ANOMALY
from canc_runtime.table_inputs import TableInputs

Figures = dict[str, Any]
Predict = Callable[[TableInputs], NDArray[np.float32]]

_MEASURES = ("precision", "recall", "f1", "specificity", "auc")


def measure_parts(predict: Predict, parts: list[Labelled], classes: list[str], mean: float | None) -> Figures:
    """`mean` is that of the training labels, where they are values."""
    outputs = np.concatenate([predict(part.inputs) for part in parts])
    truth = pl.concat([part.labels for part in parts])
    if mean is not None:
        values = truth.to_numpy().astype(np.float64)
        return {"count": len(truth), **_errors(values, outputs[:, 0]), "baseline": _errors(values, mean)}
    if classes == [NORMAL, ANOMALY]:
        truth = truth.replace_strict({NORMAL: NORMAL}, default=ANOMALY)
    return {"count": len(truth), **_classification(truth, outputs, classes)}


def _errors(truth: NDArray[np.float64], predicted: Any) -> Figures:
    errors = np.abs(truth - predicted)
    return {"mae": float(errors.mean()), "rmse": float(np.sqrt((errors**2).mean())), "max_error": float(errors.max())}


def _classification(labels: pl.Series, probabilities: NDArray[np.float32], classes: list[str]) -> Figures:
    names = [*classes, *sorted(set(labels.unique()) - set(classes))]
    truth = labels.replace_strict(names, range(len(names)), return_dtype=pl.Int64).to_numpy()
    verdicts = probabilities.argmax(axis=1)
    confusion = np.bincount(truth * len(classes) + verdicts, minlength=len(names) * len(classes))
    confusion = confusion.reshape(len(names), len(classes))
    by_class = {
        name: _one_against_rest(truth == n, verdicts == n, probabilities[:, n] if n < len(classes) else None)
        for n, name in enumerate(names)
    }
    attack = _one_against_rest(truth > 0, verdicts > 0, -probabilities[:, 0]) if classes[0] == NORMAL else None
    return {
        "accuracy": float((truth == verdicts).mean()),
        "macro_f1": float(np.mean([own["f1"] for own in by_class.values() if own["count"]])),
        "any_attack": attack,
        "classes": by_class,
        "confusion": {
            name: dict(zip(classes, row.tolist(), strict=True))
            for name, row in zip(names, confusion, strict=True)
            if row.any()
        },
        "baseline": {"accuracy": float(confusion.sum(axis=1).max() / len(truth))},
    }


def _one_against_rest(
    actual: NDArray[np.bool_], predicted: NDArray[np.bool_], scores: NDArray[np.float32] | None
) -> Figures:
    count, called, hits = int(actual.sum()), int(predicted.sum()), int((actual & predicted).sum())
    others, auc = len(actual) - count, None
    if scores is not None:
        ranks = pl.Series(scores).rank().to_numpy()
        auc = ratio(float(ranks[actual].sum()) - count * (count + 1) / 2, count * others)
    measures = ClassMeasures.of(hits, count - hits, called - hits, others - (called - hits), auc)
    return {"count": count} | {name: getattr(measures, name) for name in _MEASURES}
