"""A dense or convolution layer with rows in lanes, from the `Product` that defines its bits.

A tile holds the sums of a few outputs for every row, and each weight is broadcast, so no size wastes a lane.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from canc.lower.code.function import Function, block, loop, nested
from canc.lower.code.program import Program, Tensor
from canc.lower.code.values import c_literal
from canc.lower.lanes.activations import activated
from canc.lower.lanes.function import LanesFunction
from canc_targets.axes import Axis, ceil_div, size_of
from canc_targets.products.product import Product

_WIDEST_TILE = 12  # outputs. With an input and a weight they fit AVX2's 16 registers, and twice over AVX-512's 32.


def write_product(
    product: Product, weights: NDArray[Any], bias: NDArray[Any], x: Tensor, y: Tensor, lanes: Program
) -> None:
    """A `LanesWriter`, once given all but the last argument. The weights are [depth, outputs]."""
    function = LanesFunction()
    function.reads("x", x)
    function.writes("y", y)
    function.call(lanes, "product", product_statements(function, "w", product, weights, bias, "x", "y"))


def product_statements(
    function: Function,
    table: str,
    product: Product,
    weights: NDArray[Any],
    bias: NDArray[Any],
    x: str,
    y: str,
    run: str = "",
) -> list[str]:
    """`x` and `y` are C pointers, and the function gets the weights as `table`. `run` is C to end a sum early."""
    tiles = ceil_div(product.outputs, _WIDEST_TILE)
    widths = [len(part) for part in np.array_split(range(product.outputs), tiles)]
    function.reads(table, Tensor.constant(_packed(product, weights, bias, widths)))
    place = [f"const float *tile_weights = {table};"]
    for number, (width, equal) in enumerate(itertools.groupby(widths)):
        place += loop(
            "tile",
            len(list(equal)),
            *_Tile(product, run or str(product.run), width, is_first=number == 0).statements(),
            rolled=True,
        )
    start = f"const canc_rows *const place = {x}{_offset('place', product.places)};"
    return block("", [f"canc_rows *out = {y};", *_nested("place", product.places, [start, *place])])


def _packed(product: Product, weights: NDArray[Any], bias: NDArray[Any], widths: Sequence[int]) -> NDArray[np.float32]:
    """For each tile and each part of its sums: where they start, then their weights. Adding to -0 changes nothing."""
    runs, rows = weights.reshape(-1, product.run, product.outputs), []
    for part in range(product.partials):
        rows.append(np.broadcast_to(-0.0 if part else bias, (1, product.outputs)))
        rows.append(runs[:, part :: product.partials].reshape(-1, product.outputs))
    tiles = np.split(np.vstack(rows).astype(np.float32), np.cumsum(widths)[:-1], axis=1)
    return np.concatenate([tile.ravel() for tile in tiles])


def _nested(name: str, axes: Sequence[Axis], body: list[str]) -> list[str]:
    return nested(name, [axis.size for axis in axes], body)


def _offset(name: str, axes: Sequence[Axis]) -> str:
    return "".join(f" + {name}{number} * {axis.stride}" for number, axis in enumerate(axes))


class _Tile:
    def __init__(self, product: Product, run: str, width: int, is_first: bool) -> None:
        self._product, self._run, self._width, self._is_first = product, run, width, is_first

    def statements(self) -> list[str]:
        product = self._product
        sums = [
            "const float *weight = tile_weights;",
            f"canc_rows {', '.join(self._each('sum{c}'))};",
            *(self._in_parts() if product.partials > 1 else self._part("0")),
            *self._finish(),
            *self._each("out[{c}] = sum{c};"),
        ]
        size = self._width * (product.depth + product.partials)
        return [*_nested("window", product.window, sums), f"out += {self._width}, tile_weights += {size};"]

    def _each(self, text: str) -> list[str]:
        return [text.format(c=column) for column in range(self._width)]

    def _part(self, first: str) -> list[str]:
        product, next_row = self._product, f"weight += {self._width};"
        step = [
            f"const canc_rows factor = place[k{_offset('window', product.window)}{_offset('tap', product.taps)}];",
            *self._each("sum{c} = canc_rows_fma(factor, weight[{c}], sum{c});"),
            next_row,
        ]
        # gcc warns of a pragma on a loop whose condition branches, as that of `_run` may.
        run = block(f"for (intptr_t k = {first}, k_end = {self._run}; k < k_end; k += {product.partials})", step)
        start = [*self._each("sum{c} = canc_rows_of(weight[{c}]);"), next_row]
        return [*start, *_nested("tap", product.taps, ["#pragma GCC unroll 1", *run])]

    def _in_parts(self) -> Iterator[str]:
        """One part after another, so that the tile stays wide. Each joins the finished parts as a binary count does."""
        partials = self._product.partials
        joined = self._each("sum{c} = canc_rows_add(waiting[level][{c}], sum{c});")
        yield f"canc_rows waiting[{partials.bit_length() - 1}][{self._width}];"
        yield "#pragma GCC unroll 1"
        yield from block(
            f"for (int32_t part = 0; part < {partials}; ++part)",
            [
                *self._part("part"),
                "int32_t level = 0;",
                "#pragma GCC unroll 1",
                *block("for (; part >> level & 1; ++level)", joined),
                f"if (part == {partials - 1}) break;",
                *self._each("waiting[level][{c}] = sum{c};"),
            ],
        )

    def _finish(self) -> Iterator[str]:
        """`out` holds what the window has given so far."""
        product, activation = self._product, self._product.activation
        is_later = " || ".join(f"window{number}" for number in range(len(product.window)))
        is_last = " && ".join(f"window{number} == {axis.size - 1}" for number, axis in enumerate(product.window))
        if not product.window:
            yield from self._activated()
        elif product.average:
            share = c_literal(1 / size_of(product.window))
            yield from self._activated()
            yield from block(f"if ({is_later})", self._each("sum{c} = canc_rows_add(out[{c}], sum{c});"))
            yield from block(f"if ({is_last})", self._each(f"sum{{c}} = canc_rows_scale(sum{{c}}, {share});"))
        elif activation and activation.drops_nan:
            larger = self._each("sum{c} = canc_rows_larger(out[{c}], sum{c});")
            larger[0] = "sum0 = canc_rows_max(out[0], sum0);"
            yield from [*self._activated(), *block(f"if ({is_later})", larger)]
        else:
            larger = self._each("sum{c} = canc_rows_max(out[{c}], sum{c});")
            yield from [*block(f"if ({is_later})", larger), *block(f"if ({is_last})", self._activated())]

    def _activated(self) -> list[str]:
        return activated(self._each("sum{c}"), self._product.activation, "tile == 0" * self._is_first)
