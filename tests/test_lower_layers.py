"""Random dense and convolution layers against onnxruntime, with the same bits on Cortex-M7 and every x86-64 level."""

from __future__ import annotations

import math

import numpy as np
import onnx
import pytest
from numpy.typing import NDArray

from canc.lower.goals import Goals
from canc.lower.model import lower_model
from canc.lower.products.tuning import measure
from canc_targets.axes import Axis
from canc_targets.dispatch import host_level
from canc_targets.products import vldm
from canc_targets.products.product import Activation, Product
from canc_targets.target import find_target
from tests.compiled import CompiledModel
from tests.onnx_models import Builder, cnn, mlp, reference
from tests.test_lower_networks import joined, lower

WIDTHS = (1, 2, 3, 4, 5, 7, 8, 11, 16, 19, 24, 33, 47, 70, 101)


def same_everywhere(model: onnx.ModelProto, inputs: NDArray[np.float32], goals: Goals | None = None) -> NDArray:
    device = lower_model(model, "net", find_target("cortex-m7"), goals)
    expected, host = CompiledModel(device, "cortex-m7").run(inputs), lower(model, "x86-64")
    cpus = ["x86_64", "x86_64_v3", "x86_64_v4"]
    for cpu in cpus[: 1 + next((n for n, name in enumerate(cpus) if host_level().cpu.split("+")[0] == name), 2)]:
        compiled = CompiledModel(host, "x86-64", cpu=cpu)
        for found in (compiled.run(inputs), compiled.run_batch(inputs)):
            np.testing.assert_array_equal(found.view(np.uint32), expected.view(np.uint32), cpu)
    return expected


def check(model: onnx.ModelProto, rows: int = 2, goals: Goals | None = None) -> None:
    """After the plain rows come one with a NaN and one with infinities, which need only agree between targets."""
    shape = [axis.dim_value for axis in model.graph.input[0].type.tensor_type.shape.dim]
    random = np.random.default_rng(0)
    inputs = random.normal(size=(rows + 2, *shape)).astype(np.float32)
    inputs[-2].flat[random.integers(math.prod(shape))] = math.nan
    inputs[-1].flat[random.integers(math.prod(shape), size=2)] = math.inf, -math.inf
    found = same_everywhere(model, inputs, goals)[:rows]
    np.testing.assert_allclose(found, reference(model, inputs[:rows]).reshape(found.shape), rtol=1e-4, atol=2e-5)


def activated(b: Builder, value: str) -> str:
    kind = str(b.random.choice(["Relu", "Relu", "Relu", "Clip", "LeakyRelu", "Tanh", "Sigmoid", "Identity"]))
    bounds = [b.constant(b.random.choice([0, -0.5])), b.constant(1.5)] if kind == "Clip" else []
    return b.node(kind, value, *bounds)


@pytest.mark.parametrize("seed", range(4))
def test_random_dense_layers(seed: int) -> None:
    depth = (3, 29, 170, 64)[seed % 4]
    b, values = Builder([(1, 13, 1, 2)[seed % 4], depth], seed), []
    for _ in range(3):
        hidden, outputs = b.random.choice(WIDTHS, 2).tolist()
        values.append(activated(b, b.dense(activated(b, b.dense("x", depth, hidden)), hidden, outputs)))
    check(joined(b, values), rows=17, goals=Goals("size") if seed % 4 == 3 else None)


@pytest.mark.parametrize("seed", range(6))
def test_random_convolutions_with_pools(seed: int) -> None:
    random, rank = np.random.default_rng(seed), 1 + seed % 2

    def per_axis(*choices: int) -> list[int]:
        return random.choice(choices, rank).tolist()

    depth, sizes = int(random.choice(WIDTHS[:8])), per_axis(*range(13, 18 if rank > 1 else 60))
    b, values = Builder([1 + (seed % 3 == 2), depth, *sizes], seed), []
    for _ in range(2):
        filters, last = random.choice(WIDTHS[:-2], 2).tolist()
        geometry = {
            "pads": per_axis(0, 1, 2) + per_axis(0, 1),
            "strides": per_axis(1, 1, 2),
            "dilations": per_axis(1, 1, 2),
        }
        value = activated(b, b.conv("x", depth, filters, per_axis(1, 2, 3, 4), **geometry))
        if kind := random.choice(["MaxPool", "MaxPool", "AveragePool", ""]):
            window = per_axis(1, 2, 2) if rank > 1 else per_axis(2, 3, 4)
            value = b.node(str(kind), value, kernel_shape=window, strides=window)
        values.append(activated(b, b.conv(value, filters, last, [1] * rank)))
    check(joined(b, values), goals=Goals("size") if seed % 6 == 5 else None)


@pytest.mark.parametrize("seed", range(2))
def test_long_lines_with_few_filters(seed: int) -> None:
    b, values = Builder([1, 1 + seed, 4, (35, 64)[seed]], seed), []
    for filters, stride, pool in [(1, 1, 1), (2 + seed, 2, 2), (5 + seed, 1, 2), (7 + seed, 1, 1), (4, 3, 1)]:
        value = activated(b, b.conv("x", 1 + seed, filters, [2, 3], strides=[1, stride]))
        if pool > 1:
            value = b.node(("MaxPool", "AveragePool")[filters % 2], value, kernel_shape=[2, 2], strides=[2, 2])
        values.append(b.conv(value, filters, 2, [1, 1]))
    check(joined(b, values))


@pytest.mark.parametrize("pool", ["MaxPool", "AveragePool"])
def test_a_nan_in_the_input_reaches_every_output(pool: str) -> None:
    b = Builder([1, 2, 6, 6])
    value = b.node("Relu", b.conv("x", 2, 21, [3, 3], pads=[1] * 4))
    value = b.node("Flatten", b.node(pool, value, kernel_shape=[2, 2], strides=[2, 2]))
    model = b.model(b.node("Relu", b.dense(b.node("Relu", b.dense(value, 21 * 9, 37)), 37, 5)))
    assert np.isnan(same_everywhere(model, np.where(np.eye(72), math.nan, 1.0).astype(np.float32))).all()


@pytest.mark.parametrize(("mean", "is_folded"), [(2.0, True), (3e4, False)])
def test_standardising_is_folded_only_where_it_keeps_the_precision(mean: float, is_folded: bool) -> None:
    b = Builder([1, 9])
    value = b.node("Div", b.node("Sub", "x", b.constant(mean + np.arange(9) / 8)), b.constant(1 + np.arange(9) / 4))
    model = b.model(b.dense(value, 9, 4))
    inputs = (mean + b.random.normal(size=(8, 1, 9))).astype(np.float32)
    lowered = lower(model)
    assert (lowered.scratch_floats == 0) == is_folded
    found = CompiledModel(lowered, "cortex-m7").run(inputs)
    np.testing.assert_allclose(found, reference(model, inputs)[:, 0], atol=5e-6)


def test_wide_layers_that_pass_over_zeros_keep_their_bits() -> None:
    model = mlp([5, 90, 131, 67, 2])
    assert "canc_list_nonzero" in lower(model, "x86-64").source
    check(model, rows=13)


def test_the_instructions_counted_for_a_schedule_are_those_that_run() -> None:
    product = Product(7, 15, (Axis(3, 60),), (Axis(5, 60), Axis(10, 5)), activation=Activation("clip", 0.0))
    candidates = [vldm.assemble(product, s._replace(unrolled=40)) for s in vldm.schedules(product)[::25]]
    measured = measure(product, candidates, find_target("cortex-m7"), cycles=False)
    assert len(set(measured)) > 2
    assert all(0 < ran - counted.instructions < 16 for ran, counted in zip(measured, candidates, strict=True))


def test_optimizing_for_size_trades_a_little_speed_for_flash() -> None:
    model, target = cnn(side=9, filters=13, hidden=5, classes=3), find_target("cortex-m7")
    quick, small = (
        CompiledModel(lower_model(model, "net", target, Goals(goal)), target.name) for goal in ("speed", "size")
    )
    assert small.object.stat().st_size < quick.object.stat().st_size - 1000
    assert small.instructions(np.ones(81))[0] < 1.35 * quick.instructions(np.ones(81))[0]


def test_an_elementwise_result_overwrites_only_what_nothing_reads_later() -> None:
    chain, skip = Builder([1, 3]), Builder([1, 3])
    model = chain.model(chain.dense(chain.node("Elu", chain.dense("x", 3, 50)), 50, 2))
    assert lower(model).scratch_floats == 50
    check(model)
    wide = skip.dense("x", 3, 50)
    check(skip.model(skip.dense(skip.node("Add", skip.dense(skip.node("Elu", wide), 50, 50), wide), 50, 2)))


def test_tanh_in_a_tile_has_the_bits_of_the_function() -> None:
    b = Builder([1, 1])
    model = b.model(b.node("Tanh", b.node("MatMul", "x", b.constant([[1, -1]]))))
    values = np.array([*np.linspace(-8, 8, 1001), 1e-42, 1e30, math.inf, math.nan], np.float32)
    np.testing.assert_allclose(same_everywhere(model, values)[:, 0], np.tanh(values), atol=5e-6)


def test_a_pooled_convolution_never_stores_its_whole_result() -> None:
    model = cnn(side=16, filters=10, hidden=8, classes=2)
    check(model)
    assert lower(model).scratch_floats <= 18 * 18 + 8 * 8 * 10
