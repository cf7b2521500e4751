"""Histogram bins of equal relative width, so that a few hundred cover a microsecond to an hour."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

_PER_OCTAVE_BITS, _OCTAVES = 3, 32
_SHIFT, _EXPONENT_BIAS = 23 - _PER_OCTAVE_BITS, 127 << _PER_OCTAVE_BITS

BINS = _OCTAVES << _PER_OCTAVE_BITS
LOWER_EDGES = ((np.arange(BINS, dtype=np.int32) + _EXPONENT_BIAS) << _SHIFT).view(np.float32).astype(np.float64)
LOWER_EDGES[0] = 0


def bin_of(values: NDArray[np.number]) -> NDArray[np.int32]:
    """The leading bits of a float are its logarithm, near enough, and cost no call to log."""
    return np.clip((values.astype(np.float32).view(np.int32) >> _SHIFT) - _EXPONENT_BIAS, 0, BINS - 1)


def quantile_bin(counts: NDArray[np.int64], share: float) -> int:
    return int(np.searchsorted(counts.cumsum(), share * counts.sum()))
