"""Layers that disturb their input while training, and cost nothing on the device."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated, ClassVar

from pydantic import Field

from canc.language.arguments import Mistake, OneOrMany, Share
from canc.operators.layers import Layer, Shape, Weights

if TYPE_CHECKING:
    from jax import Array

    from canc.export.tensor import Tensor
    from canc.train.network import Module

Spreads = Annotated[list[Annotated[float, Field(ge=0, le=100)]], OneOrMany, Field(min_length=1)]


class TrainingNoise(Layer):
    def export(self, x: Tensor, weights: Weights) -> Tensor:
        return x  # none needs a scale afterwards: flax's dropout rescales while it trains


class Dropout(TrainingNoise):
    """Drops this share of the values while training, and costs nothing on the device."""

    keyword: ClassVar = "dropout"
    rate: Annotated[Share, Field(lt=1)] = Field(description="the share that is dropped")

    def apply(self, x: Array, module: Module) -> Array:
        from flax import linen

        return linen.Dropout(self.rate, deterministic=not module.training)(x)


class Noise(TrainingNoise):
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


class Crosstalk(TrainingNoise):
    """While training, blends this share of the channels with another window's for a stretch of steps.

    A network that must give the clean window back cannot then copy each channel, and learns to check it against others.
    """

    keyword: ClassVar = "crosstalk"
    reads_axes: ClassVar = True
    rate: Share = Field(description="the share of the channels that are blended")

    def output(self, shape: Shape) -> Shape:
        if len(shape) != 2:
            raise self.refusal(shape, "a sequence", "put `window` in front")
        return shape

    def apply(self, x: Array, module: Module) -> Array:
        import jax
        import jax.numpy as jnp

        if not module.training:
            return x
        count, steps, channels = x.shape
        drawn, share, first, length = jax.random.uniform(module.make_rng("dropout"), (4, count, 1, channels))
        since = jnp.arange(steps)[:, None] / steps - (2 * first - 1)  # a stretch can begin before the window
        blended = (drawn < self.rate) & (since >= 0) & (since < 0.5 + 1.5 * length)
        return x + blended * share * (jnp.roll(x, 1, axis=0) - x)
