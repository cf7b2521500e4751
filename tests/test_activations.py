"""The quick activations keep their stated errors, and give the same bits on every target."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pytest
from numpy.typing import NDArray

from canc.lower.lowered import LoweredModel
from canc_targets.dispatch import host_level
from canc_targets.target import find_target
from tests.compiled import CompiledModel
from tests.onnx_models import Builder, reference
from tests.test_lower_networks import joined, lower

_HEADERS = '#include "canc_math.h"\n#include "canc_tanh_table.h"\n#define ELU(x) canc_quick_eluf(x, 1.0f)'
_ROW = 64
_BATCH_COPIES = 16  # a few rows would run as single calls
_EDGES = (math.inf, math.nan, 0.0, 3.45, 7.0, 85.0, 86.59, 88.719, 88.73, 3e38)


def same_bits(
    device: LoweredModel, host: LoweredModel, inputs: NDArray[np.float32], seed: int | None = None
) -> NDArray[np.float32]:
    """The outputs, on Cortex-M7 and x86-64, singly and in a batch. A seed picks one level, and None takes all."""
    levels = find_target("x86-64").levels
    levels = levels[levels.index(host_level()) :]
    chosen = levels if seed is None else [levels[seed % len(levels)]]
    builds = [CompiledModel(device, "cortex-m7")]
    builds += [CompiledModel(host, "x86-64", cpu=level.cpu) for level in chosen]
    results = [build.run(inputs) for build in builds]
    if host.batch_scratch_floats:
        results.append(builds[1].run_batch(np.concatenate([inputs] * _BATCH_COPIES))[: len(inputs)])
    for other in results[1:]:
        np.testing.assert_array_equal(other.view(np.uint32), results[0].view(np.uint32))
    return results[0]


def _applied(functions: Sequence[str], x: NDArray[np.float32]) -> NDArray[np.float32]:
    loops = "".join(
        f"for (int i = 0; i < {_ROW}; ++i) y[{at * _ROW} + i] = canc_canonical({function}(x[i]));"
        for at, function in enumerate(functions)
    )
    source = f"{_HEADERS}\nvoid f(const float *x, float *restrict y, float *s) {{ (void)s; {loops} }}"
    model = LoweredModel("f", source, (_ROW,), (len(functions), _ROW), 0)
    return same_bits(model, model, x).reshape(-1, len(functions), _ROW).swapaxes(0, 1).reshape(len(functions), -1)


@pytest.fixture(scope="module")
def quick() -> dict[str, NDArray[Any]]:
    patterns = np.arange(0, 2**32, 400_009, dtype=np.uint64).astype(np.uint32).view(np.float32)
    ranges = [np.linspace(-end, end, 20_001, dtype=np.float32) for end in (8, 90)]
    x = np.concatenate([np.array(_EDGES, np.float32), -np.array(_EDGES, np.float32), *ranges, patterns])
    x = x[: len(x) // _ROW * _ROW]
    names = ("exp", "sigmoid", "tanh", "erf")
    results = _applied([*(f"canc_quick_{name}f" for name in names), "canc_table_tanhf", "ELU"], x)
    with np.errstate(invalid="ignore"):
        return {"x": x.astype(np.float64), **dict(zip((*names, "table", "elu"), results, strict=True))}


def test_small_probabilities_keep_their_digits(quick: dict[str, NDArray[Any]]) -> None:
    x = quick["x"]
    with np.errstate(all="ignore"):
        exp = np.where(x < -86.6, 0.0, np.where(x > 88.72, math.inf, np.exp(x)))
        sigmoid = np.where(x < -85, 0.0, 1 / (1 + np.exp(-x)))
    np.testing.assert_allclose(quick["exp"], exp, rtol=1e-6)
    np.testing.assert_allclose(quick["sigmoid"], sigmoid, rtol=1e-6)
    assert np.nanmax(quick["sigmoid"]) == 1
    assert set(quick["sigmoid"][x == 0]) == {0.5}
    assert set(quick["exp"][x == 0]) == {1}


@pytest.mark.parametrize(("name", "error"), [("tanh", 2e-6), ("erf", 3e-6)])
def test_odd_functions_keep_their_stated_error(quick: dict[str, NDArray[Any]], name: str, error: float) -> None:
    exact = np.array([getattr(math, name)(x) for x in quick["x"]])
    np.testing.assert_allclose(quick[name], exact, rtol=0, atol=error)
    np.testing.assert_allclose(quick[name], exact, rtol=error + 1e-6, atol=1e-44)
    assert np.nanmax(abs(quick[name])) == 1


def test_the_table_of_recurrent_cells_keeps_its_stated_error(quick: dict[str, NDArray[Any]]) -> None:
    exact = np.where(np.isinf(quick["x"]), np.nan, np.tanh(quick["x"] / 2))
    np.testing.assert_allclose(quick["table"], exact, rtol=0, atol=1.1e-6)
    assert np.nanmax(abs(quick["table"])) == 1


def test_elu_keeps_its_stated_error(quick: dict[str, NDArray[Any]]) -> None:
    x = quick["x"]
    np.testing.assert_allclose(quick["elu"], np.where(x > 0, x, np.expm1(np.minimum(x, 0))), rtol=0, atol=1e-6)


def test_softmax_of_any_length_keeps_small_probabilities() -> None:
    b, values = Builder([2, 45]), []
    for size in (1, 2, 3, 5, 8, 11, 16, 17, 45):
        logits = b.node("Slice", "x", b.integers(0), b.integers(size), b.integers(1))
        values.append(b.node("Softmax", logits))
    model = joined(b, [*values, b.node("Softmax", "x", axis=0)])
    inputs = np.random.default_rng(0).normal(size=(5, 2, 45)).astype(np.float32) * 8
    inputs[2:, 0, 1] = [-math.inf, math.inf, math.nan]
    results = same_bits(lower(model), lower(model, "x86-64"), inputs)
    np.testing.assert_allclose(results[:3], reference(model, inputs[:3]), rtol=1e-5, atol=1e-37)
    assert np.isnan(results[3:, 2:4]).all()
