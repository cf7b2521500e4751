"""Layers that slide over a sequence or an image: convolution and pooling."""

from __future__ import annotations

import itertools
import math
from typing import TYPE_CHECKING, Annotated, ClassVar, Literal

from pydantic import Field

from canc.language.arguments import Mistake, OneOrMany
from canc.operators.layers import Count, Layer, Shape, Weights

if TYPE_CHECKING:
    from jax import Array

    from canc.export.tensor import Tensor
    from canc.train.network import Module

_ONE_OR_TWO = Field(min_length=1, max_length=2)
Extent = Annotated[list[Annotated[int, Field(ge=1, le=4096)]], OneOrMany, _ONE_OR_TWO]
# Each tap is a slice that XLA has to compile: one for each row and column, or in a depthwise kernel for each place.
Kernel = Annotated[list[Annotated[int, Field(ge=1, le=256)]], OneOrMany, _ONE_OR_TWO]
DepthwiseKernel = Annotated[list[Annotated[int, Field(ge=1, le=9)]], OneOrMany, _ONE_OR_TWO]


class Spatial(Layer):
    """Takes a sequence, [steps, channels], or an image, [height, width, channels]."""

    reads_axes: ClassVar = True

    def places(self, shape: Shape) -> Shape:
        """The axes ahead of the channels."""
        if len(shape) not in (2, 3):
            hint = "put `window(...) |>` ahead of the learner, and this layer ahead of any that flattens"
            raise self.refusal(shape, "a sequence or an image", hint)
        return shape[:-1]

    def each_axis(self, extent: list[int], axes: int) -> list[int]:
        if len(extent) > axes:
            raise Mistake(f"`{self.keyword}` runs along one axis here, and it has two sizes", "give one number")
        return extent * (axes // len(extent))

    def require(self, shape: Shape, least: list[int], hint: str) -> None:
        if any(size is not None and size < needed for size, needed in zip(shape, least, strict=False)):
            wanted = f"{least[0]} steps" if len(least) == 1 else f"{least[0]} by {least[1]} values"
            raise self.refusal(shape, f"at least {wanted}", hint)


class Convolution(Spatial):
    axes: ClassVar[int]
    depthwise: ClassVar = False  # whether each filter reads one channel, its own
    filters: Count = Field(description="the channels that it gives")
    kernel: Kernel = Field(description="a filter's size, for all axes or for each")
    stride: Extent = Field(default=[1], description="the step between places, for all axes or for each")
    padding: Literal["same", "valid"] = Field(
        default="same", description="`same` adds zeros at the edges, and `valid` none"
    )

    def output(self, shape: Shape) -> Shape:
        if len(shape) not in (self.axes, self.axes + 1):
            if self.axes == 1:
                raise self.refusal(shape, "a sequence", "use `conv2d` on an image")
            raise self.refusal(shape, "an image", "make one with `window(...)`, `grid()` or `reshape([...])`")
        reach = [width if self.padding == "valid" else 1 for width in self._kernel]
        self.require(shape, reach, "use a smaller kernel, or `padding = same`")
        axes = zip(shape, reach, self._stride, strict=False)
        return (*(size and (size - width) // stride + 1 for size, width, stride in axes), self.filters)

    def apply(self, x: Array, module: Module) -> Array:
        """By shifted slices, since XLA's own convolutions train many times slower on a CPU."""
        import jax.numpy as jnp

        x = x.reshape(*x.shape[: 1 + self.axes], -1)
        kernel = module.weight("kernel", *self._kernel, 1 if self.depthwise else x.shape[-1], self.filters)
        taps, bias = kernel.reshape(-1, self.filters), module.weight("bias", self.filters)
        x = jnp.pad(x, [(0, 0), *self._margins(x.shape[1:]), (0, 0)])
        slides = list(zip(range(1, 1 + self.axes), self._kernel, self._stride, strict=True))
        if self.depthwise:
            parts = [x]
            for slide in slides:
                parts = [shifted for part in parts for shifted in _shifts(part, *slide)]
            return sum((part * tap for part, tap in zip(parts, taps, strict=True)), bias)
        for axis, width, stride in reversed(slides):
            if axis == self.axes and width == stride:  # patches that do not overlap are already side by side
                count = x.shape[axis] // width
                x = x[..., : count * width, :].reshape(*x.shape[:axis], count, -1)
            else:
                x = jnp.concatenate(_shifts(x, axis, width, stride), -1)
        return x @ taps + bias

    def export(self, x: Tensor, weights: Weights) -> Tensor:
        before, after = zip(*self._margins(x.shape), strict=True)
        convolved = x.channels_first(self.axes + 1).then(
            "Conv",
            weights["kernel"].transpose(-1, -2, *range(self.axes)),
            weights["bias"],
            kernel_shape=self._kernel,
            strides=self._stride,
            pads=[*before, *after],
            group=self.filters if self.depthwise else 1,
        )
        return convolved.sized(self.output(x.shape))

    @property
    def _kernel(self) -> list[int]:
        return self.each_axis(self.kernel, self.axes)

    @property
    def _stride(self) -> list[int]:
        return self.each_axis(self.stride, self.axes)

    def _margins(self, shape: tuple[int, ...]) -> list[tuple[int, int]]:
        from jax.lax import padtype_to_pads

        return padtype_to_pads(shape[: self.axes], self._kernel, self._stride, self.padding.upper())


def _shifts(x: Array, axis: int, width: int, stride: int) -> list[Array]:
    """What each of a kernel's `width` taps reads."""
    from jax.lax import slice_in_dim

    return [slice_in_dim(x, tap, x.shape[axis] - width + 1 + tap, stride, axis) for tap in range(width)]


class Conv1d(Convolution):
    """Filters along a sequence. A single row is a sequence of one channel."""

    keyword: ClassVar = "conv1d"
    axes: ClassVar = 1


class Conv2d(Convolution):
    """Filters over an image. An input of two axes is an image of one channel."""

    keyword: ClassVar = "conv2d"
    axes: ClassVar = 2


class Depthwise2d(Conv2d):
    depthwise: ClassVar = True


class Pool(Spatial):
    reduction: ClassVar[str]  # as a method of arrays
    operator: ClassVar[str]  # in ONNX
    size: Extent = Field(description="a block's size, for all axes or for each")

    def output(self, shape: Shape) -> Shape:
        pools = self.each_axis(self.size, len(self.places(shape)))
        self.require(shape, pools, "use a smaller pool, or fewer of them")
        return (*(size and size // pool for size, pool in zip(shape, pools, strict=False)), shape[-1])

    def apply(self, x: Array, module: Module) -> Array:
        pools = self.each_axis(self.size, x.ndim - 2)
        blocks = [(size // pool, pool) for size, pool in zip(x.shape[1:-1], pools, strict=True)]
        whole = x[:, *(slice(math.prod(block)) for block in blocks)]
        split = whole.reshape(len(x), *itertools.chain(*blocks), x.shape[-1])
        return getattr(split, self.reduction)(axis=tuple(range(2, split.ndim, 2)))

    def export(self, x: Tensor, weights: Weights) -> Tensor:
        pools = self.each_axis(self.size, len(x.shape) - 1)
        pooled = x.channels_first(len(x.shape)).then(self.operator, kernel_shape=pools, strides=pools)
        return pooled.sized(self.output(x.shape))


class MaxPool(Pool):
    """The largest value of each block. What is left over at the end is dropped."""

    keyword: ClassVar = "max_pool"
    reduction: ClassVar = "max"
    operator: ClassVar = "MaxPool"


class AveragePool(Pool):
    """The mean of each block. What is left over at the end is dropped."""

    keyword: ClassVar = "average_pool"
    reduction: ClassVar = "mean"
    operator: ClassVar = "AveragePool"


class GlobalPool(Spatial):
    """One value for each channel: its mean, or its largest."""

    keyword: ClassVar = "global_pool"
    kind: Literal["mean", "max"] = Field(default="mean", description="what is kept of a channel")

    def output(self, shape: Shape) -> Shape:
        return shape[len(self.places(shape)) :]

    def apply(self, x: Array, module: Module) -> Array:
        return getattr(x.reshape(len(x), -1, x.shape[-1]), self.kind)(axis=1)

    def export(self, x: Tensor, weights: Weights) -> Tensor:
        import numpy as np

        axes = np.array([x.order.index(axis) for axis in range(1, len(x.shape))], np.int64)
        x.then(f"Reduce{self.kind.capitalize()}", axes, keepdims=0)
        return x.newest(x.graph, x.shape[-1:])
