"""The networks that the benchmark compiles. Each takes a batch on its first axis."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import onnx

import canc
from benchmarks.c_builds import kept
from tests.onnx_models import Builder, mlp

Named = tuple[str, onnx.ModelProto]

_PAPERS = ("deepxg", "mosaic_cnn", "lstm_autoencoder", "battery_capacity")
_SPECS = Path(__file__).parents[1] / "specs" / "papers"
_RANDOM_MODELS = 24
_BATCH = "batch"


def models(seed: int, only: str = "") -> Iterator[Named]:
    """Those with `only` in their name."""
    shapes = _Shapes(np.random.default_rng(seed))
    families = itertools.cycle(
        [
            shapes.mlp,
            shapes.autoencoder,
            shapes.conv1d,
            shapes.conv2d,
            shapes.separable,
            lambda: shapes.recurrent("LSTM"),
            lambda: shapes.recurrent("GRU"),
            shapes.mlp,
        ]
    )
    drawn = [family() for family in itertools.islice(families, _RANDOM_MODELS)]
    yield from ((name, model) for name, model in [*reference_models().items(), *drawn] if only in name)
    yield from ((f"Paper {paper}", _trained(paper)) for paper in _PAPERS if only in f"Paper {paper}")


def reference_models() -> dict[str, onnx.ModelProto]:
    """The shapes for which CMSIS-NN's figures are known."""
    builder = Builder([_BATCH, 1, 24, 24])
    value = builder.node("Relu", builder.conv("x", 1, 20, [3, 3], pads=[1] * 4))
    value = builder.node("Flatten", builder.node("AveragePool", value, kernel_shape=[2, 2], strides=[2, 2]))
    value = builder.dense(builder.node("Tanh", builder.dense(value, 2880, 128)), 128, 5)
    return {"Reference MLP": mlp([16, 64, 32, 5], rows=_BATCH), "Reference CNN": builder.model(value)}


def _trained(paper: str) -> onnx.ModelProto:
    spec = _SPECS / f"{paper}.canspec"

    def train(path: Path) -> None:
        path.write_bytes(max(canc.build_until("onnx", spec).values(), key=len))

    return onnx.load(kept(".onnx", spec.read_text(encoding="utf-8"), train))


class _Shapes:
    def __init__(self, random: np.random.Generator) -> None:
        self._random = random

    def _size(self, least: int, most: int) -> int:
        return round(math.exp(self._random.uniform(math.log(least), math.log(most))))

    def _pick(self, *choices):
        return choices[self._random.integers(len(choices))]

    def _head(self, builder: Builder, value: str, width: int) -> tuple[str, onnx.ModelProto]:
        classes = self._size(2, 10)
        return str(classes), builder.model(builder.node("Softmax", builder.dense(value, width, classes)))

    def mlp(self) -> Named:
        sizes = [self._size(8, 100), *(self._size(12, 200) for _ in range(self._pick(1, 2, 3)))]
        builder, value = Builder([_BATCH, sizes[0]]), "x"
        for inputs, outputs in itertools.pairwise(sizes):
            value = builder.node("Relu", builder.dense(value, inputs, outputs))
        classes, model = self._head(builder, value, sizes[-1])
        return f"MLP {'-'.join(map(str, sizes))}-{classes}", model

    def autoencoder(self) -> Named:
        width, activation = self._size(12, 100), self._pick("Tanh", "Sigmoid")
        sizes = [width, self._size(8, 64), self._size(3, 16)]
        sizes += sizes[1::-1]
        return f"Autoencoder {'-'.join(map(str, sizes))} {activation}", mlp(sizes, activation, _BATCH)

    def conv1d(self) -> Named:
        return self._convolutional("Conv1D", [self._size(16, 100)], self._size(1, 16), self._plain)

    def conv2d(self) -> Named:
        return self._convolutional("Conv2D", [self._size(9, 32), self._size(9, 32)], self._size(1, 3), self._plain)

    def separable(self) -> Named:
        sides = [self._size(9, 24), self._size(9, 24)]
        return self._convolutional("Depthwise", sides, self._size(3, 24), self._separable)

    def _plain(self, builder: Builder, value: str, channels: int, filters: int, window: list[int], **rest) -> str:
        return builder.conv(value, channels, filters, window, **rest)

    def _separable(self, builder: Builder, value: str, channels: int, filters: int, window: list[int], **rest) -> str:
        value = builder.node("Relu", builder.conv(value, 1, channels, window, group=channels, **rest))
        return builder.conv(value, channels, filters, [1] * len(window))

    def _convolutional(self, family: str, sides: list[int], channels: int, layer: Callable[..., str]) -> Named:
        builder, value, rank = Builder([_BATCH, channels, *sides]), "x", len(sides)
        words = ["x".join(map(str, [*sides, channels]))]
        for _ in range(self._pick(1, 2)):
            filters, window = self._size(4, 40), self._pick(3, 3, 5) if min(sides) > 8 else 3
            pad = self._pick(0, window // 2) if min(sides) > 4 else 1
            stride, pool = self._pick((1, "MaxPool"), (1, "AveragePool"), (2, ""), (1, ""))
            settings = {"pads": [pad] * 2 * rank, "strides": [stride] * rank}
            value = builder.node("Relu", layer(builder, value, channels, filters, [window] * rank, **settings))
            sides, channels = [(side + 2 * pad - window) // stride + 1 for side in sides], filters
            words.append(f"{filters}k{window}{'p' * bool(pad)}{'s' * (stride > 1)}")
            if pool and min(sides) > 1:
                value = builder.node(pool, value, kernel_shape=[2] * rank, strides=[2] * rank)
                sides = [side // 2 for side in sides]
                words.append(pool.removesuffix("Pool").lower())
        if self._pick(False, False, True):
            value, sides = builder.node("GlobalAveragePool", value), [1]
            words.append("global")
        classes, model = self._head(builder, builder.node("Flatten", value), channels * math.prod(sides))
        return f"{family} {'-'.join(words)}-{classes}", model

    def recurrent(self, kind: str) -> Named:
        steps, widths = self._size(6, 40), [self._size(2, 30), *(self._size(6, 64) for _ in range(self._pick(1, 1, 2)))]
        builder = Builder([_BATCH, steps, widths[0]])
        value = builder.node("Transpose", "x", perm=[1, 0, 2])
        settings = {"linear_before_reset": 1} if kind == "GRU" else {}
        for depth, (width, units) in enumerate(itertools.pairwise(widths), 2):
            sequence, last, *_ = builder.recurrent(kind, value, width, units, **settings)
            is_last = depth == len(widths)
            value = builder.node("Squeeze", last if is_last else sequence, builder.integers(0 if is_last else 1))
        classes, model = self._head(builder, value, widths[-1])
        return f"{kind} {steps}x{'-'.join(map(str, widths))}-{classes}", model
