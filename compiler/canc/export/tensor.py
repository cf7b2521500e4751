"""A graph's newest value, with the order that its axes are stored in, so that layers transpose only when they must."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from canc.export.graph import Graph


@dataclass(frozen=True)
class Tensor:
    graph: Graph
    name: str
    shape: tuple[int, ...]  # as the language sees it: no batch, and channels last
    order: tuple[int, ...]  # the axes of [batch, *shape], as they are stored

    @staticmethod
    def newest(graph: Graph, shape: Sequence[int]) -> Tensor:
        return Tensor(graph, graph.value, tuple(shape), tuple(range(1 + len(shape))))

    def then(self, operator: str, *inputs: str | ArrayLike, **attributes: Any) -> Tensor:
        return replace(self, name=self.graph.add(operator, self.name, *inputs, **attributes))

    def sized(self, shape: Sequence[int | None]) -> Tensor:
        """After an operator that changed sizes and left the order alone."""
        return replace(self, shape=tuple(size or 0 for size in shape))

    def arranged(self, order: Sequence[int]) -> Tensor:
        wanted = replace(self, order=tuple(order))
        if wanted.order == self.order:
            return self
        if wanted._long_axes == self._long_axes:
            return wanted._stored()
        return wanted.then("Transpose", perm=[self.order.index(axis) for axis in order])

    def plain(self) -> Tensor:
        return self.arranged(sorted(self.order))

    def channels_last(self) -> Tensor:
        return self if self.order[-1] == len(self.shape) else self.plain()

    def channels_first(self, rank: int) -> Tensor:
        """With `rank` axes besides the batch. A tensor that has one fewer gains a single channel."""
        order = (0, rank, *range(1, rank))
        if len(self.shape) < rank:
            return replace(self.plain(), shape=(*self.shape, 1), order=order)._stored()
        return self.arranged(order)

    def reshaped(self, shape: Sequence[int]) -> Tensor:
        plain = self.plain()
        if tuple(shape) == self.shape:
            return plain
        return replace(plain, shape=tuple(shape), order=tuple(range(1 + len(shape))))._stored()

    def flattened_as_stored(self) -> tuple[Tensor, NDArray[np.intp]]:
        """One row, and where each of its values would be had it been transposed first."""
        source = self.plain() if self.order[0] else self
        places = np.arange(math.prod(self.shape)).reshape(1, *self.shape).transpose(source.order).ravel()
        return replace(source, order=tuple(sorted(source.order))).reshaped([len(places)]), places

    def along_channels(self, values: NDArray[Any]) -> NDArray[Any]:
        """One value for each channel, shaped to broadcast."""
        return values.reshape(-1, *[1] * self.order[::-1].index(len(self.shape)))

    @property
    def _long_axes(self) -> list[int]:
        return [axis for axis in self.order if axis == 0 or self.shape[axis - 1] > 1]

    def _stored(self) -> Tensor:
        sizes = (-1, *self.shape)
        return self.then("Reshape", np.array([sizes[axis] for axis in self.order], np.int64))
