"""What a model's code should be good at. No goal changes a result."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

Optimize = Literal["speed", "size"]


@dataclass(frozen=True, eq=False)
class Goals:
    optimize: Optimize = "speed"
    usual_rows: NDArray[np.float32] | None = None  # inputs like those that it will meet, never from test data
