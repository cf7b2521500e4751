"""Pools and grouped convolutions against onnxruntime, and Cortex-M7 against each x86-64 level."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import onnx
import pytest

from tests.onnx_models import Builder, reference
from tests.test_activations import same_bits
from tests.test_lower_networks import joined, lower

_SHAPES = ([1, 3, 41], [2, 18, 23], [1, 1, 9, 14], [1, 6, 13, 11], [1, 23, 7, 8], [1, 4, 6, 7, 6])


def _geometry(b: Builder, rank: int, widest: int) -> dict[str, Any]:
    window = b.random.integers(1, widest + 1, rank)
    dilations = np.where(window <= 3, b.random.choice([1, 1, 2], rank), 1)
    pads = b.random.integers(0, np.tile(window, 2)) * b.random.integers(2)
    strides = b.random.choice([1, 1, 2, 3], rank)
    return {"kernel_shape": window.tolist(), "dilations": dilations.tolist(), "pads": pads.tolist(), "strides": strides}


def _sources(b: Builder, shape: list[int]) -> list[str]:
    """With its channels first, as the model gets it, and last, as a layer leaves it."""
    return ["x", b.conv("x", shape[1], shape[1], [1] * (len(shape) - 2))]


def _compare(model: onnx.ModelProto, shape: list[int], seed: int) -> None:
    inputs = np.random.default_rng(0).normal(size=(4, *shape)).astype(np.float32)
    inputs[2] = np.copysign(0, inputs[2])
    inputs[3].flat[::37] = np.resize([math.nan, math.inf, -math.inf, 1e-45], inputs[3].flat[::37].shape)
    results = same_bits(lower(model), lower(model, "x86-64"), inputs, seed)
    np.testing.assert_allclose(results[:3], reference(model, inputs[:3]), rtol=1e-4, atol=2e-5)


@pytest.mark.parametrize("seed", range(len(_SHAPES)))
def test_random_grouped_convolutions(seed: int) -> None:
    shape = _SHAPES[seed] if _SHAPES[seed][1] > 1 else [1, 2, 9, 14]
    b, values, rank, channels = Builder(shape, seed), [], len(shape) - 2, shape[1]
    for index, source in enumerate(_sources(b, shape) * 2):
        inputs = 2 if index == 2 and channels % 2 == 0 and channels > 2 else 1
        geometry = _geometry(b, rank, (9, 4, 2)[rank - 1])
        filters = channels // inputs * (1 if index < 2 else int(b.random.choice([2, 3, 5])))
        value = b.conv(source, inputs, filters, geometry.pop("kernel_shape"), group=channels // inputs, **geometry)
        activation = ("Relu", "Identity", "Clip", "LeakyRelu", "Tanh", "Sigmoid")[(seed + index) % 6]
        values.append(b.node(activation, value, *[b.constant(-0.5), b.constant(0.7)] * (activation == "Clip")))
    _compare(joined(b, values), shape, seed)


@pytest.mark.parametrize("seed", range(len(_SHAPES)))
def test_random_pools(seed: int) -> None:
    shape = _SHAPES[seed]
    b, values, rank = Builder(shape, seed, opset=19), [], len(shape) - 2
    for index, source in enumerate(_sources(b, shape)):
        geometries = [_geometry(b, rank, (16, 5, 3)[rank - 1]) for _ in range(2)]
        values.append(b.node("MaxPool", source, ceil_mode=(seed + index) % 2, **geometries[0]))
        values.append(b.node("AveragePool", source, count_include_pad=index, **geometries[1]))
        values.append(b.node(("GlobalAveragePool", "GlobalMaxPool")[(seed + index) % 2], source))
    _compare(joined(b, values), shape, seed)


def test_windows_that_are_mostly_padding() -> None:
    """They have too many kinds of border to write each one out, and some read nothing at all."""
    shape = [1, 2, 9, 10]
    b = Builder(shape)
    wide = {"kernel_shape": [9, 9], "pads": [4] * 4}
    values = [b.node("MaxPool", "x", **wide), b.node("AveragePool", "x", **wide)]
    values.append(b.conv("x", 1, 2, [1, 1], group=2, pads=[1] * 4, strides=[10, 11]))
    _compare(joined(b, [*values, b.conv("x", 1, 2, [2, 1], group=2, pads=[3, 2, 0, 4])]), shape, 0)


def test_a_nan_passes_through_a_maximum_and_an_infinity_is_not_one() -> None:
    b = Builder([1, 2, 3])
    model = b.model(b.node("GlobalMaxPool", "x"))
    inputs = np.array([[1, math.nan, 2, -math.inf, math.inf, 0], [-3, -1, -2, *[-math.inf] * 3]], np.float32)
    results = same_bits(lower(model), lower(model, "x86-64"), inputs, 0)
    np.testing.assert_array_equal(results, [[math.nan, math.inf], [-1, -math.inf]])
