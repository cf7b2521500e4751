"""An artifact's src/ as a firmware builds it: with other compilers and settings than canc's own."""

import shutil
import subprocess

import numpy as np
import pytest

import canc
from tests.onnx_models import Builder

STRICT = ["-std=c99", "-ffp-contract=off", "-Wall", "-Wextra", "-Werror"]


def mixed_network():
    builder = Builder([1, 3, 40])
    x = builder.node("MaxPool", builder.node("Relu", builder.conv("x", 3, 7, [3])), kernel_shape=[2], strides=[2])
    x = builder.recurrent("GRU", builder.node("Transpose", x, perm=[2, 0, 1]), 7, 9)[0]
    x = builder.node("Tanh", builder.dense(builder.node("Reshape", x, builder.integers(1, -1)), 171, 33))
    return builder.model(builder.node("Softmax", builder.dense(x, 33, 3)))


@pytest.mark.skipif(not shutil.which("arm-none-eabi-gcc"), reason="needs arm-none-eabi-gcc")
@pytest.mark.parametrize("precision", ["float", "int8", "int16"])
def test_a_debug_build_keeps_its_frame_pointer(precision, tmp_path):
    samples = np.random.default_rng(0).normal(size=(400, 3, 40))
    canc.compile(mixed_network(), "cortex-m7", tmp_path / "model", precision=precision, samples=samples)
    arm = ["-mcpu=cortex-m7", "-mfloat-abi=hard", "-ffreestanding", "-c", *(tmp_path / "model/src").glob("*.c")]
    for level in ("-O0", "-Og"):
        subprocess.run(["arm-none-eabi-gcc", *STRICT, level, "-fno-omit-frame-pointer", *arm], cwd=tmp_path, check=True)


@pytest.mark.skipif(not shutil.which("gcc"), reason="needs gcc")
def test_gcc_warns_of_nothing_in_batch_code(tmp_path):
    canc.compile(mixed_network(), "x86-64", tmp_path / "model")
    sources = list((tmp_path / "model/src").glob("*.c"))
    for processor in ("x86-64", "x86-64-v3", "icelake-server"):
        subprocess.run(["gcc", *STRICT, f"-march={processor}", "-c", *sources], cwd=tmp_path, check=True)
