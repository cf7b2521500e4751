"""Layers that are made of other layers."""

from __future__ import annotations

from abc import abstractmethod
from typing import TYPE_CHECKING, Annotated, ClassVar, Self

from pydantic import Field

from canc.language.arguments import Mistake
from canc.language.types import Features
from canc.operators.convolutions import Conv2d, Depthwise2d, DepthwiseKernel, Extent, GlobalPool, Spatial
from canc.operators.layers import (
    BatchNorm,
    Count,
    Dense,
    Layer,
    Shape,
    Sigmoid,
    Stack,
    Swish,
    Weights,
    agree,
    size_of,
)

if TYPE_CHECKING:
    from jax import Array

    from canc.export.tensor import Tensor
    from canc.train.network import Module

_MOST_ATTENDED_PLACES = 1024


class Residual(Stack):
    """Adds what these layers give to their input."""

    keyword: ClassVar = "residual"

    def settled(self, axes_needed: bool) -> tuple[Self, bool]:
        return super().settled(True)[0], axes_needed or super().settled(False)[1]

    def output(self, shape: Shape) -> Shape:
        if not agree(shape, inner := super().output(shape)):
            raise Mistake(
                f"`residual` adds its input, {Features(shape)}, to what its layers give, {Features(inner)}",
                "end it with as many filters or units as it gets, and pool or stride outside it",
            )
        return inner

    def apply(self, x: Array, module: Module) -> Array:
        return x + super().apply(x, module)

    def export(self, x: Tensor, weights: Weights) -> Tensor:
        inner = super().export(x, weights)
        return inner.then("Add", x.arranged(inner.order).name)

    def own_parameters(self, weights: Weights) -> int:
        return 0


class _Parts(Stack):
    itemized: ClassVar = False


class _ResidualParts(Residual):
    itemized: ClassVar = False


class Block(Spatial):
    @abstractmethod
    def parts(self, shape: tuple[int, ...]) -> Layer: ...

    def output(self, shape: Shape) -> Shape:
        self.places(shape)
        return shape

    def apply(self, x: Array, module: Module) -> Array:
        return self.parts(x.shape[1:]).apply(x, module)

    def export(self, x: Tensor, weights: Weights) -> Tensor:
        return self.parts(x.shape).export(x, weights)


class SqueezeExcite(Block):
    """Scales each channel by a gate that is learned from the means of all of them."""

    keyword: ClassVar = "squeeze_excite"
    reduction: Annotated[int, Field(ge=1)] = Field(4, description="channels for each hidden unit of the gate")

    def parts(self, shape: tuple[int, ...]) -> Layer:
        hidden = Dense.of(max(1, shape[-1] // self.reduction))
        return _Parts(layers=[GlobalPool(), hidden, Swish(), Dense.of(shape[-1]), Sigmoid()])

    def apply(self, x: Array, module: Module) -> Array:
        return x * super().apply(x, module).reshape(len(x), *[1] * (x.ndim - 2), -1)

    def export(self, x: Tensor, weights: Weights) -> Tensor:
        gates = super().export(x, weights).reshaped([*[1] * (len(x.shape) - 1), x.shape[-1]])
        return x.then("Mul", gates.arranged(x.order).name)


class MbConv(Block):
    """EfficientNet's block: widen, filter each channel, squeeze and excite, narrow, and add the input if it fits."""

    keyword: ClassVar = "mbconv"
    filters: Annotated[int, Field(ge=1, le=1024)] = Field(description="the channels that it gives")
    kernel: DepthwiseKernel = Field(default=[3], description="the size of the filter of each channel")
    stride: Extent = Field(default=[1], description="the step between places, for both axes or for each")
    expand: Annotated[int, Field(ge=1, le=8)] = Field(4, description="how many times wider it is inside")

    def output(self, shape: Shape) -> Shape:
        if len(shape) != 3 or (shape[-1] or 0) > 1024:
            raise self.refusal(shape, "an image with up to 1024 channels", "put a `conv2d` in front")
        return Conv2d(filters=self.filters, kernel=self.kernel, stride=self.stride).output(shape)

    def parts(self, shape: tuple[int, ...]) -> Layer:
        wide = shape[-1] * self.expand
        layers = [
            *([Conv2d(filters=wide, kernel=[1]), BatchNorm(), Swish()] if self.expand > 1 else []),
            *(Depthwise2d(filters=wide, kernel=self.kernel, stride=self.stride), BatchNorm(), Swish()),
            SqueezeExcite(reduction=4 * self.expand),
            *(Conv2d(filters=self.filters, kernel=[1]), BatchNorm()),
        ]
        return (_ResidualParts if self.output(shape) == shape else _Parts)(layers=layers)


class Attention(Spatial):
    """Self-attention with one head over the steps of a sequence or the places of an image, added to its input."""

    keyword: ClassVar = "attention"
    size: Count = Field(8, description="the width of a query and of a key")

    def output(self, shape: Shape) -> Shape:
        if (size_of(self.places(shape)) or 0) > _MOST_ATTENDED_PLACES:
            wanted = f"at most {_MOST_ATTENDED_PLACES} places, as it compares every pair"
            raise self.refusal(shape, wanted, "pool or stride ahead of it")
        return shape

    def apply(self, x: Array, module: Module) -> Array:
        import jax

        places = x.reshape(len(x), -1, x.shape[-1])
        query, key, value = (module.inner(layer, name, places) for name, layer in self._projections(x.shape[-1]))
        return x + (jax.nn.softmax(query * self.size**-0.5 @ key.swapaxes(1, 2)) @ value).reshape(x.shape)

    def export(self, x: Tensor, weights: Weights) -> Tensor:
        places = x.reshaped([size_of(x.shape[:-1]) or 0, x.shape[-1]])
        query, key, value = (layer.export(places, weights[name]) for name, layer in self._projections(x.shape[-1]))
        scores = query.then("Mul", self.size**-0.5).then("MatMul", key.arranged([0, 2, 1]).name)
        mixed = scores.then("Softmax", axis=-1).then("MatMul", value.name)
        return places.then("Add", mixed.name).reshaped(x.shape)

    def _projections(self, channels: int) -> list[tuple[str, Dense]]:
        sizes = {"query": self.size, "key": self.size, "value": channels}
        return [(name, Dense.of(units, keep_axes=True)) for name, units in sizes.items()]
