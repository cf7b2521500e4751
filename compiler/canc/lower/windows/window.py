"""What a layer computes, in terms that fix every bit of its result on every target.

A result takes in its window's taps in order: a group's input channels outermost, then each axis. Taps in the padding
may be skipped or read as `fill`, which changes nothing but the sign of a zero, and `clears_zero` settles that.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from canc_targets.products.product import Activation

MOST_UNROLLED_TAPS = 49
_MOST_BORDERS = 64


@dataclass(frozen=True)
class Span:
    """One axis of the input and of the result. Pitches are in floats."""

    size: int
    pitch: int
    outputs: int
    output_pitch: int
    window: int = 1
    stride: int = 1
    dilation: int = 1
    before: int = 0

    @property
    def reach(self) -> int:
        """The size that holds every window, padding included."""
        return (self.outputs - 1) * self.stride + (self.window - 1) * self.dilation + 1

    @property
    def is_padded(self) -> bool:
        return self.before > 0 or self.reach > self.size

    def offset(self, output: int, tap: int = 0) -> int:
        return (output * self.stride + tap * self.dilation - self.before) * self.pitch

    def taps(self, output: int) -> range:
        """Those that are not in the padding."""
        start = output * self.stride - self.before
        return range(max(0, -(start // self.dilation)), min(self.window, -((start - self.size) // self.dilation)))


@dataclass(frozen=True)
class Windows:
    """One item of a batch. The result has its channels last."""

    kind: Literal["convolution", "sum", "max"]
    axes: tuple[Span, ...]
    groups: int
    group_pitch: int
    channel_pitch: int = 0  # within a group
    weights: NDArray[Any] | None = None  # [1 + taps, output], biases first
    group_inputs: int = 1
    group_outputs: int = 1
    scale: float = 1.0
    activation: Activation | None = None  # a clip or a leak
    clears_zero: bool = False  # adds 0, which turns -0 into 0

    @property
    def outputs(self) -> int:
        return self.groups * self.group_outputs

    @property
    def fill(self) -> float:
        return -math.inf if self.kind == "max" else 0.0

    @property
    def constants(self) -> dict[str, float]:
        """Of the steps that finish a result, in their order."""
        found = {"zero": 0.0 if self.clears_zero else None, "scale": self.scale if self.scale != 1 else None}
        if activation := self.activation:
            found |= {"low": activation.low, "high": activation.high, "slope": activation.slope or None}
        return {name: value for name, value in found.items() if value is not None}

    @property
    def can_skip_padding(self) -> bool:
        """Each kind of border then needs its own code, and a weight times zero must be zero."""
        borders = math.prod(len({axis.taps(output) for output in range(axis.outputs)}) for axis in self.axes)
        is_finite = self.weights is None or bool(np.isfinite(self.weights).all())
        return not any(axis.is_padded for axis in self.axes) or (borders <= _MOST_BORDERS and is_finite)

    @property
    def tapped(self) -> tuple[Span, ...]:
        """The axes of a window, in the order of its taps."""
        return Span(self.group_inputs, self.channel_pitch, 1, 0, self.group_inputs), *self.axes

    @property
    def taps(self) -> int:
        return math.prod(span.window for span in self.tapped)

    @property
    def channels(self) -> tuple[Span, Span]:
        """The groups, and the outputs of one."""
        groups = Span(self.groups, self.group_pitch, self.groups, self.group_outputs)
        return groups, Span(self.group_outputs, 0, self.group_outputs, 1)
