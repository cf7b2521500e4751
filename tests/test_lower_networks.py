"""Lowered networks against onnxruntime, and the two targets against each other."""

from __future__ import annotations

import itertools
import math
import subprocess
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import pytest
from elftools.elf.constants import SH_FLAGS
from elftools.elf.elffile import ELFFile
from numpy.typing import NDArray
from onnx import TensorProto, helper

from canc.lower.graphs.operators import TENSOR_OPERATORS
from canc.lower.lowered import LoweredModel
from canc.lower.model import lower_model
from canc_runtime.errors import ModelError
from canc_targets.target import find_target
from tests.compiled import CompiledModel
from tests.onnx_models import Builder, cnn, mlp, reference

TARGETS = ("x86-64", "cortex-m7")
AWKWARD_SIZES = (1, 2, 3, 7, 8, 13, 17, 21, 31, 64, 67, 97, 131, 257)


def lower(model: onnx.ModelProto, target: str = "cortex-m7") -> LoweredModel:
    return lower_model(model, "net", find_target(target))


def run_everywhere(lowered: list[LoweredModel], inputs: NDArray[np.float32]) -> NDArray[np.float32]:
    """The outputs, which must be the same bits on every target."""
    with ThreadPoolExecutor() as pool:
        host, device = (compiled.run(inputs) for compiled in pool.map(CompiledModel, lowered, TARGETS))
    np.testing.assert_array_equal(host.view(np.uint32), device.view(np.uint32))
    return host


def check(model: onnx.ModelProto, *special: float) -> None:
    """Compare on random inputs, with the `special` values scattered through half of them."""
    lowered = [lower(model, target) for target in TARGETS]
    random = np.random.default_rng(0)
    inputs = random.normal(size=(16, *lowered[0].input_shape)).astype(np.float32)
    if special:
        for row in inputs[8:]:
            row.flat[random.integers(row.size, size=len(special))] = special
    expected = reference(model, inputs)
    assert lowered[0].output_shape == expected.shape[1:]
    assert np.isfinite(expected).any()
    np.testing.assert_allclose(run_everywhere(lowered, inputs).reshape(expected.shape), expected, rtol=1e-4, atol=2e-5)


def joined(builder: Builder, values: list[str]) -> onnx.ModelProto:
    """One model that outputs all the values, as one build is much quicker than many."""
    flat = [builder.node("Reshape", value, builder.integers(-1)) for value in values]
    return builder.model(builder.node("Concat", *flat, axis=0), [None])


def random_dense(builder: Builder, x: str, inputs: int, outputs: int) -> str:
    match builder.random.integers(5):
        case 0:
            return builder.dense(x, inputs, outputs)
        case 1:
            weights = builder.weights(outputs, inputs, fan_in=inputs)
            return builder.node("Gemm", x, weights, builder.weights(1, outputs), transB=1, alpha=0.7, beta=-1.5)
        case 2:
            return builder.node("Gemm", x, builder.weights(inputs, outputs, fan_in=inputs))
        case form:
            product = builder.node("MatMul", x, builder.weights(inputs, outputs, fan_in=inputs))
            return builder.node("Add", builder.weights(outputs) if form == 3 else builder.weights(), product)


@pytest.mark.parametrize("seed", range(10))
def test_random_dense_networks(seed: int) -> None:
    sizes = [int(size) for size in np.random.default_rng(seed).choice(AWKWARD_SIZES, 5)]
    builder, value = Builder(["batch" if seed % 2 else 3, sizes[0]], seed), "x"
    for inputs, outputs in itertools.pairwise(sizes):
        activation = str(builder.random.choice(["Relu", "Relu", "Tanh", "Sigmoid", "Identity"]))
        value = builder.node(activation, random_dense(builder, value, inputs, outputs))
    check(builder.model(value), math.nan)


@pytest.mark.parametrize("seed", range(6))
def test_random_convolutions(seed: int) -> None:
    random = np.random.default_rng(seed)
    rank, channels = 1 + seed % 2, int(random.integers(1, 5))

    def per_axis(low: int, high: int) -> list[int]:
        return [int(size) for size in random.integers(low, high + 1, rank)]

    builder, value = Builder([1 + seed // 4, channels, *per_axis(15, 19)], seed), "x"
    for filters in random.choice([1, 5, 8, 23], 2).tolist():
        geometry = {"pads": per_axis(0, 2) + per_axis(0, 2), "strides": per_axis(1, 2), "dilations": per_axis(1, 2)}
        value = builder.node("Relu", builder.conv(value, channels, filters, per_axis(1, 3), **geometry))
        channels = filters
    pool = str(random.choice(["MaxPool", "AveragePool"]))
    value = builder.node(pool, value, kernel_shape=per_axis(2, 3), strides=per_axis(1, 2), pads=[1] * 2 * rank)
    check(builder.model(value))


def elementwise() -> onnx.ModelProto:
    b = Builder([3, 7])
    other = b.node("Gather", "x", b.integers(6, 5, 4, 3, -5, 1, 0), axis=1)
    unary = ["Relu", "LeakyRelu", "Elu", "Tanh", "Sigmoid", "HardSigmoid", "HardSwish", "Softmax", "Neg", "Abs", "Sqrt"]
    unary += ["Exp", "Reciprocal", "Floor", "Ceil", "Identity", "Dropout", "Log", "Erf"]
    values = [b.node(operator, "x") for operator in unary]
    values += [b.node(operator, "x", other) for operator in ("Add", "Sub", "Mul", "Div", "Min", "Max", "Sum", "Pow")]
    values += [b.node("Pow", "x", b.constant(power)) for power in (0, 0.5, 2, 3, -1, 5)]
    values += [b.node("Sub", "x", "x"), b.node("PRelu", "x", b.weights(7))]
    values += [b.node("Clip", "x", b.constant(-0.3), b.constant(0.1)), b.node("Clip", "x", "", b.constant(0.1))]
    values.append(b.node("Mul", "x", b.node("Constant", value_float=0.123456789)))
    tests = [b.node(test, "x", other) for test in ("Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual")]
    tests += [b.node("Equal", "x", "x"), b.node("IsNaN", "x"), b.node("IsInf", "x"), b.node("Not", tests[1])]
    tests += [b.node("And", tests[2], tests[4]), b.node("Or", tests[0], tests[3])]
    values += [b.node("Cast", test, to=TensorProto.FLOAT) for test in tests]
    return joined(b, [*values, b.node("Where", tests[1], "x", b.weights(7))])


def rearranging() -> onnx.ModelProto:
    b = Builder([2, 4, 6])
    turned = b.node("Transpose", "x", perm=[2, 0, 1])
    values = [turned, b.node("Flatten", turned, axis=2), b.node("Reshape", turned, b.node("Shape", "x"))]
    values.append(b.node("Squeeze", b.node("Unsqueeze", "x", b.integers(1)), b.integers(1)))
    values += b.node_with_outputs(2, "Split", "x", b.integers(1, 5), axis=2)[::-1]
    values.append(b.node("Slice", "x", b.integers(1, -1), b.integers(2**62, 0), b.integers(1, 2), b.integers(2, -2)))
    values.append(b.node("Gather", "x", b.constant(-1, np.int64), axis=1))
    values += [b.node("Pad", "x", b.integers(0, 1, 2, 0, 2, 1), mode=mode) for mode in ("constant", "reflect", "edge")]
    values += [b.node("Expand", "x", b.integers(2, 1, 1, 1)), b.node("Concat", "x", b.weights(2, 1, 6), axis=1)]
    values.append(b.node("GatherElements", "x", b.constant([[[3, 0], [-1, 2], [1, 1]]], np.int64), axis=1))
    values.append(b.node("Add", "x", b.node("ConstantOfShape", b.node("Shape", "x"))))
    return joined(b, values)


def reducing() -> onnx.ModelProto:
    b = Builder([1, 4, 5, 6])
    values = [b.node(f"Reduce{kind}", "x", b.integers(1, 3), keepdims=0) for kind in ("Max", "Mean", "Min", "Sum")]
    values += [b.node("ReduceSum", "x", keepdims=0), b.node("GlobalAveragePool", "x"), b.node("GlobalMaxPool", "x")]
    values += [b.node("Softmax", "x", axis=1), b.node("LayerNormalization", "x", b.weights(6), b.weights(6))]
    values.append(b.node("BatchNormalization", "x", *(b.weights(4) for _ in range(3)), b.constant([0.5, 1, 2, 3])))
    window = {"kernel_shape": [2, 3], "strides": [2, 2]}
    values += [b.node(pool, "x", ceil_mode=1, **window) for pool in ("MaxPool", "AveragePool")]
    values += [b.node(pool, "x", auto_pad="SAME_UPPER", **window) for pool in ("MaxPool", "AveragePool")]
    values.append(b.node("AveragePool", "x", pads=[1] * 4, count_include_pad=1, **window))
    return joined(b, values)


def unusual_layers() -> onnx.ModelProto:
    b = Builder([1, 4, 5, 6])
    matrix = b.node("Reshape", "x", b.integers(20, 6))
    shared = b.node("MatMul", "x", b.weights(6, 6))
    values = [
        b.conv("x", 1, 4, [3, 3], group=4, pads=[1] * 4),
        b.conv("x", 2, 6, [1, 2], group=2),
        b.conv("x", 4, 3, [2, 2], auto_pad="SAME_LOWER", strides=[2, 2]),
        b.node("Add", b.conv("x", 4, 4, [1, 1]), b.node("Tanh", "x")),
        b.node("Mul", shared, b.node("Sigmoid", shared)),
        b.node("Add", shared, b.weights(5, 1)),
        b.node("MatMul", "x", b.node("Transpose", "x", perm=[0, 1, 3, 2])),
        b.node("MatMul", "x", b.weights(6)),
        b.node("MatMul", b.weights(3, 20), matrix),
        b.node("MatMul", b.node("Reshape", "x", b.integers(120)), b.weights(120, 3, fan_in=120)),
        b.node("Gemm", matrix, b.weights(20, 3), b.weights(6, 3), transA=1),
        *(b.recurrent(kind, b.node("Squeeze", "x", b.integers(0)), 6, 3)[0] for kind in ("LSTM", "GRU")),
    ]
    return joined(b, values)


OPERATOR_MODELS = (elementwise, rearranging, reducing, unusual_layers)


@pytest.mark.parametrize("build", OPERATOR_MODELS)
def test_operators(build: Callable[[], onnx.ModelProto]) -> None:
    check(build(), *([math.nan] if build is elementwise else []))


def test_every_supported_operator_is_compared() -> None:
    elsewhere = {"RNN", "QuantizeLinear", "DequantizeLinear"}  # each has tests of its own
    assert {node.op_type for build in OPERATOR_MODELS for node in build().graph.node} == TENSOR_OPERATORS - elsewhere


def scaled(builder: Builder, width: int) -> str:
    value = builder.node("Where", builder.node("IsNaN", "x"), builder.weights(width), "x")
    value = builder.node("Mul", builder.node("Sub", value, builder.weights(width)), builder.weights(width))
    return builder.node("Clip", value, builder.constant(-3), builder.constant(3))


def test_a_pipeline_imputes_and_clips() -> None:
    builder = Builder(["batch", 11])
    hidden = builder.node("Relu", builder.dense(scaled(builder, 11), 11, 19))
    check(builder.model(builder.node("Softmax", builder.dense(hidden, 19, 3))), math.nan, math.inf, -math.inf, 1e30)


def test_nans_that_the_processor_makes_have_the_same_bits() -> None:
    check(mlp([6, 9, 4], "LeakyRelu"), math.inf, -math.inf)


def stump(builder: Builder, x: str, feature: int) -> str:
    """The probabilities of a three-class tree with one split."""
    return builder.node_with_outputs(
        2,
        "TreeEnsembleClassifier",
        x,
        domain="ai.onnx.ml",
        classlabels_int64s=[0, 1, 2],
        nodes_treeids=[0, 0, 0],
        nodes_nodeids=[0, 1, 2],
        nodes_featureids=[feature, 0, 0],
        nodes_modes=["BRANCH_LEQ", "LEAF", "LEAF"],
        nodes_values=[0.1, 0.0, 0.0],
        nodes_truenodeids=[1, 0, 0],
        nodes_falsenodeids=[2, 0, 0],
        class_treeids=[0, 0, 0],
        class_nodeids=[1, 1, 2],
        class_ids=[0, 1, 2],
        class_weights=[0.25, 0.75, 1.0],
    )[1]


@pytest.mark.parametrize("rows", [1, 3])
def test_trees_between_tensor_operators(rows: int) -> None:
    builder = Builder([rows, 5])
    features, positive = scaled(builder, 5), builder.node("Greater", "x", builder.constant(0))
    trees = [stump(builder, features, 4), stump(builder, "x", 0)]
    stacked = builder.node("Concat", builder.node("Where", positive, features, "x"), *trees, axis=1)
    check(builder.model(stump(builder, builder.dense(stacked, 11, 2), 1), [rows, 3]))


def test_trees_alone_do_not_import_tvm(tmp_path: Path) -> None:
    builder = Builder(["batch", 5])
    model = builder.model(builder.node("Identity", stump(builder, "x", 2)), [None, 3])
    model.graph.output.insert(
        0, helper.make_tensor_value_info(model.graph.node[0].output[0], TensorProto.INT64, [None])
    )
    check(model)
    onnx.save(model, tmp_path / "trees.onnx")
    script = (
        "import sys, onnx; from canc.lower.model import lower_model; from canc_targets.target import find_target;"
        "lower_model(onnx.load('trees.onnx'), 'net', find_target('x86-64')); sys.exit('tvm' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)


def test_an_output_that_needs_no_kernel() -> None:
    view, constant = Builder([1, 2, 3]), Builder([1, 2])
    check(view.model(view.node("Flatten", "x")))
    check(constant.model(constant.node("Relu", constant.weights(4))))


def test_an_old_opset_keeps_its_meaning() -> None:
    builder = Builder([2, 3, 1, 4], opset=9)
    value = builder.node("Softmax", builder.node("Squeeze", "x", axes=[2]), axis=1)
    check(builder.model(builder.node("Clip", value, min=0.05, max=0.1)))


def test_initialisers_listed_as_inputs_are_constants() -> None:
    model = mlp([4, 3])
    model.graph.input.extend(
        helper.make_tensor_value_info(t.name, t.data_type, t.dims) for t in model.graph.initializer
    )
    assert lower(model).source == lower(mlp([4, 3])).source


def test_the_source_is_the_same_whatever_the_names() -> None:
    model = mlp([4, 5, 3])
    graph = model.graph
    for item in (*graph.input, *graph.output, *graph.initializer, *graph.value_info, *graph.node):
        item.name += '*/ "é\n#error'
    for node in graph.node:
        node.input[:] = [name + '*/ "é\n#error' for name in node.input]
        node.output[:] = [name + '*/ "é\n#error' for name in node.output]
    for index, node in enumerate(graph.node):
        node.name = f"{index}{node.name}"
    assert lower(model).source == lower(mlp([4, 5, 3])).source


def test_the_reference_mlp_meets_its_instruction_target() -> None:
    counts = CompiledModel(lower(mlp([16, 64, 32, 5])), "cortex-m7").instructions(np.ones(16))
    assert 16 * 64 + 64 * 32 + 32 * 5 < counts[0] <= 5000


def test_prime_sizes_are_as_quick() -> None:
    (count,) = CompiledModel(lower(mlp([61, 67, 37])), "cortex-m7").instructions(np.ones(61))
    assert count < 1.3 * (61 * 67 + 67 * 37)


def test_the_arena_reuses_memory() -> None:
    assert lower(mlp([50] * 8)).scratch_floats == 100
    assert lower(cnn(side=8, filters=4, hidden=8, classes=2)).scratch_floats <= 4 * 8 * 8 + 10 * 10


def test_large_temporaries_are_neither_global_nor_on_the_stack() -> None:
    builder = Builder([1, 32, 9, 9])
    value = builder.node("Flatten", builder.conv("x", 32, 16, [3, 3], pads=[1] * 4))
    compiled = CompiledModel(lower(builder.model(builder.node("Softmax", value))), "cortex-m7")
    with compiled.object.open("rb") as file:
        sections = list(ELFFile(file).iter_sections())
        assert not [section.name for section in sections if section["sh_flags"] & SH_FLAGS.SHF_WRITE]
        # Each entry is a function's address, then its frame's size in seven-bit groups.
        entries = [section.data()[4:] for section in sections if section.name == ".stack_sizes"]
    assert 0 < sum((byte & 0x7F) << 7 * at for entry in entries for at, byte in enumerate(entry)) <= 512


def test_math_functions_keep_their_stated_error() -> None:
    source = """#include "canc_math.h"
    void math(const float *x, float *y, float *scratch) {
      (void)scratch, y[0] = canc_expf(*x), y[1] = canc_sigmoidf(*x), y[2] = canc_logf(*x);
      y[3] = canc_powf(*x, 1.75f), y[4] = canc_powf(*x, -3.0f);
      for (int i = 0; i < 5; ++i) y[i] = canc_canonical(y[i]);
    }"""
    patterns = np.arange(0, 2**32, 200_003, dtype=np.uint64).astype(np.uint32).view(np.float32)
    edges = [math.inf, -math.inf, math.nan, -0.0, 88.72, 88.73, -103.9]
    x = np.concatenate([patterns, np.linspace(-110, 110, 20_001, dtype=np.float32), np.array(edges, np.float32)])
    results = run_everywhere([LoweredModel("math", source, (1,), (5,), 0)] * 2, x)
    with np.errstate(all="ignore"):
        wide = x.astype(np.float64)
        columns = [np.exp(wide), 1 / (1 + np.exp(-wide)), np.log(wide)]
        exact = np.stack([*columns, wide**1.75, wide**-3.0], axis=1)
        rounded = exact.astype(np.float32)
        allowed = np.spacing(abs(rounded)) * [2.0, 4.0, 2.0, 3.0, 3.0]
        allowed[:, 3:] *= 1 + np.nan_to_num(abs(np.log(abs(exact[:, 3:]))), posinf=0)
    allowed[x < -87, 1] = 2e-38
    finite = np.isfinite(rounded)
    np.testing.assert_array_equal(results[~finite], rounded[~finite])
    assert (abs(results[finite] - exact[finite]) <= allowed[finite]).all()


def refusal(model: onnx.ModelProto) -> str:
    with pytest.raises(ModelError) as error:
        lower(model)
    assert "\n" not in str(error.value)
    return str(error.value)


def test_every_problem_is_named_at_once() -> None:
    builder = Builder(["batch", "length"])
    value = builder.node("Sin", builder.node("Cos", builder.node("Sin", builder.node("Relu", "x"))))
    model = builder.model(builder.node("Relu", value, domain="com.example"), [1, 4])
    model.graph.input.append(helper.make_tensor_value_info("mask", TensorProto.INT64, [1]))
    assert refusal(model) == (
        "cannot compile this model: unsupported operators Cos, Sin (2 nodes), com.example.Relu; "
        "it has 2 inputs ('x', 'mask') and needs exactly one; input 'mask' is not a float32 tensor; "
        "axis 1 of input 'x' is dynamic (only the leading batch axis may be)"
    )


def test_invalid_models_are_refused() -> None:
    assert "it has no input" in refusal(onnx.ModelProto())
    mismatched = Builder([1, 4])
    assert "not valid ONNX" in refusal(mismatched.model(mismatched.dense("x", 5, 3), [1, 3]))
    truncated = mlp([4, 3])
    truncated.graph.initializer[0].raw_data = b"1234"
    assert "not valid ONNX" in refusal(truncated)
    several = mlp([4, 5, 3])
    several.graph.output.append(several.graph.value_info[0])
    assert "it has 2 outputs" in refusal(several)


@pytest.mark.parametrize(("element", "name"), [(TensorProto.UINT8, "uint8"), (TensorProto.FLOAT16, "float16")])
def test_other_types_inside_are_refused(element: int, name: str) -> None:
    builder = Builder([1, 4])
    assert name in refusal(builder.model(builder.node("Cast", builder.node("Cast", "x", to=element), to=1)))


def test_a_shape_that_depends_on_the_data_is_refused() -> None:
    builder = Builder([2])
    shape = builder.node("Cast", "x", to=TensorProto.INT64)
    assert "not known before it runs" in refusal(
        builder.model(builder.node("Reshape", builder.weights(6), shape), [None, None])
    )


def test_a_tree_cannot_read_past_its_input() -> None:
    builder = Builder([1, 4])
    assert "reads feature 4 of an input that has 4" in refusal(builder.model(stump(builder, "x", 4), [1, 3]))


def test_the_name_must_be_a_c_identifier() -> None:
    with pytest.raises(ModelError, match="cannot name a C function"):
        lower_model(mlp([2, 2]), "my-model", find_target("x86-64"))
