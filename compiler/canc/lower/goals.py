"""What a model's code should be good at. No goal changes a result, but for the rounding of tables for bits."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

Optimize = Literal["speed", "size"]
Arrays = dict[str, Any]


def _forget(inputs: tuple[object, ...], compute: Callable[[], Arrays]) -> Arrays:
    return compute()


@dataclass(frozen=True, eq=False)
class Goals:
    optimize: Optimize = "speed"
    usual_rows: NDArray[np.float32] | None = None  # inputs like those that it will meet, never from test data
    # What a model that ends in a tree classifier should also answer without its scores: which class, or whether
    # 1 minus its first output is below `threshold`.
    decision: Literal["class", "quiet"] | None = "class"
    threshold: float = 0.0
    remember: Callable[[tuple[object, ...], Callable[[], Arrays]], Arrays] = _forget  # a cache for slow searches
    compact_trees: bool = False  # even for speed, since they compile at once

    @property
    def has_compact_trees(self) -> bool:
        return self.compact_trees or self.optimize == "size"
