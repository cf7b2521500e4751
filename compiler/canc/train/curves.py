"""Training curves: the loss after each epoch or boosting round, which an artifact keeps for its report."""

from __future__ import annotations

import itertools
import json
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, TypedDict

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    from canc.train.examples import Examples

CURVES_FILE = "training.json"

_FORMAT_VERSION = 1
_MOST_ROUNDS_MEASURED, _MOST_ROWS_MEASURED = 50, 4000

# From rows, a first round and the round to stop before: what those rounds' trees add to each class's logit.
Margins = Callable[[NDArray[np.float32], int, int], Any]


class Curve(TypedDict):
    unit: str  # "epoch" or "round"
    at: list[int]
    train: list[float]
    validation: list[float]  # empty without validation rows
    kept: int  # the epoch or round that the model is from


def boosting_curve(margins: Margins, rounds: int, train: Examples, validation: Examples) -> Curve:
    """The weighted cross-entropy, on evenly spaced rows and rounds."""
    edges = np.unique(np.linspace(0, rounds, _MOST_ROUNDS_MEASURED + 1).round()).astype(int).tolist()

    def losses(part: Examples) -> list[float]:
        if not len(part.rows):
            return []
        picked = slice(None, None, -(-len(part.rows) // _MOST_ROWS_MEASURED))
        rows, labels = np.ascontiguousarray(part.rows[picked]), part.labels[picked]
        logits, found = np.zeros((len(rows), len(part.classes))), []
        for first, stop in itertools.pairwise(edges):
            added = np.reshape(margins(rows, first, stop), (len(rows), -1))
            logits[:, -added.shape[1] :] += added  # two classes share one logit, the second's
            loss = np.logaddexp.reduce(logits, axis=1) - logits[np.arange(len(rows)), labels]
            found.append(float(np.average(loss, weights=None if part.weights is None else part.weights[picked])))
        return found

    return {"unit": "round", "at": edges[1:], "train": losses(train), "validation": losses(validation), "kept": rounds}


def curves_file(by_stage: Mapping[str, bytes]) -> bytes:
    """Each stage's curves come as `fit_steps` gives them: JSON, a list of curves with their `step`."""
    stages = {stage: json.loads(curves) for stage, curves in by_stage.items()}
    return json.dumps({"format_version": _FORMAT_VERSION, "stages": stages}).encode()
