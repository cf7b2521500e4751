"""Nested loops over memory, as every kind of kernel describes them."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple


class Axis(NamedTuple):
    size: int
    stride: int  # in elements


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


def pitches(shape: Sequence[int], inner: int = 1) -> list[int]:
    return [inner * math.prod(shape[axis + 1 :]) for axis in range(len(shape))]


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)
