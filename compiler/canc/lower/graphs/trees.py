"""A tree ensemble in one normal form: integer `<=` tests, with equal subtrees and leaves stored once.

Each tested input becomes a key: a 32-bit integer that sorts as the float does, with both zeros at 0. A NaN becomes
the lowest or the highest key, so an input has two keys if its tests send missing values both ways.
"""

from __future__ import annotations

import functools
import struct
from collections import Counter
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

    def _under(self, root: int) -> list[int]:
        """The nodes of one tree, each once, with parents before their children."""
        found, pending = {root}, [root]
        while pending:
            if isinstance(node := self.nodes[pending.pop()], Branch):
                new = {node.low, node.high} - found
                found |= new
                pending += new
        return sorted(found, reverse=True)

    @functools.cached_property
    def trees(self) -> list[list[int]]:
        return [self._under(root) for root in self.roots]

    @functools.cached_property
    def branches(self) -> dict[int, Branch]:
        return {number: node for number, node in enumerate(self.nodes) if isinstance(node, Branch)}

    @functools.cached_property
    def leaves(self) -> dict[int, Leaf]:
        return {number: node for number, node in enumerate(self.nodes) if isinstance(node, Leaf)}

    @functools.cached_property
    def tree_leaves(self) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
        """Every tree's leaves in one array, and where each tree's begin."""
        own = [[number for number in tree if number in self.leaves] for tree in self.trees]
        return np.concatenate(own), np.cumsum([0, *map(len, own[:-1])])

    @functools.cached_property
    def leaf_counts(self) -> list[int]:
        """The paths from each node to a leaf."""
        counts = [1] * len(self.nodes)
        for number, branch in self.branches.items():
            counts[number] = counts[branch.low] + counts[branch.high]
        return counts

    @functools.cached_property
    def depths(self) -> list[int]:
        """The most tests between each node and a leaf."""
        found = [0] * len(self.nodes)
        for number, branch in self.branches.items():
            found[number] = 1 + max(found[branch.low], found[branch.high])
        return found

    @functools.cached_property
    def visits(self) -> dict[int, float]:
        """How often an inference meets each node, if all the paths through a tree are equally likely."""
        visits = dict.fromkeys(range(len(self.nodes)), 0.0) | Counter(self.roots)
        for number, branch in reversed(self.branches.items()):
            for child in (branch.low, branch.high):
                visits[child] += visits[number] * (self.leaf_counts[child] / self.leaf_counts[number])
        return visits

    @property
    def tests(self) -> float:
        """How many an inference makes."""
        return sum(self.visits[number] for number in self.branches)

    @functools.cached_property
    def weights(self) -> NDArray[np.float64]:
        """[nodes, scores]"""
        weights = np.zeros((len(self.nodes), self.scores))
        for number, leaf in self.leaves.items():
            for score, weight in leaf.weights:
                weights[number, score] = weight
        return weights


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


def key_value(key: int) -> float:
    """The float32 of a key. The key below that of minus infinity gives a NaN, which no input is at most either."""
    return float(struct.unpack("<f", struct.pack("<I", key if key >= 0 else 0x80000000 - key))[0])
