"""The measure by which training compares classifiers."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray


def mean_recall(labels: NDArray[Any], probabilities: NDArray[Any]) -> float:
    """Over the classes that have rows. This is also called balanced accuracy."""
    right = probabilities.argmax(axis=1) == labels
    return float(np.mean([right[labels == label].mean() for label in np.unique(labels)]))
