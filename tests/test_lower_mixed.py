"""Random models of many kinds of layer, computed indexes, and the cost of each layer."""

from __future__ import annotations

import json
import math
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto

import canc
from canc_targets import toolchain
from canc_targets.target import find_target
from tests.compiled import CompiledModel
from tests.onnx_models import Builder, cnn, mlp
from tests.test_lower_networks import TARGETS, check, joined, lower, refusal, run_everywhere

SEEDS = range(6)


class RandomNetwork:
    """Grows a network on [batch, channel, *places]."""

    def __init__(self, seed: int) -> None:
        random = self.random = np.random.default_rng(seed)
        self.rank, self.channels = 1 + seed % 2, int(random.choice([1, 3, 8]))
        self.batch, places = 1 + seed % 3 // 2, self.per_axis(7, 11)
        self.b = Builder([self.batch, *places, self.channels], seed)
        self.value = self.channels_first("x")

    def per_axis(self, low: int, high: int) -> list[int]:
        return self.random.integers(low, high + 1, self.rank).tolist()

    def channels_first(self, value: str) -> str:
        return self.b.node("Transpose", value, perm=[0, self.rank + 1, *range(1, self.rank + 1)])

    def channels_last(self) -> str:
        return self.b.node("Transpose", self.value, perm=[0, *range(2, self.rank + 2), 1])

    def geometry(self, window: list[int]) -> dict[str, object]:
        if self.random.integers(3):
            return {"pads": [size - 1 for size in window] + [int(self.random.integers(size)) for size in window]}
        return {"auto_pad": str(self.random.choice(["SAME_UPPER", "SAME_LOWER"]))}

    def convolution(self, groups: int = 1) -> None:
        window = self.per_axis(1, 3)
        filters = groups * int(self.random.choice([1, 1, 2] if groups > 1 else [2, 8, 9, 23]))
        settings = self.geometry(window)
        settings["dilations" if "pads" in settings and min(window) > 2 else "strides"] = self.per_axis(1, 2)
        self.value = self.b.conv(self.value, self.channels // groups, filters, window, group=groups, **settings)
        self.channels = filters

    def depthwise(self) -> None:
        self.convolution(self.channels)

    def dense(self) -> None:
        width, self.channels = self.channels, int(self.random.choice([5, 16]))
        product = self.b.node("MatMul", self.channels_last(), self.b.weights(width, self.channels, fan_in=width))
        self.value = self.channels_first(self.b.node("Sub", product, self.b.weights(self.channels)))

    def pool(self) -> None:
        kind, window = str(self.random.choice(["MaxPool", "AveragePool"])), self.per_axis(2, 3)
        settings = self.geometry(window)
        self.value = self.b.node(kind, self.value, kernel_shape=window, strides=self.per_axis(1, 2), **settings)

    def excitation(self) -> None:
        b = self.b
        if self.random.integers(2):
            mean = b.node("ReduceMean", self.value, b.integers(*range(2, self.rank + 2)))
        else:
            mean = b.node("GlobalMaxPool", self.value)
        gate = b.node("Sigmoid", b.conv(mean, self.channels, self.channels, [1] * self.rank))
        self.value = b.node("Mul", gate, self.value)

    def branch(self) -> None:
        other = self.b.conv(self.value, self.channels, self.channels, [3] * self.rank, pads=[1] * 2 * self.rank)
        if self.random.integers(2):
            self.value = self.b.node("Add", self.value, other)
        else:
            self.value, self.channels = self.b.node("Concat", other, self.value, axis=1), 2 * self.channels

    def activate(self) -> None:
        b = self.b
        if self.random.integers(2):
            variance = b.constant(self.random.uniform(0.5, 2, self.channels))
            self.value = b.node("BatchNormalization", self.value, *(b.weights(self.channels) for _ in "abc"), variance)
        name = str(self.random.choice(["Relu", "Tanh", "Swish", "Erf", "Identity"]))
        result = b.node("Sigmoid" if name == "Swish" else name, self.value)
        self.value = b.node("Mul", self.value, result) if name == "Swish" else result

    def model(self) -> onnx.ModelProto:
        b = self.b
        steps = [self.convolution, self.depthwise, self.dense, self.pool, self.excitation, self.branch]
        for index in self.random.permutation(len(steps)):
            steps[index]()
            self.activate()
        places = b.node("Reshape", self.channels_last(), b.integers(self.batch, -1, self.channels))
        scores = b.node(
            "Softmax", b.node("MatMul", b.node("Tanh", places), b.node("Transpose", places, perm=[0, 2, 1]))
        )
        sequence = b.node("Transpose", b.node("MatMul", scores, places), perm=[1, 0, 2])
        state = b.recurrent(str(self.random.choice(["LSTM", "GRU"])), sequence, self.channels, 7)[1]
        return joined(b, [self.value, state, b.node("ReduceSum", self.value, b.integers(-1), keepdims=0)])


@pytest.mark.parametrize("seed", SEEDS)
def test_random_mixed_networks(seed: int) -> None:
    check(RandomNetwork(seed).model())


def test_batch_normalisation_after_a_layer_is_free() -> None:
    def instructions(normalised: bool) -> list[int]:
        b = Builder([1, 6, 4])
        rows = b.dense(b.node("Reshape", "x", b.integers(-1, 4)), 4, 9)
        value = b.node("Transpose", b.node("Reshape", rows, b.integers(1, 6, 9)), perm=[0, 2, 1])
        if normalised:
            value = b.node("BatchNormalization", value, *(b.constant(b.random.uniform(1, 2, 9)) for _ in "abcd"))
        return CompiledModel(lower(b.model(b.node("Relu", value))), "cortex-m7").instructions(np.ones(24))

    assert instructions(True) == instructions(False)


def test_a_long_chain_of_activations() -> None:
    b, value = Builder([1, 4]), "x"
    for _ in range(120):
        value = b.node("Add", b.node("Abs", value), b.weights(4))
    check(b.model(value))


def test_a_rank_in_a_table_becomes_an_index() -> None:
    b = Builder([1, 3])
    table = np.sort(b.random.normal(size=(3, 9)), axis=1)
    above = b.node("Greater", b.node("Reshape", "x", b.integers(3, 1)), b.constant(table))
    rank = b.node("ReduceSum", b.node("Cast", above, to=TensorProto.INT64), b.integers(1))
    starts = b.constant([[0], [10], [20]], np.int64)
    halved = b.node("Div", b.node("Neg", rank), b.constant(2, np.int64))
    values = [b.node("GatherElements", b.weights(3, 10), rank, axis=1), b.node("Cast", halved, to=TensorProto.FLOAT)]
    values += [b.node("Gather", b.weights(30, 2), b.node("Add", rank, starts)), b.node("Gather", b.weights(5), halved)]
    check(joined(b, values), math.nan, math.inf)


@pytest.mark.parametrize("operator", ["Gather", "GatherElements"])
def test_no_index_reads_out_of_bounds(operator: str) -> None:
    places = {0.9: 0, 2.5: 2, -1.5: 3, -4: 0, 4: 3, -5: 0, 3e9: 3, -1e30: 0, math.inf: 3, -math.inf: 0, math.nan: 0}
    b = Builder([len(places)])
    model = b.model(b.node(operator, b.constant([10, 11, 12, 13]), b.node("Cast", "x", to=TensorProto.INT32)))
    (found,) = run_everywhere([lower(model, target) for target in TARGETS], np.array(list(places), np.float32))
    assert found.tolist() == [10 + place for place in places.values()]
    assert "index outside an axis of 11" in refusal(b.model(b.node(operator, "x", b.integers(11))))


def test_weights_that_do_not_fit_are_refused() -> None:
    b = Builder([1, 4, 5])
    assert "do not fit its input" in refusal(b.model(b.conv("x", 3, 2, [2])))
    assert "larger than its input" in refusal(b.model(b.conv("x", 4, 2, [6])))


def layers_of(artifact: canc.Artifact) -> dict[str, dict]:
    return {line["name"]: line for line in artifact.manifest["cost"]["stages"]["model"]["layers"]}


@pytest.mark.parametrize("target", TARGETS)
def test_each_layer_is_costed(tmp_path: Path, target: str) -> None:
    artifact = canc.compile(cnn(side=8, filters=4, hidden=40, classes=3), target, tmp_path / "out")
    layers, stage = layers_of(artifact), artifact.manifest["cost"]["stages"]["model"]
    weights = {"Conv_1": 4 * 9 + 4, "Gemm_1": 64 * 40 + 40, "Gemm_2": 40 * 3 + 3}
    assert {name: line["parameters"] for name, line in layers.items() if line["parameters"]} == weights
    assert all(4 * count < layers[name]["flash_bytes"] < 4 * count + 4096 for name, count in weights.items())
    assert (layers["Relu_1"]["fused_into"], layers["Gemm_1"]["ram_bytes"]) == ("Conv_1", 4 * 40)
    assert (layers["(shared)"]["ram_bytes"], layers["(reused)"]["ram_bytes"] < 0) == (4 * (64 + 3), True)
    for key in ("flash_bytes", "ram_bytes"):
        assert sum(line[key] for line in layers.values()) == stage[key]
    if target == "cortex-m7":
        assert 64 * 40 < layers["Gemm_1"]["instructions"] < 2 * 64 * 40
        assert 0 < layers["(shared)"]["instructions"] < 60
        assert sum(line["instructions"] for line in layers.values()) == stage["worst_instructions"]


def test_layers_take_their_names_and_parameters_from_the_model(tmp_path: Path, command) -> None:
    model = mlp([4, 5, 3])
    for node, name in zip(model.graph.node, ["/net/fc1/Gemm", "/net/fc1/Relu", "\x1b[2J*/ last/Gemm"], strict=True):
        node.name = name
    onnx.helper.set_model_props(model, {"canc.parameters": json.dumps({"net/fc1": 1234})})
    onnx.save(model, tmp_path / "named.onnx")
    lines = command("compile", tmp_path / "named.onnx", "-o", tmp_path / "out").out.splitlines()
    assert (lines[1].split()[:2], lines[2].split()[:3]) == (["net/fc1", "1,234"], ["?[2J*/", "last", "0"])
    assert not any("fc1" in path.read_text() for path in (tmp_path / "out/src").iterdir())

    onnx.helper.set_model_props(model, {"canc.parameters": '{"net/fc1": "many"}'})
    assert [layer.parameters for layer in lower(model).layers] == [25, 18]


def test_an_object_is_reused_until_its_source_or_a_header_changes(tmp_path: Path, monkeypatch) -> None:
    (tmp_path / "a.c").write_text('#include "a.h"\nint answer(void) { return ANSWER; }\n')

    def built(answer: int) -> bytes:
        (tmp_path / "a.h").write_text(f"#define ANSWER {answer}\n")
        return toolchain.compile_objects([tmp_path / "a.c"], find_target("cortex-m7"), tmp_path)[0].read_bytes()

    first = built(1)
    assert built(2) != first
    monkeypatch.delattr(toolchain, "run_zig")
    assert built(1) == first
