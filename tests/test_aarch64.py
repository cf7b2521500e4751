"""The aarch64 library gives the host's bits: in canc's emulator, and loaded by a C program under qemu."""

import os
import platform
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import canc
from canc.lower.model import lower_model
from canc.quantize.model import quantize
from canc_runtime.errors import ArtifactError, CancError
from canc_runtime.machine import NativeMachine, open_machine
from canc_targets import toolchain
from canc_targets.target import find_target
from tests import every_stage
from tests import test_lower_lookups as lookups
from tests import test_vector_trees as trees
from tests.compiled import CompiledModel
from tests.onnx_models import Builder
from tests.test_firmware_builds import mixed_network

TARGETS = ("x86-64", "aarch64")

ARM_ROOT = Path(os.environ.get("QEMU_LD_PREFIX", "/usr/aarch64-linux-gnu"))
ROWS = 9

# The Arm C library comes without headers and start files.
CALLER = """#include "model.h"
long read(int, void *, unsigned long), write(int, const void *, unsigned long);
void _exit(int);
static float input[ROWS * MODEL_INPUT_FLOATS], output[ROWS * MODEL_OUTPUT_FLOATS], scratch[MODEL_BATCH_SCRATCH_FLOATS];
void _start(void) {
  if (read(0, input, sizeof input) != sizeof input) _exit(1);
  model_predict_batch(ROWS, input, output, scratch);
  _exit(write(1, output, sizeof output) != sizeof output);
}
"""


def depthwise_and_lstm():
    b = Builder([1, 6, 21])
    x = b.node("Conv", "x", b.weights(6, 1, 3), b.weights(6), kernel_shape=[3], group=6)
    x = b.node("AveragePool", b.node("Sigmoid", x), kernel_shape=[3], strides=[2])
    return b.model(b.recurrent("LSTM", b.node("Transpose", x, perm=[2, 0, 1]), 6, 11)[1])


def forest():
    shape = trees.SHAPES["boosted, three inputs"]
    return trees.as_model(trees.ensemble(shape, np.random.default_rng(0)), shape.features)


MODELS = {"mixed": mixed_network, "lstm": depthwise_and_lstm, "lookup": lookups.standardized_mosaic, "trees": forest}


@pytest.mark.parametrize(
    ("name", "precision"), [*((name, "float") for name in MODELS), ("mixed", "int8"), ("mixed", "int16")]
)
def test_every_kind_of_model_gives_the_hosts_bits(name, precision):
    model = MODELS[name]()
    rows = lookups.inputs(model, 40) if name != "trees" else np.random.default_rng(0).normal(size=(40, 3))
    if precision != "float":
        model = quantize(model, rows[3:], precision).model
    host, device = (CompiledModel(lower_model(model, "net", find_target(target)), target) for target in TARGETS)
    expected = host.run(rows)
    assert len(np.unique(expected, axis=0)) > 10
    for found in (device.run(rows), device.run_batch(rows)):
        np.testing.assert_array_equal(found.view(np.uint32), expected.view(np.uint32))


def test_a_detector_with_every_stage_gives_the_hosts_verdicts():
    frames = every_stage.eventful_traffic()
    host, device = (every_stage.built(target).run(frames) for target in TARGETS)
    assert len(set(host.stage.tolist())) > 6
    assert device.events == host.events
    for column in ("label", "stage", "score", "windows"):
        assert getattr(device, column).tobytes() == getattr(host, column).tobytes()


@pytest.mark.skipif(
    not shutil.which("qemu-aarch64") or not ARM_ROOT.is_dir(), reason="needs qemu and libc6-arm64-cross"
)
def test_a_c_program_under_qemu_loads_the_library_and_gets_the_emulators_bits(tmp_path):
    artifact = canc.compile(mixed_network(), "aarch64", tmp_path / "model")
    rows, folder = np.random.default_rng(0).standard_normal((ROWS, 3, 40), np.float32), artifact.folder
    rows.tofile(tmp_path / "rows")
    (tmp_path / "caller.c").write_text(CALLER)
    flags = [f"-DROWS={ROWS}", f"-I{folder}/src"]
    objects = toolchain.compile_objects([tmp_path / "caller.c"], find_target("aarch64"), tmp_path, flags)
    libraries = [folder / "libmodel.so", ARM_ROOT / "lib/libc.so.6", "--allow-shlib-undefined"]
    link = [sys.executable, "-m", "ziglang", "ld.lld", "--dynamic-linker=/lib/ld-linux-aarch64.so.1", "-o", "caller"]
    subprocess.run([*link, *objects, *libraries], cwd=tmp_path, check=True)
    with (tmp_path / "rows").open("rb") as given:
        command = ["qemu-aarch64", "-cpu", "cortex-a53", "-L", ARM_ROOT, tmp_path / "caller"]
        printed = subprocess.run(command, stdin=given, capture_output=True, check=True).stdout
    assert printed == artifact.predict(rows).tobytes()


def library(source, folder):
    (folder / "a.c").write_text(source)
    target = find_target("aarch64")
    return toolchain.link(toolchain.compile_objects([folder / "a.c"], target, folder), target, folder / "a")


@pytest.mark.skipif(platform.machine() == "aarch64", reason="the library runs natively")
class TestTheLoader:
    def test_it_has_memcpy_and_memset_and_relocates_pointers(self, tmp_path):
        source = """static const char *const words[] = {"left", "right"};
        unsigned fill(char *to, unsigned word, unsigned size) {
          __builtin_memset(to, '-', 2 * size);
          __builtin_memcpy(to, words[word], size);
          return size;
        }"""
        text = np.zeros(11, np.uint8)
        assert open_machine(library(source, tmp_path), None).call("fill", text, 1, 5) == 5
        assert text.tobytes() == b"right-----\0"

    def test_it_refuses_any_other_import(self, tmp_path):
        with pytest.raises(ArtifactError, match="calls puts"):
            open_machine(library("int puts(const char *); int f(void) { return puts(0); }", tmp_path), None)

    def test_native_loading_names_the_processor(self, tmp_path):
        with pytest.raises(CancError, match="needs Linux on aarch64"):
            NativeMachine(library("int f(void) { return 0; }", tmp_path))
