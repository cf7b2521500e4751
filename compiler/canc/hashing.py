"""Quick hashes of many rows at once. They tell copies apart, and do not resist forgery."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

ODD = np.uint64(0x9E3779B97F4A7C15)  # 2**64 over the golden ratio


def mixed(words: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """One to one, and zero stays zero."""
    return (words ^ words >> np.uint64(32)) * ODD
