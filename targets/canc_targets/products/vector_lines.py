"""A convolution with few outputs, with neighbouring places in the lanes of a vector and each weight broadcast.

It reads the table of vector.py, and its sums have one part.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

from canc_targets.axes import ceil_div, offsets_of, size_of
from canc_targets.products.product import Product
from canc_targets.products.vector_parts import BLOCK, HALF, Literal, finished, for_loop, moved, stored

_LONGEST_STRIDE = 4
_UNROLLED_PRODUCTS = 128

Lane = tuple[str, int]  # of a vector in C


def line_cycles(product: Product) -> float:
    """About what a place takes. Infinite if the layer does not fit."""
    size, stride = product.places[-1] if product.places else (0, 0)
    if product.outputs > HALF or size < HALF or stride > _LONGEST_STRIDE:
        return math.inf
    sums = size_of(product.window) * (product.depth * max(product.outputs + stride, 2 * stride) / 2 + product.outputs)
    return ceil_div(size, HALF) * (sums + product.outputs * math.log2(product.outputs) / 2) / size


def line_statements(product: Product, lanes: int, literal: Literal) -> Iterator[str]:
    """The last tile of a line steps back over places that are done."""
    *outer, (size, stride) = product.places
    width = lanes if size >= lanes and -size % lanes == -size % HALF else HALF
    tiles, last = ceil_div(size, width), size - width
    x, y = f"x + at * {stride}", f"y + at * {product.outputs}"
    for number, axis in enumerate(outer):
        x += moved(f"i{number}", *axis)
        y += moved(f"i{number}", axis.size, size_of(outer[number + 1 :]) * size * product.outputs)
    at = f"j * {width} < {last} ? j * {width} : {last}" if tiles > 1 else "0"
    body = [f"const intptr_t at = {at};", f"const float *in = {x};", f"float *out = {y};"]
    body = for_loop("j", tiles, [*body, *_tile(product, lanes, width, literal)])
    for number in reversed(range(len(outer))):
        body = for_loop(f"i{number}", outer[number].size, body)
    yield from body


def _tile(product: Product, lanes: int, width: int, literal: Literal) -> Iterator[str]:
    outputs, rows = range(product.outputs), offsets_of(product.window)
    for r, offset in enumerate(rows):
        yield f"canc_vector {', '.join(f's{r}_{n}' for n in outputs)};"
        yield from for_loop("", 1, _sums(product, lanes, width, r, offset))
    for n in outputs:
        yield from finished(
            product, [f"s{r}_{n}" for r in range(len(rows))], "" if n else "~(canc_int_vector){0}", literal
        )

    lines: list[str] = []

    def interleaved(some: range) -> list[Lane]:
        """Each place's results for these outputs. Halving takes the fewest shuffles."""
        if len(some) == 1:
            return [(f"s0_{some[0]}", place) for place in range(width)]
        halves = [(interleaved(half), len(half)) for half in (some[: len(some) // 2], some[len(some) // 2 :])]
        wanted = [lane for place in range(width) for half, n in halves for lane in half[place * n : (place + 1) * n]]
        first = len(lines)
        for at in range(0, len(wanted), lanes):
            lines.append(f"const canc_vector m{len(lines)} = {_gathered(wanted[at : at + lanes], lanes)};")
        return [(f"m{first + at // lanes}", at % lanes) for at in range(len(wanted))]

    results = interleaved(outputs)
    yield from lines
    for at in range(0, len(results), lanes):
        yield from stored(results[at][0], at, min(lanes, len(results) - at))


def _sums(product: Product, lanes: int, width: int, row: int, offset: int) -> Iterator[str]:
    outputs, kind, stride = range(product.outputs), f"canc_floats{width}", product.places[-1].stride
    fma, spread, whole = "canc_vector_fma", "canc_broadcast({})", "{}"
    if width < lanes:
        fma, spread, whole = "canc_half_fma", f"CANC_LOWER_HALF({spread})", "CANC_WIDENED({})"
    # No load may reach past the last input that is needed.
    starts = [min(place * stride // width * width, (width - 1) * (stride - 1)) for place in range(width)]
    inputs = [(f"*(const {kind} *)(run + {start})", place * stride - start) for place, start in enumerate(starts)]
    loops = [*product.taps, (product.run, 1)]
    body = [
        f"const float *run = in + {offset}{''.join(moved(f't{number}', *axis) for number, axis in enumerate(loops))};",
        f"const {kind} factor = {_gathered(inputs, width)};",
        f"row += {BLOCK};",
        *(f"sum{n} = {fma}(factor, {spread.format(f'row[{n}]')}, sum{n});" for n in outputs),
    ]
    products = product.outputs * size_of(product.window)
    for number, (size, _) in reversed(list(enumerate(loops))):
        products *= size
        body = for_loop(f"t{number}", size, body, size if products <= _UNROLLED_PRODUCTS else 1)
    yield "const float *row = w;"
    yield from (f"{kind} sum{n} = {spread.format(f'row[{n}]')};" for n in outputs)
    yield from body
    yield from (f"s{row}_{n} = {whole.format(f'sum{n}')};" for n in outputs)


def _gathered(wanted: Sequence[Lane], lanes: int) -> str:
    """C for a vector that starts with these lanes. Each further source takes one shuffle."""
    first, *others = dict.fromkeys(source for source, _ in wanted)
    text, places = first, [lane for _, lane in wanted] + [0] * (lanes - len(wanted))
    for other in others or [first]:
        for at, (source, lane) in enumerate(wanted):
            places[at] = lanes + lane if source == other else places[at]
        text, places = f"__builtin_shufflevector({text}, {other}, {', '.join(map(str, places))})", list(range(lanes))
    return text
