"""One x86-64 library runs on any processor, and gives the same bits on all."""

import dataclasses
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from onnx_models import Builder, reference

import canc
import canc_runtime
from canc_runtime.machine import open_machine
from canc_targets import toolchain
from canc_targets.dispatch import host_level
from canc_targets.target import find_target

ROWS = 70
WIDTH = 40

CALLER = """#include <stdio.h>
#include "model.h"
uint32_t canc_level(void);
static float input[ROWS * MODEL_INPUT_FLOATS], output[2 * ROWS * MODEL_OUTPUT_FLOATS];
static float scratch[MODEL_SCRATCH_FLOATS], batch_scratch[MODEL_BATCH_SCRATCH_FLOATS];
int main(void) {
  if (fread(input, sizeof input, 1, stdin) != 1) return 1;
  for (int row = 0; row < ROWS; ++row)
    model_predict(input + row * MODEL_INPUT_FLOATS, output + row * MODEL_OUTPUT_FLOATS, scratch);
  model_predict_batch(ROWS, input, output + ROWS * MODEL_OUTPUT_FLOATS, batch_scratch);
  putchar((int)canc_level());
  return fwrite(output, sizeof output, 1, stdout) != 1;
}
"""

DETECTOR = """data { train = simulate(20 s) }
generator noise = inject(fuzz)
detector net = fields(payload) |> classify([dense(9), tanh], epochs = 1, augment = noise)
"""

DETECTOR_CALLER = """#include <stdio.h>
#include "detector.h"
static detector_state state;
int main(void) {
  uint8_t data[8];
  detector_init(&state, 0);
  for (uint64_t time_us = 0; fread(data, sizeof data, 1, stdin); time_us += 1000) {
    const canc_frame frame = {time_us, 0x123, 0, 0, sizeof data, data};
    printf("%a\\n", detector_step(&state, &frame).score);
  }
  return 0;
}
"""

OPERATIONS = """#include "canc_float.h"
#ifdef __x86_64__
#include "canc_simd.h"
#define FMA_IN_VECTORS(a, b, c) canc_vector_fma(canc_broadcast(a), canc_broadcast(b), canc_broadcast(c))[1]
#else
#define FMA_IN_VECTORS canc_fmaf
#endif
void operate(uint32_t count, const float *in, float *out) {
  for (; count > 0u; --count, in += 3, out += 5) {
    out[0] = canc_fmaf(in[0], in[1], in[2]);
    out[1] = canc_floorf(in[0]), out[2] = canc_ceilf(in[0]), out[3] = canc_truncf(in[0]);
    out[4] = FMA_IN_VECTORS(in[0], in[1], in[2]);
  }
}
"""


@pytest.fixture(scope="module")
def network():
    builder = Builder([1, WIDTH])
    value = builder.node("Tanh", builder.dense(builder.node("Floor", "x"), WIDTH, 300))
    return builder.model(builder.node("Softmax", builder.dense(value, 300, 3)))


@pytest.fixture(scope="module")
def artifact(network, tmp_path_factory):
    return canc.compile(network, output=tmp_path_factory.mktemp("levels") / "model")


def linked(artifact, source):
    if not shutil.which("qemu-x86_64") or not shutil.which("gcc"):
        pytest.skip("needs qemu-user and gcc")
    folder, program = artifact.folder, artifact.folder.with_name("caller")
    flags = [
        f"-DROWS={ROWS}",
        f"-I{folder}/src",
        f"-L{folder}",
        f"-Wl,-rpath,{folder}",
        f"-l{artifact.manifest['prefix']}",
    ]
    subprocess.run(["gcc", "-xc", "-", *flags, "-o", program], input=source.encode(), check=True)
    return program


def printed_by(command, given):
    return subprocess.run(command, input=given, capture_output=True, check=True).stdout


@pytest.fixture(scope="module")
def caller(artifact):
    return linked(artifact, CALLER)


@pytest.mark.parametrize(
    ("processor", "level"),
    [
        ("Opteron_G1", "baseline"),
        ("Nehalem", "baseline"),
        ("SandyBridge", "baseline"),
        ("Haswell,-xsave", "baseline"),  # it has AVX2, but the system does not save its registers
        ("Haswell,-fma", "baseline"),
        ("Haswell", "avx2"),
    ],
)
def test_a_c_program_gets_the_same_bits_on_an_older_processor(network, artifact, caller, processor, level):
    rows = 3 * np.random.default_rng(0).standard_normal((ROWS, WIDTH), np.float32)
    printed = printed_by(["qemu-x86_64", "-cpu", processor, caller], rows.tobytes())
    assert artifact.manifest["levels"][printed[0]] == level
    assert printed[1:] == 2 * artifact.predict(rows).tobytes()
    np.testing.assert_allclose(artifact.predict(rows), reference(network, rows[:, None])[:, 0], atol=1e-5)


def test_a_detector_gives_the_same_scores_on_older_processors(write_spec, tmp_path):
    program = linked(canc.build(write_spec(DETECTOR), output=tmp_path / "out"), DETECTOR_CALLER)
    payloads = np.random.default_rng(0).bytes(8 * ROWS)
    scores = printed_by([program], payloads)
    assert len(set(scores.split())) > ROWS // 2
    for processor in ("Opteron_G1", "Haswell"):
        assert printed_by(["qemu-x86_64", "-cpu", processor, program], payloads) == scores


def test_this_processor_gets_the_best_level_that_linux_reports(artifact):
    flags = set(Path("/proc/cpuinfo").read_text().split())
    best = "avx512" if {"avx512_vnni", "avx512vbmi"} <= flags else "avx2" if {"avx2", "fma"} <= flags else "baseline"
    assert artifact.manifest["levels"][artifact.machine.call("canc_level")] == host_level().name == best


def test_the_levels_share_their_weights(artifact):
    weights = 4 * 300 * (WIDTH + 3)
    flash = artifact.manifest["cost"]["flash_bytes"]
    assert weights < flash < (artifact.folder / "libmodel.so").stat().st_size < flash + weights


def hard_operands(count=40_000):
    random = np.random.default_rng(0)
    edges = np.float32([0, 1e-45, 1e-38, 0.5, 1, 1.5, 2**23 - 0.5, 2**23, 2**24, 3.4028235e38, np.inf, np.nan])
    any_bits = random.integers(0, 2**32, (count, 3), np.uint32).view(np.float32)
    cancelling = random.standard_normal((count, 3), np.float32) * 100
    cancelling[:, 2] = -cancelling[:, 0] * cancelling[:, 1]
    # (1 + e)(1 - e) is a hair under half of c's last place, which a sum of doubles rounds to a tie.
    step, signs = random.integers(1, 200, count) * 2.0**-23, random.choice([-1, 1], (count, 3))
    ties = np.stack([1 + step, (1 - step) * 2.0**-24, random.uniform(1, 2, count)], 1) * signs
    tiny = np.stack([(1 + step) * 2.0**-75, (1 - step) * 2.0**-75, random.integers(0, 2**23, count) * 2.0**-149], 1)
    mixed = random.choice(np.concatenate([edges, -edges]), (count, 3))
    return np.concatenate([any_bits, cancelling, ties, tiny * signs, mixed], dtype=np.float32)


def test_operations_in_software_equal_the_hardware(tmp_path):
    operands, results = hard_operands(), []
    (tmp_path / "operations.c").write_text(OPERATIONS)
    for name, cpu in [("cortex-m7", ""), ("x86-64", host_level().cpu), ("x86-64", "x86_64")]:
        target = dataclasses.replace(find_target(name), cpu=cpu or find_target(name).cpu)
        flags = [f"-I{Path(canc_runtime.__file__).parent}/c"]
        objects = toolchain.compile_objects([tmp_path / "operations.c"], target, tmp_path, flags)
        result = np.empty((len(operands), 5), np.float32)
        machine = open_machine(toolchain.link(objects, target, tmp_path / "operations"), target.emulator)
        machine.call("operate", len(operands), operands, result)
        results.append(np.where(np.isnan(result), np.float32(np.nan), result).view(np.uint32))
    for result in results[1:]:
        np.testing.assert_array_equal(result, results[0])
    with np.errstate(all="ignore"):
        twice_rounded = (operands[:, 0].astype(float) * operands[:, 1] + operands[:, 2]).astype(np.float32)
    assert (np.isfinite(twice_rounded) & (twice_rounded.view(np.uint32) != results[0][:, 0])).sum() > 10_000


@pytest.mark.parametrize("level", find_target("x86-64").levels, ids=lambda level: level.name)
def test_one_model_can_use_every_header_for_models(level, tmp_path):
    folder = Path(canc_runtime.__file__).parent / "c"
    texts = {path.name: path.read_text() for path in sorted(folder.glob("*.h"))}
    wanted = {"canc_simd.h", "canc_trees.h"}
    for _ in texts:
        wanted |= {name for name, text in texts.items() if any(f'#include "{other}"' in text for other in wanted)}
    assert {"canc_lanes.h", "canc_vector_trees.h"} <= wanted
    (tmp_path / "all.c").write_text("".join(f'#include "{name}"\n' for name in sorted(wanted)))
    target = dataclasses.replace(find_target("x86-64"), cpu=level.cpu)
    toolchain.compile_objects([tmp_path / "all.c"], target, tmp_path, [f"-I{folder}", "-Werror"])
