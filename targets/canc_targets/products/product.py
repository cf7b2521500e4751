"""What a layer computes, in terms that fix every bit of its result on every target.

A sum has `partials` parts. The first starts at the bias. Input k of each run goes to part k mod `partials`, by one
fused multiply-add. Then neighbouring parts are added in pairs until one is left.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from canc_targets.axes import Axis, size_of

LARGEST_WINDOW = 4  # of a pool whose sums a tile holds together


@dataclass(frozen=True)
class Activation:
    kind: Literal["clip", "leaky", "tanh", "sigmoid"]
    low: float | None = None
    high: float | None = None
    slope: float = 0.0  # between 0 and 1
    drops_nan: bool = False  # a NaN counts as 0, except in output 0. Only where `low` is 0 and `high` is above it.


@dataclass(frozen=True)
class Product:
    """Each place has `outputs` results, side by side, and the places follow one another."""

    outputs: int
    run: int  # inputs that lie side by side
    taps: tuple[Axis, ...] = ()  # where the runs of one sum start
    places: tuple[Axis, ...] = ()  # where each place's inputs start
    window: tuple[Axis, ...] = ()  # the sums that are pooled into one place
    average: bool = False  # or else the largest is taken, before the activation
    partials: int = 1
    activation: Activation | None = None
    has_zeros: bool = False  # many inputs are expected to be zero, which changes no result

    @property
    def depth(self) -> int:
        return self.run * size_of(self.taps)
