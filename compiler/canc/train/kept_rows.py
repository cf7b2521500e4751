"""The training rows that are kept with a trained model, for the phases that follow."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from canc.cache import Arrays
from canc.train.examples import Examples

_MOST_USUAL_ROWS = 30_000
_MOST_CALIBRATION_ROWS = 8192
_MOST_FLOATS = 1 << 21
_LEAST_ROWS = 64


def kept_rows(train: Examples, counts: Sequence[int], seed: int) -> Arrays:
    """Both sets are in random order. `counts` are the sizes of the classes before any was sampled down."""
    labels = train.strata
    held = np.bincount(labels, minlength=len(counts))
    turns = np.empty(len(labels))  # from 0 to 1 in each class
    random = np.random.default_rng(seed)
    for label in np.flatnonzero(held):
        turns[labels == label] = (random.permutation(held[label]) + 0.5) / held[label]
    room = max(_LEAST_ROWS, _MOST_FLOATS // train.rows[0].size)

    # A row's place in a queue that each class joins at its natural rate, until the first of them runs out.
    places = turns * held[labels] / np.asarray(counts)[labels]
    usable = np.count_nonzero(places <= (held[held > 0] / np.asarray(counts)[held > 0]).min())
    usual = np.argsort(places)[: min(usable, room, _MOST_USUAL_ROWS)]
    # A rare class needs its ranges as much as a common one, so the classes take equal turns.
    even = np.argsort(turns * held[labels], kind="stable")[: min(room, _MOST_CALIBRATION_ROWS)]
    return {
        "usual_rows": train.rows[random.permutation(usual)],
        "calibration_rows": train.rows[random.permutation(even)],
    }
