"""C that both kinds of vector tile share: loops, the pool and the activation, and stores."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence

from canc_targets.products.product import Product

BLOCK = 16  # floats in the widest vector
HALF = BLOCK // 2

Literal = Callable[[float], str]


def for_loop(index: str, count: int | str, body: Iterable[str], unrolled: int = 1) -> list[str]:
    head = [f"#pragma GCC unroll {unrolled}", f"for (intptr_t {index} = 0; {index} < {count}; ++{index}) {{"]
    return [*(head if count != 1 else ["{"]), *(f"  {line}" for line in body), "}"]


def moved(index: str, count: int, stride: int) -> str:
    return f" + {index} * {stride}" if count > 1 else ""


def finished(product: Product, sums: Sequence[str], first_output: str, literal: Literal) -> Iterator[str]:
    """Leaves the result in the first sum. `first_output` is C for a mask of the lanes that hold output 0, if any do."""
    result, *others = sums
    activation = product.activation
    if product.average:
        yield from (line for value in sums for line in _activated(product, [value], first_output, literal))
        yield f"{result} = ({' + '.join(sums)}) * {literal(1 / len(sums))};"
    elif activation and activation.drops_nan:
        yield from _activated(product, sums, first_output, literal)
    else:
        yield from (f"{result} = canc_where(({s} > {result}) | ({s} != {s}), {s}, {result});" for s in others)
        yield from _activated(product, [result], first_output, literal)


def _activated(product: Product, sums: Sequence[str], first_output: str, literal: Literal) -> Iterator[str]:
    """Of the largest sum. There are several only if NaNs are dropped."""
    activation, value = product.activation, sums[0]
    if activation is None:
        return
    low, high = (None if b is None else f"canc_broadcast({literal(b)})" for b in (activation.low, activation.high))
    if activation.drops_nan:
        largest = low
        for other in sums:
            largest = f"canc_larger({other}, {largest})"
        for other in sums if first_output else ():
            largest = f"canc_with_nan_of({largest}, {other}, {first_output})"
        yield f"{value} = {largest};"
    elif low:
        yield f"{value} = canc_where({low} >= {value}, {low}, {value});"
    if high:
        yield f"{value} = canc_smaller({high}, {value});"
    if activation.kind == "leaky":
        yield f"{value} = canc_larger({value} * {literal(activation.slope)}, {value});"
    elif activation.kind != "clip":
        yield f"{value} = canc_vector_{activation.kind}({value});"


def stored(value: str, start: int, count: int) -> Iterator[str]:
    """In pieces, because the next layer's loads would wait for a masked store."""
    done = 0
    for piece in (16, 8, 4, 2):
        if count & piece:
            lanes = ", ".join(map(str, range(done, done + piece)))
            part = f"__builtin_shufflevector({value}, {value}, {lanes})"
            yield f"*(canc_floats{piece} *)(out + {start + done}) = {part};"
            done += piece
    if count & 1:
        yield f"out[{start + done}] = {value}[{done}];"
