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

    def with_rows(self, rows: NDArray[np.float32]) -> Examples:
        return replace(self, rows=rows)
