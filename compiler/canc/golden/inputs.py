"""Making up a model's golden inputs."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from canc.lower.lowered import LoweredModel

_POOL_FLOATS = 512
_FEWEST, _MOST = 2, 16


@dataclass(frozen=True, eq=False)
class Inputs:
    """Input n is the stretch of `pool` that starts at n * `stride`, going round if it must."""

    pool: NDArray[np.float32]
    count: int
    stride: int


def golden_inputs(model: LoweredModel, rows: NDArray[Any] | None) -> Inputs:
    """Each value is drawn from its own column of `rows`, so that it is plausible but no row is copied."""
    floats = math.prod(model.input_shape)
    count = min(max(_POOL_FLOATS // floats, _FEWEST), _MOST)
    random, width = np.random.default_rng(0), min(floats, _POOL_FLOATS)
    if rows is None or not len(rows):
        values = random.standard_normal((count, width))
    else:
        values = np.reshape(rows, (len(rows), floats))[random.integers(len(rows), size=(count, width)), range(width)]
    return Inputs(values.astype(np.float32).ravel(), count, width)
