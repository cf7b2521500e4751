"""Each Cortex-M gives the host's bits and verdicts. The other files compare the host with independent references."""

import functools
from pathlib import Path

import numpy as np
import pytest
import unicorn
from sklearn.ensemble import RandomForestClassifier

import canc
import canc_runtime
from canc.export.sklearn_trees import sklearn_ensemble
from canc.lower.goals import Goals
from canc.lower.model import lower_model
from canc.quantize.model import quantize
from canc.traffic.capture import Capture
from canc.traffic.simulator import simulate
from canc_runtime.machine import open_machine
from canc_targets import toolchain
from canc_targets.target import find_target
from canc_targets.zig import ToolchainError
from tests.compiled import CompiledModel
from tests.onnx_models import Builder
from tests.test_lower_lookups import MODELS, inputs
from tests.test_lower_networks import joined
from tests.test_tree_decisions import on_edges, trained
from tests.test_trees import FEATURES, as_model

CORES = ("cortex-m0plus", "cortex-m4", "cortex-m33", "cortex-m7-sp")
SHAPE = (1, 2, 5, 6)
POOL = {"kernel_shape": [2, 2], "strides": [2, 2]}


def layers():
    b = Builder(SHAPE)
    flat, clip = b.node("Flatten", "x"), (b.constant(0), b.constant(0.7))

    def conv():
        return b.conv("x", 2, 3, [2, 3], pads=[1, 1, 0, 1])

    values = [b.node(name, b.dense(flat, 60, 3)) for name in ("Tanh", "Sigmoid", "LeakyRelu", "Softmax", "Sqrt")]
    values.append(b.node("Clip", b.dense(flat, 60, 14), b.constant(-0.5), b.constant(1)))
    values.append(b.node("AveragePool", b.node("Relu", conv()), **POOL))
    values.append(b.node("MaxPool", b.node("LeakyRelu", conv()), **POOL))
    values.append(b.dense(b.node("Flatten", b.node("MaxPool", b.node("Clip", conv(), *clip), **POOL)), 18, 2))
    values += [b.node(pool, "x", kernel_shape=[3, 2], pads=[1, 0, 1, 1]) for pool in ("MaxPool", "AveragePool")]
    values.append(b.node("LeakyRelu", b.conv("x", 1, 4, [2, 2], group=2, pads=[1] * 4)))
    values.append(b.node("Clip", b.conv("x", 1, 2, [1, 3], group=2), *clip))
    steps = b.node("Reshape", "x", b.integers(4, 1, 15))
    values += [b.recurrent(kind, steps, 15, 3)[1] for kind in ("LSTM", "GRU")]
    return joined(b, values)


def small_cnn():
    b = Builder(SHAPE)
    x = b.node("Relu", b.conv("x", 2, 3, [2, 2], pads=[1] * 4))
    x = b.conv(b.node("MaxPool", x, kernel_shape=[2, 2]), 1, 3, [2, 2], group=3)
    x = b.node("Tanh", b.dense(b.node("Flatten", b.node("AveragePool", x, **POOL)), 12, 7))
    return b.model(b.dense(x, 7, 3))


def quantized(model, precision):
    return quantize(model, inputs(model, 64)[3:], precision).model


NETWORKS = {
    "float": (layers, {"dense", "conv", "pool", "depthwise", "softmax"}),
    "tables": (lambda: MODELS["largest"], {"lookup"}),
    "int8": (lambda: quantized(small_cnn(), "int8"), {"integer_layer", "integer_pool"}),
    "int8 tables": (lambda: quantized(MODELS["dense"], "int8"), {"lookup"}),
    "int16": (lambda: quantized(small_cnn(), "int16"), {"integer_arrange", "integer_layer"}),
}


@functools.cache
def on_host(name):
    model = NETWORKS[name][0]()
    rows = inputs(model, 10)
    rows[4], rows[5], rows[6] = np.copysign(0, rows[4]), rows[5] * 1e-39, rows[6] * 30
    rows[7].flat[0], rows[8].flat[[7, 40]], rows[9].flat[::7] = np.nan, (np.inf, -np.inf), 3e38
    return model, rows, CompiledModel(lower_model(model, "m", find_target("x86-64")), "x86-64").run(rows)


def refuse_unaligned(machine):
    """An M0+ faults on it, and unicorn's model does not."""

    def check(_cpu, _access, address, size, *_):
        assert address % min(size, 4) == 0, f"an unaligned access at {address:#x}"

    machine._cpu.hook_add(unicorn.UC_HOOK_MEM_READ | unicorn.UC_HOOK_MEM_WRITE, check)


@pytest.mark.parametrize("core", CORES)
@pytest.mark.parametrize("name", NETWORKS)
def test_every_kind_of_layer(name, core):
    model, rows, expected = on_host(name)
    lowered = lower_model(model, "m", find_target(core))
    assert [kind for kind in NETWORKS[name][1] if f"_{kind}(" not in lowered.source] == []
    assert ("__asm__" in lowered.source) == (core != "cortex-m0plus")
    compiled = CompiledModel(lowered, core)
    np.testing.assert_array_equal(compiled.run(rows).view(np.uint32), expected.view(np.uint32))
    if core == "cortex-m0plus":
        refuse_unaligned(compiled._machine)
        compiled.run(rows[:1])


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("optimize", ["speed", "size"])
def test_trees(optimize):
    node, usual, predict = trained("xgboost", 2, 0)
    host = lower_model(as_model(node), "m", find_target("x86-64"))
    rows = on_edges(host.source, node, usual, 200)
    scores = CompiledModel(host, "x86-64").run(rows)
    for core in CORES:
        compiled = CompiledModel(lower_model(as_model(node), "m", find_target(core), Goals(optimize)), core)
        if core == "cortex-m0plus":
            refuse_unaligned(compiled._machine)
        np.testing.assert_array_equal(compiled.classify(rows), predict(rows))
        assert compiled.run(rows).tobytes() == scores.tobytes()


@pytest.mark.parametrize("core", ["cortex-m0plus", "cortex-m7-sp"])
def test_near_ties_are_settled_in_software_doubles_which_count_as_flash(core, tmp_path):
    random = np.random.default_rng(1)
    rows = random.integers(0, 3, (700, FEATURES)).astype(np.float32)
    forest = RandomForestClassifier(6, random_state=0).fit(rows, random.integers(3, size=len(rows)))
    model = as_model(sklearn_ensemble(forest, "x", "y").node)
    compiled = CompiledModel(lower_model(model, "m", find_target(core)), core)
    assert (compiled.run(rows).argmax(axis=1) != forest.predict(rows)).any(), "no row needed the doubles"
    np.testing.assert_array_equal(compiled.classify(rows), forest.predict(rows))
    assert canc.compile(model, core, tmp_path / "out").manifest["cost"]["stages"]["(shared code)"]["flash_bytes"] > 300


DETECTOR = """canspec 1
data { train = simulate(20 s, seed = 1, attacks = [fuzz]), validate = simulate(4 s, seed = 2) }
detector rules = profile()
detector trees = fields([id, length, payload]) |> xgboost(rounds = 3, depth = 3)
cascade { trees: alert if score > 0.6, rules: alert if broken }
"""


@pytest.mark.filterwarnings("ignore::canc_runtime.errors.Note")
def test_a_detector_gives_the_hosts_verdicts_and_no_other_cores_cycles(tmp_path):
    (spec := tmp_path / "small.canspec").write_text(DETECTOR)
    frames = Capture("", simulate(8, 3)).attacked(["fuzz"], 3).frames
    expected = canc.build(spec, "x86-64", tmp_path / "host").run(frames)
    assert 0 < expected.alerted.sum() < len(frames)
    for core in CORES:
        artifact = canc.build(spec, core, tmp_path / core)
        found = artifact.run(frames)
        assert (found.alerted.tolist(), found.alarms) == (expected.alerted.tolist(), expected.alarms)
        assert found.score.tobytes() == expected.score.tobytes()
        assert ("cycles" in str(artifact.manifest["cost"])) == (core == "cortex-m7-sp")


def built(source, core, folder):
    (path := folder / f"{core}.c").write_text(source)
    target, headers = find_target(core), Path(canc_runtime.__file__).parent / "c"
    objects = toolchain.compile_objects([path], target, folder, [f"-I{headers}"])
    return open_machine(toolchain.link(objects, target, folder / core), target.emulator)


ARITHMETIC = """#include "canc_float.h"
void work(const float *x, float *y, uint32_t count) {
  for (; count > 0u; --count, x += 3, y += 5) {
    y[0] = canc_fmaf(x[0], x[1], x[2]), y[1] = canc_sqrtf(x[0]);
    y[2] = x[0] + x[1], y[3] = x[0] * x[1], y[4] = x[0] / x[1];
  }
}
"""


def test_software_floats_round_as_hardware_does(tmp_path):
    random, shape = np.random.default_rng(0), (40_000, 3)
    any_bits = random.integers(1 << 32, size=shape, dtype=np.uint32)
    short = any_bits & (0xFFFFFFFF << random.integers(24, size=shape)).astype(np.uint32)  # which give ties
    near_one, tiny = short & 0x87FFFFFF | 0x38000000, short & 0x80FFFFFF
    edges = np.float32([0, -0.0, 1, -1, np.inf, -np.inf, np.nan, 1e-45, 3.4028235e38, 2**-126]).view(np.uint32)
    kinds = np.stack([any_bits, short, near_one, near_one, tiny, random.choice(edges, shape)])
    x = np.take_along_axis(kinds, random.integers(len(kinds), size=(1, *shape)), 0)[0].view(np.float32)
    with np.errstate(all="ignore"):
        x[::4, 2] = -x[::4, 0] * x[::4, 1]  # which leaves only the product's rounding error
    results = np.zeros((2, len(x), 5), np.float32)
    for core, y in zip(("cortex-m0plus", "cortex-m4"), results, strict=True):
        built(ARITHMETIC, core, tmp_path).call("work", x, y, len(x))
    np.testing.assert_array_equal(*np.where(np.isnan(results), np.float32("nan"), results).view(np.uint32))


@pytest.mark.parametrize(
    ("instruction", "lacking", "having"),
    [
        ("udiv r0,r0,r0", "cortex-m0plus", "cortex-m4"),
        ("vadd.f32 s0,s0,s0", "cortex-m0plus", "cortex-m4"),
        ("vmaxnm.f32 s0,s0,s0", "cortex-m4", "cortex-m33"),
        ("vadd.f64 d0,d0,d0", "cortex-m33", "cortex-m7"),
        ("vadd.f64 d0,d0,d0", "cortex-m7-sp", "cortex-m7"),
    ],
)
def test_an_instruction_that_the_core_lacks_is_refused(instruction, lacking, having, tmp_path):
    source = f'void work(void) {{ __asm__ volatile("{instruction}" ::: "r0"); }}'
    built(source, having, tmp_path).call("work")
    with pytest.raises(ToolchainError, match="instruction"):
        built(source, lacking, tmp_path)
