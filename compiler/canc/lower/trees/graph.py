"""A tree ensemble in one normal form: integer `<=` tests, with equal subtrees and leaves stored once.

Each tested input becomes a key: a 32-bit integer that sorts as the float does, with both zeros at 0. A NaN becomes
the lowest or the highest key, so an input has two keys if its tests send missing values both ways.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

# The last three turn one score s into two columns: (1 - s, s), (-s, s), and the logistic function of those.
Transform = Literal["none", "softmax", "logistic", "complement", "opposite", "opposite_logistic"]


class Key(NamedTuple):
    feature: int
    missing_is_high: bool


class Branch(NamedTuple):
    """Go to the node `low` if the key is at most `threshold`, else to `high`."""

    key: Key
    threshold: int
    low: int
    high: int


class Leaf(NamedTuple):
    """What to add to which scores. Zeros are left out."""

    weights: tuple[tuple[int, float], ...]


@dataclass(frozen=True)
class TreeGraph:
    """The scores are `start` plus each tree's leaf, in order; then divided by `divisor`, and `offset` added."""

    nodes: tuple[Branch | Leaf, ...]  # children come before their parents
    roots: tuple[int, ...]
    start: tuple[float, ...]
    divisor: int
    offset: tuple[float, ...]
    transform: Transform

    @property
    def scores(self) -> int:
        return len(self.start)

    @property
    def keys(self) -> dict[Key, int]:
        """Each key's place in the array of keys. Those that send missing values low come first."""
        tested = {node.key for node in self.nodes if isinstance(node, Branch)}
        used = sorted(tested, key=lambda key: (key.missing_is_high, key.feature))
        return {key: place for place, key in enumerate(used)}


class NodePool:
    """Numbers nodes, and gives equal ones the same number."""

    def __init__(self) -> None:
        self.numbers: dict[Branch | Leaf, int] = {}

    def add(self, node: Branch | Leaf) -> int:
        if isinstance(node, Branch) and node.low == node.high:
            return node.low
        return self.numbers.setdefault(node, len(self.numbers))


def round_down(values: ArrayLike) -> NDArray[np.float32]:
    """The greatest float32 that is not above each value."""
    exact = np.asarray(values, np.float64)
    with np.errstate(over="ignore"):
        nearest = exact.astype(np.float32)
        return np.where(nearest > exact, np.nextafter(nearest, np.float32(-np.inf)), nearest)


def key_bounds(thresholds: ArrayLike) -> tuple[list[int], list[int]]:
    """For each threshold, the greatest key of a float32 below it, and the greatest of one that is at most it."""
    rounded = round_down(thresholds)
    bits = rounded.view(np.int32).astype(np.int64)
    at_most = np.where(bits < 0, -(bits & 0x7FFFFFFF), bits)
    return (at_most - (rounded == np.asarray(thresholds, np.float64))).tolist(), at_most.tolist()
