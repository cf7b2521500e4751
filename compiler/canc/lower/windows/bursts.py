"""Windows in assembly for a Cortex-M's FPU.

A tile is a line of results, along the last axis or across channels, whichever costs less. Borders get their own code,
which leaves out the taps in the padding, so the input is read where it lies.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from canc.lower.code.function import Function
from canc.lower.code.program import Tensor
from canc.lower.windows.window import MOST_UNROLLED_TAPS, Windows
from canc_targets.axes import ceil_div, pitches
from canc_targets.products.assembly import (
    CORE_REGISTERS,
    FLOAT_REGISTERS,
    Assembly,
    Burst,
    Step,
    repeated,
    take_if,
    take_larger,
)

_LONGEST_LINE = 24
_LONGEST_UNROLLED = 12  # taps of the last axis, where a line crosses channels
_WORD_COST = 0.15  # of moving a float, in instructions
_CODE_COST = {False: 3.0, True: 100.0}  # of holding an instruction, by whether size is the goal


@dataclass(frozen=True)
class _Plan:
    line: int  # which span a tile runs along
    length: int
    unrolls: bool  # every tap, instead of the last axis's only


def statements(windows: Windows, function: Function, is_small: bool, fpv5: bool) -> list[str]:
    def cost(kernel: _Kernel) -> tuple[bool, float]:
        code = kernel.assembly
        total = code.instructions + _WORD_COST * code.words + _CODE_COST[is_small] * len(code.lines)
        return code.core_registers > CORE_REGISTERS, total

    best = min((_Kernel(windows, plan, fpv5) for plan in _plans(windows)), key=cost)
    if windows.weights is not None:
        function.reads("w", Tensor.constant(best.weights))
    if best.constants:
        function.reads("c", Tensor.constant(np.array(best.constants, np.float32)))
    best.assembly.floats = FLOAT_REGISTERS
    return best.assembly.statement()


def _plans(windows: Windows) -> Iterator[_Plan]:
    spans = [*windows.axes, *windows.channels]
    last = len(windows.axes) - 1
    spare = FLOAT_REGISTERS - len(windows.constants)
    for line in (last, last + 1 + (windows.group_outputs > 1)):
        span = spans[line]
        if line == last and span.window > MOST_UNROLLED_TAPS:
            continue
        # Each result needs its sum and an input, and some a weight or a probe of their own.
        each = 2 + (windows.kind == "max" or (windows.kind == "convolution" and line > last))
        longest = min(span.outputs, _LONGEST_LINE, (spare - 1) // each)
        lengths = {
            ceil_div(span.outputs, ceil_div(span.outputs, most)) for most in range(max(1, longest // 2), longest + 1)
        }
        for length, unrolls in itertools.product(sorted(lengths), {False, windows.taps <= MOST_UNROLLED_TAPS}):
            yield _Plan(line, length, unrolls)


class _Kernel:
    """Registers hold the constants, the sums, a maximum's probes, and then the weights and inputs of a few taps."""

    def __init__(self, windows: Windows, plan: _Plan, fpv5: bool) -> None:
        self._windows, self._plan, self._fpv5 = windows, plan, fpv5
        self._spans = [*windows.axes, *windows.channels]
        self._along_axis = plan.line < len(windows.axes)
        named = windows.constants
        self._named, self._sums = {name: f"s{at}" for at, name in enumerate(named)}, len(named)
        self.constants = list(named.values())
        if windows.weights is None:
            self.constants += [windows.fill] * plan.length + [0.0] * plan.length * (windows.kind == "max")
            self._output_pitch = self._first_weight = self._tap_pitch = 0
        elif self._along_axis:  # the bias is repeated, so that one burst starts all the sums
            self.weights = np.hstack([np.tile(windows.weights[:1].T, plan.length), windows.weights[1:].T])
            self._output_pitch, self._first_weight, self._tap_pitch = self.weights.shape[1], plan.length, 1
        else:
            self.weights = windows.weights
            self._output_pitch, self._first_weight, self._tap_pitch = 1, windows.outputs, windows.outputs
        self._tap_pitches = pitches([span.window for span in windows.tapped], self._tap_pitch)
        order = [*(at for at in range(len(self._spans)) if at != plan.line), plan.line]
        start = [Burst("c", 0, 0, len(named))] if named else []
        self.assembly = Assembly.of([*start, *self._places(order, {})])

    def _weight_pitch(self, index: int) -> int:
        return self._spans[index].output_pitch * self._output_pitch if index >= len(self._windows.axes) else 0

    def _places(self, order: Sequence[int], at: dict[int, int]) -> list[Step]:
        """A loop over each stretch of an axis whose places have the same taps."""
        index, *inner = order
        span, length, steps = self._spans[index], 1 if inner else self._plan.length, []
        strides = {"x": span.stride * span.pitch, "y": span.output_pitch, "w": self._weight_pitch(index)}

        def pattern(first: int) -> list[range]:
            return [span.taps(output) for output in range(first, min(first + length, span.outputs))]

        for taps, stretch in itertools.groupby(range(0, span.outputs, length), pattern):
            firsts = list(stretch)
            place = at | {index: firsts[0]}
            body = self._places(inner, place) if inner else self._tile(place, len(taps))
            steps += repeated(len(firsts), {name: length * stride for name, stride in strides.items()}, body)
        return steps

    def _tile(self, at: dict[int, int], count: int) -> list[Step]:
        windows, line = self._windows, self._spans[self._plan.line]
        x = sum(self._spans[index].offset(output) for index, output in at.items())
        y = sum(self._spans[index].output_pitch * output for index, output in at.items())
        w = sum(self._weight_pitch(index) * output for index, output in at.items())
        if windows.weights is not None:
            start = _bursts(
                "w", [w + i * max(1, self._weight_pitch(self._plan.line)) for i in range(count)], self._sums
            )
        else:
            start = [Burst("c", self._sums, self._sums, len(self.constants) - self._sums)]
        finish = [text for i in range(count) for text in self._finished(i)]
        stores = _bursts("y", [y + i * line.output_pitch for i in range(count)], self._sums, stores=True)
        return [*start, *self._taps(0, at, count, x, w + self._first_weight), *finish, *stores]

    def _taps(self, depth: int, at: dict[int, int], count: int, x: int, w: int) -> list[Step]:
        tapped = self._windows.tapped
        if depth == len(tapped):
            return self._products([[self._operands(i, x, w) for i in range(count)]])
        span, w_pitch = tapped[depth], self._tap_pitches[depth]
        x_pitch, output = span.dilation * span.pitch, at.get(depth - 1, 0)
        if depth == len(tapped) - 1 and (self._along_axis or span.window <= _LONGEST_UNROLLED):
            valid = [span.taps(output + i * self._along_axis) for i in range(count)]
            return self._products(
                [
                    [self._operands(i, x + tap * x_pitch, w + tap * w_pitch) for i in range(count) if tap in valid[i]]
                    for tap in range(span.window)
                ]
            )
        taps = span.taps(output)

        def inner(tap: int) -> list[Step]:
            return self._taps(depth + 1, at, count, x + tap * x_pitch, w + tap * w_pitch)

        if self._plan.unrolls or not taps:
            return [step for tap in taps for step in inner(tap)]
        return repeated(len(taps), {"x": x_pitch, "w": w_pitch}, inner(taps[0]))

    def _operands(self, i: int, x: int, w: int) -> tuple[int, int, int]:
        line = self._spans[self._plan.line]
        return i, x + i * line.stride * line.pitch, w + i * self._weight_pitch(self._plan.line)

    def _products(self, taps: list[list[tuple[int, int, int]]]) -> list[Step]:
        """As many taps at a time as there are registers for. They share the inputs that overlap."""
        kind = self._windows.kind
        steps: list[Step] = []
        free = self._sums + self._plan.length * (1 + (kind == "max"))
        while taps:
            for size in range(min(len(taps), _LONGEST_UNROLLED), 0, -1):
                products = [product for tap in taps[:size] for product in tap]
                xs = sorted({x for _, x, _ in products})
                ws = sorted({w for _, _, w in products}) if kind == "convolution" else []
                if free + len(ws) + len(xs) <= FLOAT_REGISTERS:
                    break
            taps = taps[size:]
            steps += [*_bursts("w", ws, free), *_bursts("x", xs, free + len(ws))]
            for i, x, w in products:
                total, value = f"s{self._sums + i}", f"s{free + len(ws) + xs.index(x)}"
                if kind == "convolution":
                    steps.append(f"vfma.f32 {total},{value},s{free + ws.index(w)}")
                elif kind == "sum":
                    steps.append(f"vadd.f32 {total},{total},{value}")
                else:  # a sum of squares is a NaN only if a value is, which the maximum would pass over
                    steps += [*take_larger(total, value, self._fpv5), f"vfma.f32 {self._probe(i)},{value},{value}"]
        return steps

    def _probe(self, i: int) -> str:
        return f"s{self._sums + self._plan.length + i}"

    def _finished(self, i: int) -> Iterator[str]:
        value, named, spare = f"s{self._sums + i}", self._named, f"s{FLOAT_REGISTERS - 1}"

        def take(other: str, left: str, condition: str, right: str) -> tuple[str, ...]:
            return take_if(value, other, left, condition, right, self._fpv5)

        if self._windows.kind == "max":
            yield from take(self._probe(i), self._probe(i), "vs", self._probe(i))
        if "zero" in named:
            yield f"vadd.f32 {value},{value},{named['zero']}"
        if "scale" in named:
            yield f"vmul.f32 {value},{value},{named['scale']}"
        if "low" in named:
            yield from take(named["low"], named["low"], "ge", value)
        if "high" in named:
            yield from take(named["high"], value, "gt", named["high"])
        if "slope" in named:
            yield from (f"vmul.f32 {spare},{value},{named['slope']}", *take_larger(value, spare, self._fpv5))


def _bursts(pointer: str, offsets: Sequence[int], first: int, stores: bool = False) -> list[Burst]:
    """Between consecutive registers and these floats."""
    runs = [list(run) for _, run in itertools.groupby(enumerate(offsets), lambda pair: pair[1] - pair[0])]
    return [Burst(pointer, run[0][1], first + run[0][0], len(run), stores) for run in runs]
