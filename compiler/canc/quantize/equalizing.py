"""A scale and a shift for each input of a layer, so that one grid serves them all. The weights undo them."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from canc.quantize.layers import Layer, Reals
from canc.quantize.routes import Route

# At 1 every input fills the grid, and the weights take all the unevenness. At 0 it would be the other way round.
_STRENGTHS = (1.0, 0.75, 0.5)
_LEAST_IMPORTANCE = 0.1  # of the median. An input that hardly moved in the samples keeps room to move.
_WORTHWHILE = 2.0  # how many times less noise power must come of scaling that takes instructions


@dataclass(frozen=True, eq=False)
class Scaling:
    """The layer reads (x - shift) / scale."""

    scale: Reals
    shift: Reals

    def range(self, low: Reals, high: Reals) -> tuple[float, float]:
        ends = (np.stack([low, high]) - self.shift) / self.scale
        return min(ends.min(), 0.0), max(ends.max(), 0.0)

    def undone_by(self, layer: Layer) -> tuple[Reals, Reals]:
        """The weights and the bias."""
        bias = layer.bias + (layer.weights.sum(axis=2) * self.shift[layer.reads]).sum(axis=1)
        return layer.weights * self.scale[layer.reads][..., None], bias


def equalize(route: Route, low: Reals, high: Reals, variance: Reals, levels: int, weight_levels: int) -> Scaling:
    """The scaling under which rounding the inputs and the weights adds the least noise to the layer's outputs."""
    layer = route.layer
    free = Scaling(*route.line) if route.line else Scaling(np.ones_like(low), np.zeros_like(low))
    if route.earlier and route.origins is None:
        return free
    squares, peaks = (layer.weights**2).sum(axis=2), np.abs(layer.weights).max(axis=2)
    power = (squares * variance[layer.reads]).sum(axis=1)
    relative = np.divide(1, power, out=np.zeros_like(power), where=power > 0)

    def noise(scaling: Scaling) -> float:
        least, greatest = scaling.range(low, high)
        scale = scaling.scale[layer.reads]
        of_inputs = ((greatest - least) / levels) ** 2 * (squares * scale**2).sum(axis=1)
        weight_steps = np.abs(peaks * scale).max(axis=1) / weight_levels
        of_weights = weight_steps**2 * layer.weights.shape[2] * (variance[layer.reads] / scale**2).sum(axis=1)
        return float((of_inputs + of_weights) @ relative) * (_WORTHWHILE if route.line and scaling is not free else 1)

    gains = np.sqrt(np.bincount(layer.reads.ravel(), (squares * relative[:, None]).ravel(), len(low)))
    return min([free, *_candidates(route, low, high, gains)], key=noise)


def _candidates(route: Route, low: Reals, high: Reals, gains: Reals) -> Iterator[Scaling]:
    shift = np.zeros_like(low)
    if route.line and not route.layer.is_padded:
        factor, addend = route.line
        shift = ((low - addend) / factor).astype(np.float32) * factor + addend  # as the device will hold it
    groups = np.arange(len(low)) if route.origins is None else route.origins
    reach, gain = np.zeros((2, groups.max() + 1))
    np.maximum.at(reach, groups, np.maximum(high - shift, shift - low))
    np.maximum.at(gain, groups, gains)
    importance = reach * gain
    if not importance.any():
        return
    importance = np.maximum(importance, _LEAST_IMPORTANCE * np.median(importance[importance > 0]))
    reach = np.divide(importance, gain, out=np.maximum(reach, 1), where=gain > 0)
    for strength in _STRENGTHS:
        yield Scaling((reach / (importance / importance.max()) ** (1 - strength))[groups], shift)
