"""Layers that read bits, as look-up tables, against onnxruntime."""

import numpy as np
import pytest
from onnx import TensorProto

from canc.lower.goals import Goals
from canc.lower.model import lower_model
from canc.quantize.model import quantize
from canc_targets.target import find_target
from tests.compiled import CompiledModel
from tests.onnx_models import Builder, reference


def bits(b, x="x"):
    return b.node("Cast", b.node("Greater", x, b.constant(0.5)), to=TensorProto.FLOAT)


def head(b, x):
    flat = b.node("Flatten", x)
    width = b.model(flat).graph.output[0].type.tensor_type.shape.dim[1].dim_value
    return b.model(b.dense(flat, width, 3))


def pooled_image(pool, activation):
    b = Builder([1, 1, 9, 11])
    x = b.node(activation, b.conv(bits(b), 1, 19, [3, 3], pads=[1, 0, 1, 2]))
    return head(b, b.node(pool, x, kernel_shape=[2, 2], strides=[2, 2]))


def standardized_mosaic():
    """Each place has its own two values, and some have no bit at all."""
    b = Builder([1, 16, 3])
    x = b.node("Mul", b.node("Sub", bits(b), b.weights(3)), b.weights(3))
    x = b.node("Gather", b.node("Pad", x, b.integers(0, 0, 0, 0, 0, 1)), b.integers(2, 3, 0, 1), axis=2)
    x = b.node("Transpose", b.node("Reshape", x, b.integers(4, 4, 2, 2)), perm=[0, 2, 1, 3])
    x = b.conv(b.node("Reshape", x, b.integers(1, 1, 8, 8)), 1, 5, [3, 3], pads=[1] * 4)
    x = b.node("Mul", x, b.node("Sigmoid", x))
    return head(b, b.node("AveragePool", x, kernel_shape=[2, 2], strides=[2, 2]))


def dilated_sequence():
    b = Builder([1, 2, 61])
    missing_or_low = b.node("Or", b.node("IsNaN", "x"), b.node("Less", "x", b.weights(2, 1)))
    x = b.node("Where", missing_or_low, b.constant(-1), b.constant(1))
    return head(b, b.node("Tanh", b.conv(x, 2, 7, [3], strides=[2], dilations=[3])))


def wide_window():
    b = Builder([1, 3, 7, 6])
    return head(b, b.node("Clip", b.conv(bits(b), 3, 6, [2, 5], pads=[1, 1, 0, 0]), b.constant(-0.25), b.constant(1)))


def dense_rows():
    b = Builder([1, 2, 37])
    return head(b, b.node("Relu", b.node("MatMul", bits(b), b.weights(37, 71, fan_in=37))))


MODELS = {
    "average": pooled_image("AveragePool", "Tanh"),
    "largest": pooled_image("MaxPool", "Relu"),
    "mosaic": standardized_mosaic(),
    "dilated": dilated_sequence(),
    "wide": wide_window(),
    "dense": dense_rows(),
}


def inputs(model, count):
    shape = [axis.dim_value for axis in model.graph.input[0].type.tensor_type.shape.dim]
    rows = np.random.default_rng(0).normal(0.5, 1, (count, *shape)).astype(np.float32)
    rows[0], rows[1] = 0, 1
    rows[2].flat[:4] = np.nan, np.inf, -np.inf, 0.5
    return rows


@pytest.mark.parametrize(
    ("name", "precision"), [*((name, p) for name in MODELS for p in ("float", "int8")), ("average", "int16")]
)
def test_tables_give_what_the_layer_would_and_the_same_bits_everywhere(name, precision):
    model = MODELS[name] if precision == "float" else quantize(MODELS[name], inputs(MODELS[name], 64), precision).model
    rows = inputs(model, 8)
    device, host = (lower_model(model, "net", find_target(target)) for target in ("cortex-m7", "x86-64"))
    assert "_lookup(" in device.source
    outputs, expected = CompiledModel(device, "cortex-m7").run(rows), reference(model, rows)[:, 0]
    np.testing.assert_allclose(outputs, expected, atol={"float": 1e-5, "int8": 5e-3, "int16": 1e-4}[precision])
    older = ("x86_64", "x86_64_v3") if name in ("average", "dense") else ()
    for cpu in ("", *older):
        np.testing.assert_array_equal(CompiledModel(host, "x86-64", cpu=cpu).run(rows), outputs)


def test_tables_are_quicker_and_optimizing_for_size_does_without_them():
    model, target = MODELS["average"], find_target("cortex-m7")
    quick, small = (lower_model(model, "net", target, Goals(goal)) for goal in ("speed", "size"))
    assert "_lookup(" not in small.source
    counts = [CompiledModel(lowered, "cortex-m7").instructions(inputs(model, 3))[0] for lowered in (quick, small)]
    assert counts[0] < counts[1] / 2


def test_a_value_of_two_bits_is_not_taken_for_one():
    b = Builder([1, 64])
    levels = b.node("Add", bits(b), bits(b, b.node("Neg", "x")))
    neighbours = b.node("Add", x := bits(b), b.node("Gather", x, b.integers(*range(1, 64), 0), axis=1))
    model = b.model(b.node("Add", b.dense(levels, 64, 32), b.dense(neighbours, 64, 32)))
    rows = inputs(model, 8)
    outputs = CompiledModel(lower_model(model, "net", find_target("x86-64")), "x86-64").run(rows)
    np.testing.assert_allclose(outputs, reference(model, rows)[:, 0], atol=1e-5)
