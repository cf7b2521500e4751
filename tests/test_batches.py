"""A batch gives the bits of single calls, whichever way its rows are computed."""

import math
import shutil
import subprocess

import numpy as np
import pytest
from compiled import CompiledModel
from onnx_models import Builder, mlp

import canc
from canc.lower.model import lower_model
from canc_runtime.artifact import predict
from canc_runtime.errors import CancError
from canc_runtime.machine import NativeMachine
from canc_targets.dispatch import host_level
from canc_targets.target import find_target

TARGET = find_target("x86-64")
LEVELS = [level.cpu for level in TARGET.levels[TARGET.levels.index(host_level()) : -1]]
EDGES = np.float32([0.0, -0.0, 1e-42, 1e30, -1e30, np.inf, -np.inf, np.nan])


def dense_layers():
    builder = Builder([1, 3])
    value = builder.node("Relu", builder.dense("x", 3, 131))
    value = builder.node("LeakyRelu", builder.dense(value, 131, 13))
    value = builder.node("Add", value, builder.node("Sigmoid", builder.dense(value, 13, 13)))
    value = builder.node("Clip", builder.dense(value, 13, 75), builder.constant(-0.5), builder.constant(1))
    return builder.model(builder.node("Softmax", builder.dense(value, 75, 2)))


def reconstruction_error():
    """The input is read again at the end, and a computed index parts two stretches."""
    builder = Builder([1, 9])
    value = builder.node("Elu", builder.dense("x", 9, 6))
    value = builder.node(
        "Concat", value, builder.node("Cast", builder.node("Less", value, builder.constant(0)), to=1), axis=1
    )
    value = builder.node("Gather", value, builder.node("Cast", builder.node("Squeeze", "x"), to=7), axis=1)
    error = builder.node("Sub", builder.dense(value, 9, 9), "x")
    return builder.model(builder.node("ReduceMean", builder.node("Mul", error, error), builder.integers(1)))


def large_layer():
    """It stays in rows, between two stretches of lanes."""
    return mlp([5, 301, 230, 4], "Tanh")


def convolutions(activation, pool):
    builder = Builder([1, 2, 9, 10])
    value = builder.node(activation, builder.conv("x", 2, 14, [3, 3], pads=[1, 0, 1, 2]))
    value = builder.node(pool, value, kernel_shape=[2, 2], strides=[2, 2])
    value = builder.node("Relu", builder.conv(value, 1, 14, [3, 3], group=14, pads=[1] * 4))
    value = builder.conv(value, 14, 3, [2, 2], dilations=[1, 2])
    value = builder.node(pool, value, kernel_shape=[3, 2], pads=[1, 0, 0, 0])
    return builder.model(builder.dense(builder.node("Flatten", builder.node("GlobalAveragePool", value)), 3, 5))


def windows():
    builder = Builder([2, 4, 5, 21])
    value = builder.node("Sigmoid", builder.conv("x", 2, 6, [2, 9], group=2, pads=[1, 4, 0, 3], dilations=[2, 1]))
    value = builder.node("LeakyRelu", builder.conv(value, 1, 6, [3, 5], group=6, pads=[1, 2, 1, 2], strides=[2, 1]))
    return builder.model(builder.node("MaxPool", value, kernel_shape=[2, 3], strides=[1, 2], ceil_mode=1))


def recurrent(kind, states=0, **settings):
    builder = Builder([5, 2, 3])
    passes = 1 + (settings.get("direction") == "bidirectional")
    first = [builder.weights(passes, 2, 7) for _ in range(states)]
    sequence, *last = builder.recurrent(kind, "x", 3, 7, *first, **settings)
    parts = [builder.node("Reshape", value, builder.integers(-1, 7)) for value in (sequence, *last)]
    return builder.model(builder.node("Concat", *parts, axis=0))


MODELS = {
    "dense": dense_layers,
    "large layer": large_layer,
    "reconstruction": reconstruction_error,
    "relu max": lambda: convolutions("Relu", "MaxPool"),
    "relu average": lambda: convolutions("Relu", "AveragePool"),
    "tanh average": lambda: convolutions("Tanh", "AveragePool"),
    "leaky max": lambda: convolutions("LeakyRelu", "MaxPool"),
    "windows": windows,
    "lstm": lambda: recurrent("LSTM", direction="bidirectional"),
    "gru": lambda: recurrent("GRU", 1, direction="reverse"),
    "gru reset after": lambda: recurrent("GRU", linear_before_reset=1),
}


@pytest.mark.parametrize("name", MODELS)
def test_rows_in_lanes_give_the_bits_of_single_calls(name):
    lowered, random = lower_model(MODELS[name](), "net", TARGET), np.random.default_rng(0)
    assert "canc_into_lanes" in lowered.source
    rows = 2 * random.standard_normal((96, math.prod(lowered.input_shape)), np.float32)
    for row in rows[::2]:
        row[random.integers(len(row))] = random.choice(EDGES)
    rows[1] = 0
    for cpu in LEVELS:
        model = CompiledModel(lowered, "x86-64", cpu=cpu)
        expected = model.run(rows).view(np.uint32)
        for count in (0, 1, 19, 37, 63, 96):
            np.testing.assert_array_equal(model.run_batch(rows[:count]).view(np.uint32), expected[:count])


@pytest.mark.skipif(not shutil.which("gcc"), reason="needs gcc")
@pytest.mark.parametrize("name", ["relu max", "gru"])
def test_gcc_builds_the_same_batches(name, tmp_path):
    artifact = canc.compile(MODELS[name](), output=tmp_path / "model")
    flags = ["-std=c99", "-O2", "-march=native", "-ffp-contract=off", "-Wall", "-Wextra", "-Werror", "-shared", "-fPIC"]
    subprocess.run(["gcc", *flags, artifact.folder / "src" / "model.c", "-o", tmp_path / "gcc.so"], check=True)
    (entry,) = artifact.manifest["models"].values()
    rows = np.random.default_rng(0).standard_normal((50, *entry["input_shape"]), np.float32)
    assert predict(NativeMachine(tmp_path / "gcc.so"), entry, rows).tobytes() == artifact.predict(rows).tobytes()


def test_a_batch_costs_a_device_no_memory_and_gives_the_hosts_bits(tmp_path):
    model, rows = mlp([5, 9, 3]), np.random.default_rng(0).standard_normal((2, 20, 5), np.float32)
    device, host = (canc.compile(model, target, tmp_path / target) for target in ("cortex-m7", "x86-64"))
    (entry,) = device.manifest["models"].values()
    assert entry["batch_scratch_floats"] == entry["scratch_floats"]
    assert device.predict(rows).tobytes() == host.predict(rows).tobytes()
    rows.flags.writeable = False
    assert host.predict(rows[1, 3]).tolist() == host.predict(rows[:, ::3].tolist())[1, 1].tolist()
    assert host.predict(rows[:0]).shape == (0, 20, 3)
    with pytest.raises(CancError, match="inputs of shape"):
        host.predict(rows[..., :4])
