"""Windows with rows in lanes. A tile is a line of one channel's results, which share their overlapping inputs."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from canc.lower.code.function import Function, block, loop, nested
from canc.lower.code.program import Program, Tensor
from canc.lower.code.values import c_literal
from canc.lower.lanes.activations import activated
from canc.lower.lanes.function import LanesFunction
from canc.lower.lanes.scalar import statements_in_lanes
from canc.lower.windows.window import Span, Windows
from canc_targets.axes import pitches

_LONGEST_LINE = 8
_MOST_UNROLLED_TAPS = 7  # of the last axis


def offer(windows: Windows, function: LanesFunction, items: int, after: list[str], program: Program) -> None:
    """For the latest call. `after` is plain C that finishes an item and moves `x` and `y` to the next."""

    def write(lanes: Program) -> None:
        body = [*statements(windows, function), *statements_in_lanes(after, ["x", "y"])]
        function.call(lanes, windows.kind, loop("item", items, *body, rolled=True))

    if windows.weights is None or np.isfinite(windows.weights).all():  # taps in the padding are skipped
        program.offer_lanes(write, repays=windows.weights is not None)


def statements(windows: Windows, function: Function) -> list[str]:
    *outer, line = windows.axes
    groups, within = windows.channels
    is_unrolled = line.window <= _MOST_UNROLLED_TAPS
    length = -(-line.outputs // -(-line.outputs // _LONGEST_LINE)) if is_unrolled else 1
    start = "".join(f" + (i{at} * {span.stride} - {span.before}) * {span.pitch}" for at, span in enumerate(outer))
    place = "".join(f" + i{at} * {span.output_pitch}" for at, span in enumerate(outer))
    body = [
        f"const intptr_t channel = group * {within.outputs} + member, start = group * {groups.pitch}{start};",
        f"canc_rows *const out = y + channel{place};",
    ]
    if windows.weights is not None:
        function.reads("w", Tensor.constant(windows.weights.T.copy()))
        body.append(f"const float *const own = w + channel * {1 + windows.taps};")

    def pattern(first: int) -> list[range | None]:
        return [line.taps(at) if is_unrolled else None for at in range(first, min(first + length, line.outputs))]

    for taps, stretch in itertools.groupby(range(0, line.outputs, length), pattern):
        firsts = list(stretch)
        head = f"for (intptr_t at = {firsts[0]}; at <= {firsts[-1]}; at += {length})"
        body += ["#pragma GCC unroll 1", *block(head, _tile(windows, taps))]
    body = loop("group", groups.outputs, *loop("member", within.outputs, *body, rolled=True), rolled=True)
    return nested("i", [span.outputs for span in outer], body)


def _tile(windows: Windows, taps: Sequence[range | None]) -> Iterator[str]:
    """Each result has its taps along the last axis, or None if a loop finds them."""
    *outer, line = windows.tapped
    sums = [f"sum{number}" for number in range(len(taps))]
    first = c_literal(windows.fill) if windows.weights is None else "own[0]"
    yield from (f"canc_rows {name} = canc_rows_of({first});" for name in sums)

    looped = list(zip(outer, ["0", *(f"i{at}" for at in range(len(outer) - 1))], strict=True))
    looped += [(line, "at")] * (taps[0] is None)
    x, w = f"start + at * {line.offset(1) - line.offset(0)}", "1"
    for depth, ((span, _), pitch) in enumerate(zip(looped, pitches([s.window for s in windows.tapped]), strict=False)):
        x, w = f"{x} + k{depth} * {span.dilation * span.pitch}", f"{w} + k{depth} * {pitch}"
    # In the order of the inputs, each of which is then loaded once.
    steps = sorted((line.offset(i, tap), i, tap) for i, own in enumerate(taps) for tap in ([0] if own is None else own))
    lines = [_taken(windows, sums[i], f"x[{x} + {offset}]", f"own[{w} + {tap}]") for offset, i, tap in steps]
    for depth, (span, output) in reversed(list(enumerate(looped))):
        lines = loop(f"k{depth}", span.window, *_inside(span, output, f"k{depth}"), *lines, rolled=True)
    yield from lines

    if windows.clears_zero:
        yield from (f"{name} = canc_rows_add({name}, canc_rows_of(0.0f));" for name in sums)
    if windows.scale != 1:
        yield from (f"{name} = canc_rows_scale({name}, {c_literal(windows.scale)});" for name in sums)
    yield from activated(sums, windows.activation)
    yield from (f"out[(at + {number}) * {line.output_pitch}] = {name};" for number, name in enumerate(sums))


def _inside(span: Span, output: str, tap: str) -> list[str]:
    index = f"{output} * {span.stride} + {tap} * {span.dilation} - {span.before}"
    return [f"if ((uintptr_t)({index}) >= {span.size}u) continue;"] * span.is_padded


def _taken(windows: Windows, total: str, value: str, weight: str) -> str:
    if windows.kind == "convolution":
        return f"{total} = canc_rows_fma({value}, {weight}, {total});"
    return f"{total} = canc_rows_{'add' if windows.kind == 'sum' else 'max'}({total}, {value});"
