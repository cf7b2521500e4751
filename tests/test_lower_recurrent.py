"""LSTM and GRU against onnxruntime, and the two targets against each other."""

from __future__ import annotations

from typing import Any

import numpy as np
import onnx
import pytest

from canc_targets.footprint import section_sizes
from tests.compiled import CompiledModel
from tests.onnx_models import Builder, reference
from tests.test_activations import same_bits
from tests.test_lower_networks import AWKWARD_SIZES, TARGETS, check, joined, lower, refusal, run_everywhere


def random_layers(seed: int, batch_first: bool = False) -> onnx.ModelProto:
    """Every output of one layer of each kind. The numbers are the same in both layouts."""
    random = np.random.default_rng(seed)
    steps, rows, width = int(random.integers(1, 7)), 1 + seed % 3, int(random.choice(AWKWARD_SIZES[:9]))
    b, values = Builder([steps, rows, width], seed), []

    def turned(value: str, *order: int) -> str:
        return b.node("Transpose", value, perm=order) if batch_first else value

    kinds: list[tuple[str, dict[str, Any]]] = [("LSTM", {}), ("GRU", {}), ("GRU", {"linear_before_reset": 1})]
    for index, (kind, settings) in enumerate(kinds):
        direction = ("forward", "reverse", "bidirectional")[(seed + index) % 3]
        passes, units = 1 + (direction == "bidirectional"), int(random.choice(AWKWARD_SIZES[:9]))
        computed = b.node("Mul", b.weights(passes, rows, units), b.node("ReduceMean", "x"))
        choices = ["", turned(b.weights(passes, rows, units), 1, 0, 2), turned(computed, 1, 0, 2)]
        states = [choices[choice] for choice in random.integers(3, size=1 + (kind == "LSTM"))]
        if seed == 3:
            settings["activations"] = ["Sigmoid", "Relu", "Tanh"][: 1 + len(states)] * passes
        settings |= {"direction": direction, "layout": int(batch_first), "bias": bool(random.integers(4))}
        y, *last = b.recurrent(kind, turned("x", 1, 0, 2), width, units, *states, **settings)
        values += [turned(y, 1, 2, 0, 3), *(turned(state, 1, 0, 2) for state in last)]
    return joined(b, values)


@pytest.mark.parametrize("seed", range(4))
def test_random_layers(seed: int) -> None:
    check(random_layers(seed))


@pytest.mark.parametrize("seed", range(6))
def test_any_size_gives_the_same_bits_everywhere(seed: int) -> None:
    """Sizes on both sides of what registers and the cache hold, and inputs that saturate or are not finite."""
    random = np.random.default_rng(seed)
    steps, width = (1, 3, 4, 9, 6, 11)[seed], int(random.choice([1, 5, 17, 40]))
    b, values = Builder([steps, 1, width], seed), []
    for index, (kind, gates, functions) in enumerate([("LSTM", 4, 3), ("GRU", 3, 2), ("RNN", 1, 1)]):
        units = (2, 13, 32, 37, 67, 131)[(seed + 2 * index) % 6]
        settings: dict[str, Any] = {"linear_before_reset": seed % 2} if kind == "GRU" else {}
        if seed in (1, 2):
            settings["activations"] = [("Sigmoid", "Tanh", "Relu")[(seed + at) % 3] for at in range(functions)]
        weights = [b.weights(1, gates * units, depth, fan_in=4 * depth) for depth in (width, units)]
        values.append(b.node(kind, "x", *weights, b.weights(1, 2 * gates * units), hidden_size=units, **settings))
    model = joined(b, values)
    inputs = random.normal(size=(6, steps, 1, width)).astype(np.float32)
    inputs[2] *= 1 if seed in (1, 2) else 30
    inputs[3:, -1, 0, 0] = [np.nan, np.inf, -3e38]
    results = same_bits(lower(model), lower(model, "x86-64"), inputs, seed)
    np.testing.assert_allclose(results[:3], reference(model, inputs[:3]), rtol=1e-4, atol=2e-5)
    assert np.isnan(results[3, -1])


def test_the_batch_may_come_first() -> None:
    lowered = [lower(random_layers(1, batch_first=True), target) for target in TARGETS]
    inputs = np.random.default_rng(0).normal(size=(4, *lowered[0].input_shape)).astype(np.float32)
    expected = reference(random_layers(1), inputs)  # onnxruntime has only the other layout
    np.testing.assert_allclose(run_everywhere(lowered, inputs), expected, rtol=1e-4, atol=2e-5)


def test_a_layer_as_pytorch_exports_it() -> None:
    """Its first state is zeros shaped after the input, and its result is the last step."""
    b = Builder(["batch", 6, 5], opset=14)
    x = b.node("Transpose", "x", perm=[1, 0, 2])
    rows = b.node("Unsqueeze", b.node("Gather", b.node("Shape", x), b.constant(1, np.int64)), b.integers(0))
    zeros = b.node("ConstantOfShape", b.node("Concat", b.integers(1), rows, b.integers(9), axis=0))
    y = b.node("Squeeze", b.recurrent("LSTM", x, 5, 9, zeros, zeros)[0], b.integers(1))
    last = b.node("Gather", b.node("Transpose", y, perm=[1, 0, 2]), b.constant(-1, np.int64), axis=1)
    check(b.model(b.dense(last, 9, 2), [None, 2]))


def final_state(kind: str, steps: int, *inputs: str, **settings: Any) -> onnx.ModelProto:
    builder = Builder([steps, 1, 20])
    return builder.model(builder.recurrent(kind, "x", 20, 18, *inputs, **settings)[1], [1, 1, 18])


@pytest.mark.parametrize("kind", ["LSTM", "GRU"])
def test_code_and_scratch_do_not_grow_with_the_steps(kind: str) -> None:
    short, long = (lower(final_state(kind, steps)) for steps in (3, 300))
    builds = [CompiledModel(model, "cortex-m7") for model in (short, long)]
    flash = [sum(section_sizes(build.object).values()) for build in builds]
    assert abs(flash[0] - flash[1]) <= 32
    assert short.scratch_floats == long.scratch_floats


def test_other_forms_are_refused_by_name() -> None:
    model = final_state("LSTM", 3, "", "", "x", clip=3.0, input_forget=1, activations=["Sigmoid", "Elu", "Tanh"])
    assert refusal(model) == (
        "cannot compile this model: unsupported LSTM with the activation 'elu'; unsupported LSTM with clip; "
        "unsupported LSTM with input_forget; unsupported LSTM with peepholes"
    )
    assert "GRU's initial_h has the shape [3, 1, 20], not [1, 1, 18]" in refusal(final_state("GRU", 3, "x"))

    b = Builder([3, 1, 3])
    ragged = b.node("GRU", "x", b.weights(1, 3, 3), b.weights(1, 3, 1), "", b.constant([2], np.int32), hidden_size=1)
    assert "sequence_lens must all be 3" in refusal(b.model(ragged))
    computed = b.node("GRU", "x", b.node("Reshape", "x", b.integers(1, 3, 3)), b.weights(1, 3, 1), hidden_size=1)
    assert "GRU's W must be a constant" in refusal(b.model(computed))
