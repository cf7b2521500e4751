"""Quantised graphs, against onnxruntime on the same graph, and across targets bit for bit."""

import logging
import math
import re
import shutil
import subprocess

import numpy as np
import onnx
import pytest
from compiled import CompiledModel
from onnx_models import Builder, cnn, mlp, reference
from onnxruntime import quantization

import canc
from canc.lower.goals import Goals
from canc.lower.model import lower_model
from canc_runtime.errors import ModelError
from canc_targets import toolchain
from canc_targets.target import find_target


def inputs_of(model, count=12, seed=0):
    shape = [size.dim_value for size in model.graph.input[0].type.tensor_type.shape.dim]
    return np.random.default_rng(seed).normal(size=(count, *shape)).astype(np.float32)


def by_onnxruntime(model, folder, activations="QInt8", weights="QInt8", per_channel=True, **options):
    class Rows(quantization.CalibrationDataReader):
        rows = iter(inputs_of(model, 32, seed=1))

        def get_next(self):
            return next(({"x": row} for row in self.rows), None)

    logging.disable(logging.WARNING)
    try:
        quantization.quantize_static(
            model,
            folder / "quantized.onnx",
            Rows(),
            per_channel=per_channel,
            activation_type=quantization.QuantType[activations],
            weight_type=quantization.QuantType[weights],
            extra_options=options,
        )
    finally:
        logging.disable(logging.NOTSET)
    return onnx.load(folder / "quantized.onnx")


def compiled_everywhere(model, levels=("",), optimize="speed"):
    """Cortex-M7 first. Also the kinds of kernel in its C."""
    arm, x86 = (lower_model(model, "m", find_target(name), Goals(optimize)) for name in ("cortex-m7", "x86-64"))
    builds = [CompiledModel(arm, "cortex-m7"), *(CompiledModel(x86, "x86-64", cpu=cpu) for cpu in levels)]
    return builds, re.findall(r"void m_\d+_(\w+)\(", arm.source)


def check(model, rows, tolerance, levels=("",), optimize="speed"):
    """Rows that are not finite only have to give the same bits everywhere. Returns the kinds of kernel."""
    builds, kernels = compiled_everywhere(model, levels, optimize)
    wild = np.random.default_rng(0).choice([np.nan, np.inf, -np.inf, 3e38, -3e38, 1e-45, 0.5], size=rows[:2].shape)
    both = np.concatenate([rows, wild.astype(np.float32)])
    results = builds[0].run(both)
    np.testing.assert_allclose(results[: len(rows)], reference(model, rows).reshape(len(rows), -1), 0, tolerance)
    for build in builds[1:]:
        assert build.run(both).tobytes() == results.tobytes()
    assert builds[1].run_batch(np.concatenate([both] * 3)).tobytes() == results.tobytes() * 3
    return kernels


def only_integers(kernels):
    return all(kind.startswith(("integer", "transpose")) for kind in kernels)


def last_step(model):
    scale = next(node for node in model.graph.node if node.output[0] == model.graph.output[0].name).input[1]
    return float(onnx.numpy_helper.to_array(next(t for t in model.graph.initializer if t.name == scale)))


class Quantized(Builder):
    def __init__(self, shape, seed=0):
        super().__init__(shape, seed, opset=21)

    def pair(self, x, reach, dtype=np.int8, zero=None, **attributes):
        """A grid that spans twice `reach`."""
        limits = np.iinfo(dtype)
        self.step = 2 * reach / (limits.max - limits.min)
        zero = self.random.integers(limits.min, limits.max) if zero is None else zero
        parameters = self.constant(self.step), self.constant(zero, dtype)
        return self.node(
            "DequantizeLinear", self.node("QuantizeLinear", x, *parameters, **attributes), *parameters, **attributes
        )

    def whole(self, values, dtype, fan_in, axis):
        """Quantised weights, whose products sum to about one."""
        scales = self.random.uniform(0.5, 1.5, values.shape[axis]) / np.abs(values).max() / math.sqrt(fan_in)
        return self.node("DequantizeLinear", self.constant(values, dtype), self.constant(scales), axis=axis)

    def drawn(self, shape, dtype, axis):
        most = np.iinfo(dtype).max
        return self.whole(self.random.integers(-most, most + 1, shape), dtype, math.prod(shape) / shape[axis], axis)


TYPES = [(np.int8, np.int8), (np.uint8, np.int8), (np.int16, np.int8), (np.uint16, np.int16), (np.int8, np.int16)]


def random_layer(seed):
    """One layer, so that no rounding can grow on its way to the output."""
    random = np.random.default_rng(seed)
    (activations, weights), rank = TYPES[seed % len(TYPES)], seed % 3

    def draw(low, high, count=rank):
        return random.integers(low, high + 1, count).tolist()

    channels, outputs = (int(random.choice([1, 2, 3, 5, 8, 17, 32, 37, 70, 131][: 10 - rank])) for _ in range(2))
    builder = Quantized([*draw(1, 2 if rank else 5, 1), channels, *draw(7, 11)], seed)
    x = (
        "x"
        if rank
        else builder.node("Mul", builder.node("Sub", "x", builder.weights(channels)), builder.weights(channels))
    )
    x = builder.pair(x, 4, activations)
    if not rank:
        x = builder.node("Gemm", x, builder.drawn((channels, outputs), weights, 1), builder.weights(outputs))
    else:
        group = channels if seed % 4 == 0 else 1
        shape = (channels, 1) if group > 1 else (outputs, channels)
        filters, bias = builder.drawn((*shape, *draw(1, 4)), weights, 0), builder.weights(shape[0])
        geometry = {"strides": draw(1, 2), "dilations": draw(1, 2), "pads": draw(0, 2, 2 * rank)}
        x = builder.node("Conv", x, filters, bias, group=group, **geometry)
    ending = seed // 2 % 7
    if ending == 1:
        x = builder.node("Relu", x)
    elif ending == 2:
        x = builder.node("Clip", x, builder.constant(-0.5), builder.constant(1.25))
    elif ending > 3:
        x = builder.node(("Tanh", "Sigmoid", "LeakyRelu")[ending - 4], x)
    x = builder.pair(x, 4, activations) if ending != 3 else x
    return builder.model(x), builder.step * 1.01 if ending != 3 else 1e-4


def random_pool(seed):
    random = np.random.default_rng(seed)
    rank, dtype = 1 + seed % 2, TYPES[seed % 3][0]
    builder = Quantized(
        [1 + seed // 4 % 2, int(random.choice([1, 3, 8, 21])), *random.integers(5, 9, rank).tolist()], seed
    )
    window, strides = random.integers(2, 4, (2, rank)).tolist()
    geometry = {"kernel_shape": window, "strides": strides, "pads": random.integers(0, 2, 2 * rank).tolist()}
    kind, settings = [
        ("MaxPool", geometry | {"ceil_mode": seed // 4 % 2}),
        ("AveragePool", geometry | {"count_include_pad": 1}),
        ("GlobalAveragePool", {}),
        ("GlobalMaxPool", {}),
    ][seed // 2 % 4]
    x = builder.pair(builder.node(kind, builder.pair("x", 4, dtype), **settings), 3, dtype)
    return builder.model(x), builder.step * 1.01


@pytest.mark.parametrize("seed", range(15))
def test_a_layer_of_any_shape_is_within_a_step(seed):
    model, tolerance = random_layer(seed)
    level = ("", "x86_64_v3", "x86_64")[seed // 3 % 3]
    assert only_integers(check(model, inputs_of(model, 3), tolerance, [level], "size" if seed % 7 == 3 else "speed"))


@pytest.mark.parametrize("seed", range(8))
def test_a_pool_of_any_shape_is_within_a_step(seed):
    model, tolerance = random_pool(seed)
    assert only_integers(check(model, inputs_of(model, 3), tolerance, [("", "x86_64_v3", "x86_64")[seed % 3]]))


@pytest.mark.parametrize(
    ("activations", "weights", "depth", "least"),
    [
        (np.int8, np.int8, 1501, -127),
        (np.uint8, np.int8, 700, -128),
        (np.int16, np.int8, 600, -127),
        (np.int16, np.int16, 301, -32767),
    ],
)
def test_no_input_overflows_a_sum(activations, weights, depth, least):
    builder, most = Quantized([1, depth]), np.iinfo(weights).max
    signs = np.stack([np.ones(depth), -np.ones(depth), *builder.random.choice([-1, 1], (3, depth))], 1)[
        :, [0, 1, 1, 0, 2, 3, 4]
    ]
    matrix = builder.whole(np.where(signs > 0, most, least), weights, depth**2, 1)
    x = builder.pair("x", 1, activations, zero=np.iinfo(activations).min + 3)
    model = builder.model(builder.node("MatMul", x, matrix))
    rows = np.concatenate([signs.T, -signs.T])[:, None].astype(np.float32) * 9
    assert only_integers(check(model, rows, 1e-4, ["", "x86_64_v3"]))


@pytest.mark.parametrize(
    ("model", "options"),
    [
        (mlp([11, 37, 19, 3]), {}),
        (mlp([9, 20, 4], "Sigmoid", rows=3), {"activations": "QUInt8", "per_channel": False}),
        (mlp([9, 20, 4]), {"ActivationSymmetric": True, "QDQKeepRemovableActivations": True}),
        (cnn(10, 7, 23, 5), {}),
    ],
)
def test_what_onnxruntime_quantizes_runs_in_integers(model, options, tmp_path):
    model = by_onnxruntime(model, tmp_path, **options)
    assert only_integers(check(model, inputs_of(model), 2.01 * last_step(model)))


def test_a_convolution_takes_in_its_table_and_its_pool():
    builder = Quantized([2, 3, 18, 14])
    x = builder.node("Conv", builder.pair("x", 4), builder.drawn((19, 3, 3, 3), np.int8, 0), pads=[1] * 4)
    x = builder.pair(x, 4, zero=0)
    x = builder.pair(builder.node("Mul", x, builder.node("Sigmoid", x)), 4, zero=-100)
    x = builder.node("MaxPool", x, kernel_shape=[2, 3], strides=[3, 2])
    model = builder.model(builder.node("MatMul", builder.node("Flatten", x), builder.drawn((684, 6), np.int8, 1)))
    kernels = check(model, inputs_of(model, 3), builder.step / 5, ["", "x86_64_v3"])
    assert kernels == ["integer_arrange", "integer_layer", "integer_layer"]


def test_margins_hold_zero_where_a_clip_left_it_out():
    builder = Quantized([1, 1, 40])
    x = builder.node("Conv", builder.pair("x", 4), builder.drawn((9, 1, 1), np.int8, 0))
    x = builder.pair(builder.node("Clip", x, builder.constant(1.0), builder.constant(1.02)), 4, np.int16, zero=-8300)
    model = builder.model(builder.node("Conv", x, builder.drawn((16, 9, 5), np.int8, 0), pads=[2, 2]))
    assert only_integers(check(model, inputs_of(model, 2), 1e-3))


class BuiltByGcc(CompiledModel):
    def build(self, sources, target, flags):
        flags = ["-std=c99", "-O2", "-ffp-contract=off", *flags]
        if not target.emulator:
            library = sources[0].with_suffix(".so")
            subprocess.run(["gcc", *flags, "-march=native", "-shared", "-fPIC", *sources, "-o", library], check=True)
            return library
        arm = ["-mcpu=cortex-m7", "-mfloat-abi=hard", "-ffreestanding", "-c"]
        subprocess.run(["arm-none-eabi-gcc", *flags, *arm, *sources], cwd=sources[0].parent, check=True)
        return toolchain.link([source.with_suffix(".o") for source in sources], target, sources[0].with_suffix(""))


@pytest.mark.parametrize(("target", "compiler"), [("x86-64", "gcc"), ("cortex-m7", "arm-none-eabi-gcc")])
def test_gcc_gives_the_same_bits(target, compiler, tmp_path):
    if not shutil.which(compiler):
        pytest.skip(f"needs {compiler}")
    builder = Builder([1, 3, 9, 10])
    x = builder.node("MaxPool", builder.conv("x", 3, 7, [3, 3], pads=[1] * 4), kernel_shape=[2, 2], strides=[2, 2])
    x = builder.node("Tanh", builder.dense(builder.node("Flatten", x), 140, 70))
    model = by_onnxruntime(builder.model(builder.dense(x, 70, 2)), tmp_path)
    lowered, rows = lower_model(model, "m", find_target(target)), inputs_of(model)
    assert BuiltByGcc(lowered, target).run_batch(rows).tobytes() == CompiledModel(lowered, target).run(rows).tobytes()


def test_the_reference_networks_fit_their_budgets(tmp_path):
    """Half the instructions of CMSIS-NN, within 1.1 times its flash and 1.25 times its RAM."""
    for model, budget in [(mlp([16, 64, 32, 5]), (5500, 7150, 625)), (cnn(24, 20, 128, 5), (877_000, 421_300, 18_750))]:
        artifact = canc.compile(by_onnxruntime(model, tmp_path), "cortex-m7", tmp_path / str(budget[0]))
        cost = artifact.manifest["cost"]
        assert (np.array([cost["instructions"], cost["flash_bytes"], cost["ram_bytes"]]) <= budget).all(), cost


def test_other_forms_round_in_floats():
    builder = Quantized([2, 3, 4])
    each = builder.constant([0.01, 0.02, 0.05]), builder.constant([3, -7, 100], np.int8)
    by_channel = builder.node("DequantizeLinear", builder.node("QuantizeLinear", "x", *each), *each)
    grid = builder.constant(0.03125), builder.constant(131, np.uint8)
    turned = builder.node("Transpose", builder.node("QuantizeLinear", by_channel, *grid), perm=[0, 2, 1])
    late_constant = builder.pair(builder.node("Transpose", builder.weights(3, 4)), 2)
    x = builder.node("Add", builder.node("DequantizeLinear", turned, *grid), late_constant)
    model = builder.model(builder.node("MatMul", builder.pair(x, 5.0713), builder.weights(3, 2)))
    check(model, inputs_of(model), 1e-5)


def test_nan_is_zero_and_infinities_saturate():
    builder = Quantized([1, 5])
    builds, _ = compiled_everywhere(builder.model(builder.pair("x", 127.5, np.uint8, zero=55)))
    for build in builds:
        assert build.run([np.nan, np.inf, -np.inf, 2.5, 3.5]).tolist() == [[0, 200, -55, 2, 4]]


def test_a_scale_of_zero_is_refused():
    builder = Quantized([1, 5])
    with pytest.raises(ModelError, match="scale of its QuantizeLinear is not a positive"):
        lower_model(builder.model(builder.pair("x", 0)), "m", find_target("cortex-m7"))
