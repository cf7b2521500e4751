"""What a network's layer is, and the layers that know nothing of time or place."""

from __future__ import annotations

import math
from abc import abstractmethod
from collections.abc import Mapping
from contextlib import nullcontext
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Self

from pydantic import Field

from canc.language.arguments import Mistake, OneOrMany
from canc.language.operator import Operator, nested
from canc.language.types import Features

if TYPE_CHECKING:
    from jax import Array

    from canc.export.tensor import Tensor
    from canc.train.network import Module

Shape = tuple[int | None, ...]
Weights = Mapping[str, Any]  # arrays by name, and those of inner layers by position
Count = Annotated[int, Field(ge=1, le=8192)]

_EPSILON = 1e-3
_STATISTICS = ("mean", "var")  # weights that are measured, not trained


class Layer(Operator):
    reads_axes: ClassVar = False  # whether it tells the steps of a sequence, or the places of an image, apart

    def settled(self, axes_needed: bool) -> tuple[Self, bool]:
        """Given whether what follows needs its input's axes: this layer with that decided, and whether it does."""
        return self, axes_needed or self.reads_axes

    def output(self, shape: Shape) -> Shape:
        """May raise Mistake."""
        return shape

    @abstractmethod
    def apply(self, x: Array, module: Module) -> Array: ...

    @abstractmethod
    def export(self, x: Tensor, weights: Weights) -> Tensor: ...

    def own_parameters(self, weights: Weights) -> int:
        """How many trainable parameters its line of the cost table has."""
        return _trainable(weights)

    def refusal(self, shape: Shape, wanted: str, hint: str) -> Mistake:
        return Mistake(f"`{self.keyword}` takes {wanted}, and here it gets {Features(shape)}", hint)


Layers = Annotated[list[Annotated[Layer, nested(Layer, "a layer")]], OneOrMany]


def _trainable(weights: Weights) -> int:
    trained = (value for name, value in weights.items() if name not in _STATISTICS)
    return sum(_trainable(value) if isinstance(value, Mapping) else value.size for value in trained)


def size_of(shape: Shape) -> int | None:
    return math.prod(size or 0 for size in shape) or None


def agree(one: Shape, other: Shape) -> bool:
    """Whether the two can be the same shape, once fitting has decided their sizes."""
    return len(one) == len(other) and all(a == b or None in (a, b) for a, b in zip(one, other, strict=True))


class Stack(Layer):
    """Layers one after another."""

    layers: Layers = Field(description="the layers, in order")
    itemized: ClassVar = True  # whether each has its own line of the cost table

    def settled(self, axes_needed: bool) -> tuple[Self, bool]:
        layers: list[Layer] = []
        for layer in reversed(self.layers):
            layer, axes_needed = layer.settled(axes_needed)
            layers.insert(0, layer)
        return self.model_copy(update={"layers": layers}), axes_needed

    def output(self, shape: Shape) -> Shape:
        for layer in self.layers:
            shape = layer.output(shape)
        return shape

    def apply(self, x: Array, module: Module) -> Array:
        for position, layer in enumerate(self.layers):
            x = module.inner(layer, str(position), x)
        return x

    def export(self, x: Tensor, weights: Weights) -> Tensor:
        for position, layer in enumerate(self.layers):
            own = weights.get(str(position), {})
            with x.graph.layer(layer.keyword, layer.own_parameters(own)) if self.itemized else nullcontext():
                x = layer.export(x, own)
        return x


class Units(Layer):
    """A layer that can give its units for each step of its input, or once for all of it."""

    units: Count = Field(description="how many values it gives")
    keep_axes: bool | None = Field(
        None, description="whether to give units for each step or place; else only if a later layer needs that"
    )

    def settled(self, axes_needed: bool) -> tuple[Self, bool]:
        keep = axes_needed if self.keep_axes is None else self.keep_axes
        return self.model_copy(update={"keep_axes": keep}), keep or self.reads_axes

    def output(self, shape: Shape) -> Shape:
        return (*shape[:-1], self.units) if self.keep_axes else (self.units,)


class Dense(Units):
    """A fully connected layer. It flattens its input, unless a later layer needs the axes."""

    keyword: ClassVar = "dense"

    @classmethod
    def of(cls, units: int, keep_axes: bool = False) -> Dense:
        """One that canc adds. The data decides its width, so the bound on what a user may write does not hold."""
        return cls.model_construct(units=units, keep_axes=keep_axes)

    def apply(self, x: Array, module: Module) -> Array:
        rows = x.reshape(-1, x.shape[-1]) if self.keep_axes else x.reshape(len(x), -1)
        sums = rows @ module.weight("kernel", rows.shape[1], self.units) + module.weight("bias", self.units)
        return sums.reshape(len(x), *self.output(x.shape[1:]))

    def export(self, x: Tensor, weights: Weights) -> Tensor:
        kernel, bias, shape = weights["kernel"], weights["bias"], self.output(x.shape)
        if len(shape) > 1:
            return x.channels_last().then("MatMul", kernel).then("Add", bias).sized(shape)
        row, places = x.flattened_as_stored()
        return row.then("Gemm", kernel[places], bias).sized(shape)


class Activation(Layer):
    """Its keyword is also its name in jax.nn and, capitalised, in ONNX."""

    def apply(self, x: Array, module: Module) -> Array:
        import jax

        return getattr(jax.nn, self.keyword)(x)

    def export(self, x: Tensor, weights: Weights) -> Tensor:
        return x.then(self.keyword.capitalize())


class Relu(Activation):
    """max(x, 0)."""

    keyword: ClassVar = "relu"


class Tanh(Activation):
    """The hyperbolic tangent."""

    keyword: ClassVar = "tanh"


class Sigmoid(Activation):
    """The logistic function."""

    keyword: ClassVar = "sigmoid"


class Swish(Activation):
    """x times the logistic function of x."""

    keyword: ClassVar = "swish"

    def export(self, x: Tensor, weights: Weights) -> Tensor:
        return x.then("Sigmoid").then("Mul", x.name)


class BatchNorm(Layer):
    """Standardizes each channel over the batch, then scales and shifts it."""

    keyword: ClassVar = "batch_norm"

    def apply(self, x: Array, module: Module) -> Array:
        from flax import linen

        # The usual momentum of 0.99 lags behind a training of a few hundred steps.
        normalize = linen.BatchNorm(not module.training, momentum=0.9, epsilon=_EPSILON, name="norm")
        return normalize(x.reshape(-1, x.shape[-1])).reshape(x.shape)

    def export(self, x: Tensor, weights: Weights) -> Tensor:
        norm = weights["norm"]
        scale = norm["scale"] / (norm["var"] + _EPSILON) ** 0.5
        shift = norm["bias"] - norm["mean"] * scale
        return x.then("Mul", x.along_channels(scale)).then("Add", x.along_channels(shift))


class Rearrangement(Layer):
    def apply(self, x: Array, module: Module) -> Array:
        return x.reshape(len(x), *self.output(x.shape[1:]))

    def export(self, x: Tensor, weights: Weights) -> Tensor:
        return x.reshaped(x.sized(self.output(x.shape)).shape)


class Flatten(Rearrangement):
    """All the values as one row."""

    keyword: ClassVar = "flatten"
    reads_axes: ClassVar = True

    def output(self, shape: Shape) -> Shape:
        return (size_of(shape),)


class Reshape(Rearrangement):
    """The same values in another shape, with channels last."""

    keyword: ClassVar = "reshape"
    shape: Annotated[list[Annotated[int, Field(ge=1, le=1 << 24)]], OneOrMany, Field(min_length=1, max_length=3)] = (
        Field(description="the size of each axis")
    )

    def settled(self, axes_needed: bool) -> tuple[Self, bool]:
        return self, False

    def output(self, shape: Shape) -> Shape:
        if (given := size_of(shape)) not in (None, wanted := math.prod(self.shape)):
            raise self.refusal(shape, f"{wanted} values", f"give sizes whose product is {given}")
        return tuple(self.shape)
