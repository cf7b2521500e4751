"""Labelled feature rows for a learner."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from canc.progress import Progress
from canc.train.curves import Curve


@dataclass(frozen=True)
class Session:
    seed: int
    progress: Progress
    record: Callable[[Curve], None] = lambda _: None


@dataclass(frozen=True, eq=False)
class Examples:
    rows: NDArray[np.float32]
    labels: NDArray[Any]  # int32 indexes of `classes`, or float32 values to predict where there are no classes
    classes: list[str]  # on frames, the first is "normal"
    weights: NDArray[np.float32] | None = None  # of each row in the loss

    @property
    def strata(self) -> NDArray[Any]:
        """Each row's class. Rows with values to predict are all of one."""
        return self.labels if self.classes else np.zeros(len(self.rows), np.int32)

    def __getitem__(self, kept: NDArray[Any]) -> Examples:
        weights = None if self.weights is None else self.weights[kept]
        return replace(self, rows=self.rows[kept], labels=self.labels[kept], weights=weights)

    def with_rows(self, rows: NDArray[np.float32]) -> Examples:
        return replace(self, rows=rows)


def column_means(rows: NDArray[np.float32]) -> NDArray[np.float64]:
    """Of the values that are not missing, or 0 where all are."""
    return np.nansum(rows, axis=0, dtype=np.float64) / np.maximum((~np.isnan(rows)).sum(axis=0), 1)
