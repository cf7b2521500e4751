"""Operators that gather consecutive rows into one input, and lay them out as an image."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated, ClassVar

from pydantic import Field

from canc.language.arguments import Mistake
from canc.language.operator import Step, Transform
from canc.language.types import Features

if TYPE_CHECKING:
    from canc.export.graph import Graph
    from canc.train.examples import Examples, Session


class Window(Step):
    """`size` consecutive rows as one input, and a new one every `stride` rows."""

    keyword: ClassVar = "window"
    takes: ClassVar = Features
    size: Annotated[int, Field(ge=2, le=4096)] = Field(description="the rows in a window")
    stride: Annotated[int, Field(ge=1, le=1 << 16)] | None = Field(
        None, description="rows from one window to the next; `size` unless it is given"
    )

    @property
    def step(self) -> int:
        return self.stride or self.size

    def result(self, input: Features) -> Features:
        if input.windowed:
            raise Mistake("these features are already a window", "keep one `window` in a pipeline")
        return replace(input, shape=(self.size, *input.shape), windowed=True)


class Grid(Transform):
    """Lays a row out in the smallest square that holds it. Spare cells are zero."""

    keyword: ClassVar = "grid"

    def result(self, input: Features) -> Features:
        if len(input.shape) != 1:
            raise Mistake(f"`grid` takes one row, and here it gets {input}", "put it ahead of `window`")
        side = input.shape[0] and _side(input.shape[0])
        return replace(input, shape=(side, side))

    def fit(self, train: Examples, validation: Examples, graph: Graph, session: Session) -> None:
        import numpy as np

        count = train.rows.shape[1]
        side = _side(count)
        sources = np.full((side, side), count, np.int64)
        sources[tuple(zip(*_cells(count), strict=True))] = range(count)
        if count < side * side:
            graph.add("Pad", graph.value, np.array([0, 0, 0, 1], np.int64))
            graph.add("Gather", graph.value, sources.ravel(), axis=1)
        graph.reshape((side, side))


def _side(count: int) -> int:
    return math.isqrt(count - 1) + 1


def _cells(count: int) -> list[tuple[int, int]]:
    """Row by row if they fill the square, round its edge if they fit there, and else from the centre outwards."""
    side = _side(count)
    cells = [(row, column) for row in range(side) for column in range(side)]
    if count == len(cells):
        return cells

    def ring_and_turn(cell: tuple[int, int]) -> tuple[int, int]:
        row, column = cell
        ring = min(row, column, side - 1 - row, side - 1 - column)
        clockwise = row + column if column >= row else 4 * side - row - column
        return (ring if count <= 4 * (side - 1) else -ring), clockwise

    return sorted(cells, key=ring_and_turn)[:count]


class Mosaic(Transform):
    """Tiles a window of grids, row by row, into one square image."""

    keyword: ClassVar = "mosaic"

    def result(self, input: Features) -> Features:
        if not input.windowed or len(input.shape) != 3:
            raise Mistake(
                f"`mosaic` takes a window of grids, and here it gets {input}", "put `grid() |> window(64) |>` in front"
            )
        size, *grid = input.shape
        assert size
        if (across := math.isqrt(size)) ** 2 != size:
            raise Mistake(f"{size} grids do not fill a square", f"use a window of {across**2} or {(across + 1) ** 2}")
        return replace(input, shape=tuple(side and across * side for side in grid))

    def fit(self, train: Examples, validation: Examples, graph: Graph, session: Session) -> None:
        size, height, width = train.rows.shape[1:]
        across = math.isqrt(size)
        graph.reshape((across, across, height, width))
        graph.add("Transpose", graph.value, perm=[0, 1, 3, 2, 4])
        graph.reshape((across * height, across * width))
