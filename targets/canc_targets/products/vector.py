"""A layer in C with canc_tiles.h, written once for each width of vector over one table of weights.

A row of weights has the parts of output 0, then those of output 1, and so on. The first row holds the biases, and each
other row takes `partials` inputs. Rows are cut into panels of equal width, and -0 fills the gaps, as adding it changes
nothing. Tiles are chosen by a model of a processor that loads two 256-bit vectors and multiplies two in a cycle.
"""

from __future__ import annotations

import dataclasses
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from canc_targets.axes import Axis, ceil_div, offsets_of, size_of
from canc_targets.products.product import Product
from canc_targets.products.vector_lines import line_cycles, line_statements
from canc_targets.products.vector_parts import BLOCK, HALF, Literal, finished, for_loop, moved, stored

MOST_ROWS = 12  # of sums in a tile

_REGISTERS = {16: 32, 8: 16}  # by lanes
_BASELINE_LANES = 4
_WIDEST_PANEL = {True: 96, False: 64}  # by whether there is only one row of sums
_LATENCY = 4  # cycles of a fused multiply-add
_PAIR_SUM_LATENCY = 8
_UNROLLED_PRODUCTS = 64
_CACHED_WEIGHTS = 6144  # a smaller layer runs from the first cache, about as fast as its inputs could be listed
_MOST_LISTED = 1024  # inputs, on the stack
_LEAST_PRODUCTS_AN_ADD = 10  # what joining parts may cost a processor without vectors


class _Shape(NamedTuple):
    """A tile takes all of the `inner` axes of places, and `places` of the next."""

    vectors: int
    places: int
    inner: int


def best_partials(product: Product) -> int:
    """Parts fill the lanes of a narrow layer. They also shorten the wait for a sum that has no others beside it."""
    outputs, run, runs = product.outputs, product.run, size_of(product.taps)
    is_alone = not product.places and not product.window

    def cycles(partials: int) -> float:
        steps, joins = runs * ceil_div(run, partials), partials.bit_length() - 1
        if is_alone:
            return steps * max(_LATENCY, ceil_div(outputs * partials, BLOCK) + 0.5) + joins * _PAIR_SUM_LATENCY
        return steps + 4 * joins if outputs * partials <= HALF or partials == 1 else math.inf

    best = 1
    for partials in (2, 4, 8, 16):
        is_cheap = partials <= run and (partials - 1) * _LEAST_PRODUCTS_AN_ADD <= run * runs
        if is_cheap and cycles(partials) < 0.8 * cycles(best):
            best = partials
    return 1 if _goes_in_lines(dataclasses.replace(product, partials=best)) else best


def _goes_in_lines(product: Product) -> bool:
    """Whether places in lanes are quicker than these parts in half vectors."""
    steps = size_of(product.taps) * ceil_div(product.run, product.partials)
    return line_cycles(product) < size_of(product.window) * (0.6 * steps + 2 + 2 * product.partials)


def gains_by_skipping(product: Product) -> bool:
    """Whether to pass over inputs that are zero. That can only change the sign of a zero sum, which a Relu hides."""
    is_plain = not (product.places or product.taps or product.window) and product.partials == 1
    is_large = product.run * product.outputs >= _CACHED_WEIGHTS and product.run <= _MOST_LISTED
    return (
        product.has_zeros and is_plain and is_large and product.activation is not None and product.activation.low == 0
    )


def panel_width(product: Product) -> int:
    blocks = ceil_div(product.outputs * product.partials, BLOCK)
    widest = _WIDEST_PANEL[not product.places and not product.window]
    return BLOCK * ceil_div(blocks, ceil_div(blocks * BLOCK, widest))


def statements(product: Product, panel: int, literal: Literal, count: str = "") -> list[str]:
    """They read `x` and `w`, and write `y`. `count` is C for the size of the only axis, from `MOST_ROWS` up."""
    nests = (_Nest(product, panel, lanes, literal, count) for lanes in (*_REGISTERS, _BASELINE_LANES))
    wide, narrow, baseline = (nest.lines() for nest in nests)
    if product.partials == 1 and not count and _goes_in_lines(product):
        wide, narrow = (line_statements(product, lanes, literal) for lanes in _REGISTERS)
    lines = [f"uint16_t listed[{product.run}];", f"const intptr_t count = canc_list_nonzero(listed, x, {product.run});"]
    return lines * product.has_zeros + [
        "#if CANC_LANES == 16",
        *wide,
        "#elif CANC_LANES == 8",
        *narrow,
        "#else",
        *baseline,
        "#endif",
    ]


class _Nest:
    def __init__(self, product: Product, panel: int, lanes: int, literal: Literal, count: str) -> None:
        self._count = count
        self._product, self._panel, self._lanes, self._literal = product, panel, lanes, literal
        self._steps = ceil_div(product.run, product.partials)
        self._span = ceil_div(product.partials, lanes)  # the vectors that one output takes
        self._vectors = ceil_div(product.outputs * product.partials, lanes)
        self._is_half = lanes == BLOCK and product.outputs * product.partials <= HALF
        self._type, self._sum = ("canc_floats8", "half") if self._is_half else ("canc_vector", "s")
        self._shape = min(self._shapes(), key=self._cycles) if lanes in _REGISTERS else _Shape(self._span, 1, 0)

    def _axes(self, inner: int) -> tuple[list[Axis], Axis, list[Axis]]:
        """The outer axes of places, the one that is cut into tiles, and the inner ones."""
        axes = list(self._product.places) or [Axis(1, 0)]
        return axes[: -1 - inner], axes[-1 - inner], axes[len(axes) - inner :]

    def _shapes(self) -> Iterator[_Shape]:
        in_panel = self._panel // self._lanes
        for inner, vectors in itertools.product(range(max(1, len(self._product.places))), range(1, in_panel + 1)):
            _, line, inside = self._axes(inner)
            is_aligned = vectors % self._span == 0 and (self._vectors <= in_panel or in_panel % vectors == 0)
            for places in range(1, min(line.size, MOST_ROWS) + 1):
                rows = places * size_of([*self._product.window, *inside])
                held = rows * vectors + (min(rows, vectors) + 1 if rows > 1 else self._span + 1)
                if is_aligned and rows <= MOST_ROWS and held <= _REGISTERS[self._lanes]:
                    yield _Shape(min(vectors, self._vectors), places, inner)

    def _cycles(self, shape: _Shape) -> float:
        _, line, inside = self._axes(shape.inner)
        rows, halves = (
            shape.places * size_of([*self._product.window, *inside]),
            1 if self._is_half else self._lanes // HALF,
        )
        steps, tiles = self._steps * size_of(self._product.taps), ceil_div(line.size, shape.places) / size_of(inside)

        def tile(vectors: int) -> float:
            products, loads = rows * vectors * halves / 2, (vectors * halves + rows) / 2
            return steps * (max(products, loads, _LATENCY) + loads / 8) + rows * vectors + _LATENCY

        whole, rest = divmod(self._vectors, shape.vectors)
        return tiles * (whole * tile(shape.vectors) + (tile(rest) if rest else 0))

    def lines(self) -> Iterator[str]:
        product, vectors = self._product, self._shape.vectors
        width, in_panel = vectors * self._lanes, self._panel // (vectors * self._lanes)
        outputs = width // product.partials
        whole, rest = divmod(product.outputs, outputs)
        panel_size = (1 + self._steps * size_of(product.taps)) * self._panel
        is_one_panel = self._vectors * self._lanes <= self._panel
        if whole:
            if is_one_panel or in_panel == 1:
                weights = moved("tile", whole, width if is_one_panel else panel_size)
            else:
                weights = f" + tile / {in_panel} * {panel_size} + tile % {in_panel} * {width}" * (whole > 1)
            sweep = self._sweep(weights, moved("tile", whole, outputs), outputs, "tile == 0" if whole > 1 else "1")
            yield from for_loop("tile", whole, sweep)
        if rest:
            panels, tiles = (0, whole) if is_one_panel else divmod(whole, in_panel)
            weights = f" + {panels * panel_size + tiles * width}"
            yield from self._sweep(weights, f" + {whole * outputs}", rest, "" if whole else "1")

    def _sweep(self, weights: str, first_output: str, outputs: int, is_first: str) -> list[str]:
        """Some outputs at every place. The last tile of a line steps back over places that are done."""
        product, places = self._product, self._shape.places
        outer, line, inside = self._axes(self._shape.inner)
        tiles, pitch = ceil_div(line.size, places), product.outputs * size_of(inside)
        x, y = moved("at", tiles, line.stride), first_output + moved("at", tiles, pitch)
        for number, (size, stride) in enumerate(outer):
            x += moved(f"i{number}", size, stride)
            y += moved(f"i{number}", size, size_of(outer[number + 1 :]) * line.size * pitch)
        at, last = f"j * {places}", f"{self._count} - {places}" if self._count else line.size - places
        at += f" < {last} ? {at} : {last}" if self._count or line.size % places else ""
        body = [f"const intptr_t at = {at};"] if tiles > 1 else []
        body += [f"const float *in = x{x}, *row = w{weights};", f"float *out = y{y};"]
        body += self._tile([Axis(places, line.stride), *inside], outputs, is_first)
        body = for_loop("j", f"({self._count} + {places - 1}) / {places}" if self._count else tiles, body)
        for number in reversed(range(len(outer))):
            body = for_loop(f"i{number}", outer[number].size, body)
        return body

    def _tile(self, places: Sequence[Axis], outputs: int, is_first: str) -> Iterator[str]:
        product, lanes = self._product, self._lanes
        rows = offsets_of([*product.window, *places])
        vectors = range(ceil_div(outputs * product.partials, lanes))
        for v in vectors:
            copies = "".join(f", {self._sum}{r}_{v} = {self._sum}0_{v}" for r in range(1, len(rows)))
            yield f"{self._type} {self._sum}0_{v} = ((const {self._type} *)row)[{v}]{copies};"
        yield from self._sums(rows, vectors)
        if self._is_half:
            yield from (f"canc_vector s{r}_0 = CANC_WIDENED(half{r}_0);" for r in range(len(rows)))

        totals = [[f"s{r}_{v}" for v in vectors] for r in range(len(rows))]
        for names in totals:
            for _ in range(product.partials.bit_length() - 1):
                yield from (
                    f"{a} = canc_pair_sums({a}, {b});"
                    for a, b in zip(names[::2], [*names[1::2], names[-1]], strict=False)
                )
                names[:] = names[::2]
        count = size_of(places)
        for place, v in itertools.product(range(count), range(len(totals[0]))):
            pooled = [names[v] for names in totals[place::count]]
            yield from finished(
                product, pooled, f"(canc_int_vector){{-({is_first})}}" if is_first and not v else "", self._literal
            )
            start = place * product.outputs + v * lanes
            # Spare lanes may spill over results that this tile writes later.
            needed = min(lanes, outputs - v * lanes)
            whole = 1 << (needed - 1).bit_length()
            spills = outputs == product.outputs and start + whole <= count * outputs
            yield from stored(pooled[0], start, whole if spills else needed)

    def _sums(self, rows: Sequence[int], vectors: range) -> list[str]:
        product = self._product
        whole, rest = divmod(product.run, product.partials)
        start = "in" + "".join(moved(f"t{number}", *axis) for number, axis in enumerate(product.taps))
        room = max(1, _UNROLLED_PRODUCTS // (len(rows) * len(vectors))) if self._lanes in _REGISTERS else 1

        def step(offset: str, inputs: int, next_row: str = f"row += {self._panel};") -> Iterator[str]:
            yield f"const float *run = {start}{offset};"
            yield next_row
            for r, row in enumerate(rows):
                for part in range(self._span):
                    factor = self._factor(row + part * self._lanes, inputs - part * self._lanes)
                    factor = f"CANC_LOWER_HALF({factor})" if self._is_half else factor
                    yield f"const {self._type} f{r}_{part} = {factor};"
                for v in vectors:
                    factors = f"f{r}_{v % self._span}, ((const {self._type} *)row)[{v}]"
                    total = f"{self._sum}{r}_{v}"
                    yield f"{total} = canc_{'half' if self._is_half else 'vector'}_fma({factors}, {total});"

        if product.has_zeros:
            listed = step(" + listed[k]", 1, f"row = first_row + (intptr_t)listed[k] * {self._panel};")
            return [f"const float *first_row = row + {self._panel};", *for_loop("k", "count", listed)]
        first = step(moved("k", whole, product.partials), product.partials)
        body = for_loop(
            "k",
            whole,
            first,
            whole if whole <= max(room, 3 * (self._lanes in _REGISTERS)) else min(4, ceil_div(room, 4)),
        )
        body += for_loop("", 1, step(f" + {whole * product.partials}", rest)) if rest else []
        steps = self._steps
        for number in reversed(range(len(product.taps))):
            size = product.taps[number].size
            steps *= size
            body = for_loop(f"t{number}", size, body, size if steps <= room else 1)
        return body

    def _factor(self, offset: int, inputs: int) -> str:
        group = min(self._product.partials, self._lanes)
        if group == 1:
            return f"canc_broadcast(run[{offset}])"
        if inputs >= group:
            return f"CANC_REPEATED({group}, *(const canc_floats{group} *)(run + {offset}))"
        values = ", ".join(f"run[{offset + index}]" for index in range(inputs)) or "0.0f"
        return f"CANC_REPEATED({group}, (canc_floats{group}){{{values}}})"
