"""Windows in vectors across channels. With a stride of 1 they run on into the next place, so no lane is idle."""

from __future__ import annotations

import itertools
from collections.abc import Iterator

import numpy as np

from canc.lower.code.function import Function, loop, nested
from canc.lower.code.program import Tensor
from canc.lower.code.values import c_float
from canc.lower.windows.staging import staged
from canc.lower.windows.window import MOST_UNROLLED_TAPS, Span, Windows
from canc_targets.axes import ceil_div

_WIDEST = 16
_TILE = 5  # results that share their weights, and the inputs where their windows overlap
_WIDE_GROUP = 4  # outputs that are worth a vector of their own
_FINISHES = {
    "zero": "{0} += {1};",
    "scale": "{0} *= {1};",
    "low": "CANC_TAKE_IF({0}, {1} >= {0}, {1});",
    "high": "CANC_TAKE_IF({0}, {0} > {1}, {1});",
    "slope": "CANC_TAKE_IF({0}, {0} * {1} > {0}, {0} * {1});",
}


def statements(windows: Windows, function: Function) -> list[str]:
    is_wide = windows.group_outputs >= _WIDE_GROUP
    lies_right = is_wide or (windows.group_outputs == 1 and (windows.group_pitch == 1 or windows.groups == 1))
    lines: list[str] = []
    if not lies_right or any(axis.is_padded for axis in windows.axes):
        lines, windows = staged(windows, function, spreads=not is_wide, in_vectors=True)
    return [*lines, *_Kernel(windows).statements(function)]


class _Kernel:
    def __init__(self, windows: Windows) -> None:
        self._windows, self._shares_input = windows, windows.group_outputs > 1
        self._places, self._period = list(windows.axes), windows.outputs
        if self._shares_input:
            self._period = windows.group_outputs
        self._run, last = self._period, windows.axes[-1]
        if not self._shares_input and last.stride * last.pitch == self._run:
            self._run *= self._places.pop().outputs
        self._lanes = min(_WIDEST, 1 << self._run.bit_length() - 1)
        self._type = f"canc_floats{self._lanes}"
        self._pitch = windows.outputs + self._lanes  # of the weights, whose rows wrap round
        self._is_unrolled = windows.taps <= MOST_UNROLLED_TAPS

    def statements(self, function: Function) -> list[str]:
        windows = self._windows
        if windows.weights is not None:
            function.reads("w", Tensor.constant(np.pad(windows.weights, [(0, 0), (0, self._lanes)], "wrap")))
        *outer, line = [span for span in self._places if span.outputs > 1] or [Span(1, 0, 1, 0)]
        outer += [windows.channels[0]] * self._shares_input
        length = ceil_div(line.outputs, ceil_div(line.outputs, _TILE))
        starts = {"x": [f"i{at} * {span.offset(1)}" for at, span in enumerate(outer)]}
        starts["y"] = [f"i{at} * {span.output_pitch}" for at, span in enumerate(outer)]
        starts["x"] += [f"place * {line.offset(1)}", *([] if self._shares_input else ["lane"])]
        starts["y"] += [f"place * {line.output_pitch}", "lane"]
        tile = [f"const float *in = x + {' + '.join(starts['x'])};", f"float *out = y + {' + '.join(starts['y'])};"]
        results = [(line.offset(at), at * line.output_pitch) for at in range(length)]
        lanes = self._lanes
        if line.outputs == 1 and windows.weights is None:  # a long window is one chain, so several run side by side
            lanes = min(self._run, _TILE * lanes)
            results = [(min(at, lanes - self._lanes),) * 2 for at in range(0, lanes, self._lanes)]
        lines = _overlapping("place", line.outputs, length, *tile, *self._tile(results))
        if windows.weights is not None:
            group = f" + i{len(outer) - 1} * {self._period}" * self._shares_input
            lines.insert(0, f"const float *own = w + lane % {self._period}{group};")
        lines = _overlapping("lane", self._run, lanes, *lines)
        return nested("i", [span.outputs for span in outer], lines)

    def _all(self, value: float) -> str:
        return f"CANC_ALL({self._type}, {c_float(value)})"

    def _tile(self, results: list[tuple[int, int]]) -> Iterator[str]:
        windows, vector = self._windows, self._type
        start = self._all(windows.fill) if windows.weights is None else f"*(const {vector} *)own"
        for i in range(len(results)):
            yield f"{vector} sum{i} = {start}{f', probe{i} = {self._all(0)}' * (windows.kind == 'max')};"
        if self._is_unrolled:
            # In the order of the inputs, each of which is then loaded once and briefly held.
            taps = enumerate(itertools.product(*(range(span.window) for span in windows.tapped)))
            steps = [
                (tap[0], x + sum(span.offset(0, k) for span, k in zip(windows.tapped, tap, strict=True)), i, number)
                for number, tap in taps
                for i, (x, _) in enumerate(results)
            ]
            is_ordered = all(a.pitch >= b.reach * b.pitch for a, b in itertools.pairwise(windows.axes))
            yield from (self._take(i, str(x), number) for _, x, i, number in (sorted(steps) if is_ordered else steps))
        else:
            at = " + ".join(f"k{depth} * {span.offset(0, 1)}" for depth, span in enumerate(windows.axes))
            lines = [self._take(i, f"{at} + {x}", 0) for i, (x, _) in enumerate(results)]
            yield from nested("k", [span.window for span in windows.axes], lines)
        for i, (_, y) in enumerate(results):
            yield from self._finished(f"sum{i}", f"probe{i}")
            yield f"*({vector} *)(out + {y}) = sum{i};"

    def _take(self, i: int, x: str, tap: int) -> str:
        value = f"CANC_ALL({self._type}, in[{x}])" if self._shares_input else f"*(const {self._type} *)(in + {x})"
        if self._windows.kind == "convolution":
            return f"CANC_ADD_PRODUCT(sum{i}, {value}, *(const {self._type} *)(own + {(1 + tap) * self._pitch}));"
        return f"sum{i} += {value};" if self._windows.kind == "sum" else f"CANC_RAISE(sum{i}, probe{i}, {value});"

    def _finished(self, value: str, probe: str) -> Iterator[str]:
        if self._windows.kind == "max":
            yield f"CANC_TAKE_IF({value}, {probe} != {probe}, {probe});"
        for name, constant in self._windows.constants.items():
            yield _FINISHES[name].format(value, self._all(constant))


def _overlapping(index: str, size: int, step: int, *body: str) -> list[str]:
    """The last round steps back to stay inside, and computes some results again."""
    start = f"{index}s * {step}"
    if size % step:
        start = f"{start} < {size - step} ? {start} : {size - step}"
    return loop(f"{index}s", ceil_div(size, step), f"const int32_t {index} = {start};", *body, rolled=True)
