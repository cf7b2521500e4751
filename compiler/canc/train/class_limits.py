"""How many classes and examples a learner is given, whether they come from frames or from tables."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from canc.train.examples import Session

MOST_CLASSES = 100
MOST_EXAMPLES = 400_000
TRAINING_TO_VALIDATION = 4  # the ratio of their limits


def sampled_down(labels: Sequence[NDArray[Any]], most: int, session: Session) -> list[NDArray[np.bool_]]:
    """Which examples of each part to keep. Past `most`, the largest classes are sampled. A label of -1 is left out."""
    counts = np.bincount(np.concatenate([[-1], *labels]) + 1)[1:]
    cap = _class_cap(counts.tolist(), most)
    if (counts > cap).any():
        session.progress(f"sampling about {most:,} of {counts.sum():,} examples, at most {cap:,} of a class")
    shares = np.append(cap / np.maximum(counts, 1), 0)
    random = np.random.default_rng(session.seed)
    return [random.random(len(own)) < shares[own] for own in labels]


def _class_cap(counts: list[int], most_rows: int) -> int:
    """The largest cap on a class that keeps the total within `most_rows`."""
    room = most_rows
    for taken, count in enumerate(sorted(counts)):
        if count > (share := room // (len(counts) - taken)):
            return share
        room -= count
    return most_rows
