"""A layer that disturbs its input while training."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated, ClassVar

from pydantic import Field

from canc.language.arguments import Mistake, OneOrMany
from canc.operators.layers import Layer, Shape, Weights

if TYPE_CHECKING:
    from jax import Array

    from canc.export.tensor import Tensor
    from canc.train.network import Module

Spreads = Annotated[list[Annotated[float, Field(ge=0, le=100)]], OneOrMany, Field(min_length=1)]


class Noise(Layer):
    """Adds Gaussian noise while training, and costs nothing on the device. Give one spread, or one a channel."""

    keyword: ClassVar = "noise"
    each: Spreads = Field([0.0], description="the standard deviation of what is drawn anew for each value")
    offset: Spreads = Field(
        [0.0], description="the standard deviation of what a whole channel shares, like a sensor's bias"
    )

    def output(self, shape: Shape) -> Shape:
        for spreads in (self.each, self.offset):
            if shape[-1] and len(spreads) not in (1, shape[-1]):
                raise Mistake(
                    f"`noise` has {len(spreads)} spreads for {shape[-1]} channels", "give one, or one for each channel"
                )
        return shape

    def apply(self, x: Array, module: Module) -> Array:
        import jax
        import numpy as np

        if not module.training:
            return x
        own, shared = jax.random.split(module.make_rng("dropout"))
        each = jax.random.normal(own, x.shape) * np.array(self.each, np.float32)
        offset = jax.random.normal(shared, (len(x), *[1] * (x.ndim - 2), x.shape[-1])) * np.array(
            self.offset, np.float32
        )
        return x + each + offset

    def export(self, x: Tensor, weights: Weights) -> Tensor:
        return x
