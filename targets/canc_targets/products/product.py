"""What a layer computes, in terms that fix every bit of its result on every target.

A sum has `partials` parts. The first starts at the bias. Input k of each run goes to part k mod `partials`, by one
fused multiply-add. Then neighbouring parts are added in pairs until one is left.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

LARGEST_WINDOW = 4  # of a pool whose sums a tile holds together


class Axis(NamedTuple):
    size: int
    stride: int  # in floats


@dataclass(frozen=True)
class Activation:
    kind: Literal["clip", "leaky", "tanh", "sigmoid"]
    low: float | None = None
    high: float | None = None
    slope: float = 0.0  # between 0 and 1
    drops_nan: bool = False  # a NaN counts as 0, except in output 0. Only where `low` is 0 and `high` is above it.


@dataclass(frozen=True)
class Product:
    """Each place has `outputs` results, side by side, and the places follow one another."""

    outputs: int
    run: int  # inputs that lie side by side
    taps: tuple[Axis, ...] = ()  # where the runs of one sum start
    places: tuple[Axis, ...] = ()  # where each place's inputs start
    window: tuple[Axis, ...] = ()  # the sums that are pooled into one place
    average: bool = False  # or else the largest is taken, before the activation
    partials: int = 1
    activation: Activation | None = None
    has_zeros: bool = False  # many inputs are expected to be zero, which changes no result

    @property
    def depth(self) -> int:
        return self.run * size_of(self.taps)


def size_of(axes: Iterable[Axis]) -> int:
    return math.prod(axis.size for axis in axes)


def offsets_of(axes: Iterable[Axis]) -> list[int]:
    offsets = [0]
    for axis in axes:
        offsets = [offset + index * axis.stride for offset in offsets for index in range(axis.size)]
    return offsets


def merged(axes: Sequence[Axis]) -> tuple[Axis, ...]:
    """The same offsets in the same order, from the fewest axes."""
    kept: list[Axis] = []
    for axis in axes:
        if kept and kept[-1].stride == axis.size * axis.stride:
            kept[-1] = Axis(kept[-1].size * axis.size, axis.stride)
        elif axis.size > 1:
            kept.append(axis)
    return tuple(kept)


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)
