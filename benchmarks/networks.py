"""canc's networks beside emx-onnx-cgen's: Cortex-M7 instructions and flash, and x86-64 time.

Run it from the repository's root as `python -m benchmarks.networks`. docs/lowering.md gives the method.
"""

from __future__ import annotations

import dataclasses
import math
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import onnx
from elftools.elf.constants import SH_FLAGS
from elftools.elf.elffile import ELFFile
from numpy.typing import NDArray

from canc.lower.lowered import LoweredModel
from canc.lower.model import lower_model
from canc_targets.target import Target, find_target
from tests.compiled import CompiledModel
from tests.onnx_models import cnn, mlp, reference

MODELS = {
    "MLP 16-64-32-5": mlp([16, 64, 32, 5]),
    "MLP 11-37-19-3": mlp([11, 37, 19, 3]),
    "MLP 78-127-61-15": mlp([78, 127, 61, 15]),
    "MLP 29-17-9-17-29, tanh": mlp([29, 17, 9, 17, 29], "Tanh"),
    "CNN 12x12, 7 filters, 23 hidden": cnn(side=12, filters=7, hidden=23, classes=4),
    "CNN 24x24, 20 filters, 128 hidden": cnn(side=24, filters=20, hidden=128, classes=5),
}
PEER_FLAGS = [
    [*level, *arithmetic]
    for level in (["-Os"], ["-O2"], ["-O3", "-funroll-loops"])
    for arithmetic in (["-ffp-contract=fast"], ["-ffp-contract=fast", "-ffast-math"])
]
CHECKED_INPUTS = 4
TIMED_SECONDS = 0.004  # short, so that some of the repeats run undisturbed
TIMED_REPEATS = 40

# There is no C library, so the peer gets canc's tanh, which inlines, and a memcpy that moves whole floats.
PEER_LIBRARY = """
#pragma clang fp reassociate(off)
#include "canc_math.h"
#ifdef __FAST_MATH__
#pragma clang fp reassociate(on)
#endif
#define tanhf canc_tanhf
static inline void memcpy(void *to, const void *from, unsigned long size) {
  for (unsigned long i = 0; i < size / sizeof(float); ++i) ((float *)to)[i] = ((const float *)from)[i];
}
"""
PEER_ENTRY = """
void net(const float *input, float *output, float *scratch) { peer((const void *)input, (void *)output); }
"""


class GccModel(CompiledModel):
    """gcc often vectorises plain C better than clang does, so the peer is timed with both."""

    def build(self, sources: list[Path], target: Target, flags: list[str]) -> Path:
        library = sources[0].with_suffix(".so")
        command = ["gcc", "-march=x86-64-v3", "-shared", "-fPIC", "-fno-semantic-interposition", *flags]
        subprocess.run([*command, *sources, "-o", library, "-lm"], check=True)
        return library


def peer_source(model: onnx.ModelProto) -> str:
    """Weights in the source and temporaries on the stack, as a microcontroller needs."""
    with tempfile.TemporaryDirectory() as folder:
        onnx.save(model, Path(folder, "model.onnx"))
        command = [sys.executable, "-m", "emx_onnx_cgen", "compile", "model.onnx", "model.c", "--model-name", "peer"]
        options = ["--large-temp-threshold=0", "--large-weight-threshold=0", "--fp32-accumulation-strategy=simple"]
        subprocess.run([*command, *options], cwd=folder, check=True, stdout=subprocess.DEVNULL)
        return Path(folder, "model.c").read_text(encoding="utf-8") + PEER_ENTRY


def flash_bytes(compiled: CompiledModel) -> int:
    with compiled.object.open("rb") as file:
        sections = ELFFile(file).iter_sections("SHT_PROGBITS")
        return sum(section["sh_size"] for section in sections if section["sh_flags"] & SH_FLAGS.SHF_ALLOC)


def nanoseconds(builds: list[CompiledModel], inputs: NDArray[np.float32]) -> list[float]:
    """The best time a call for each build. They take turns, so that all meet the same load on the machine."""

    def seconds_a_call(build: CompiledModel, rows: NDArray[np.float32]) -> float:
        start = time.perf_counter()
        build.run(rows)
        return (time.perf_counter() - start) / len(rows)

    estimate = min(seconds_a_call(builds[0], np.repeat(inputs, 100, axis=0)) for _ in range(3))
    rows = np.resize(inputs, (math.ceil(TIMED_SECONDS / estimate), *inputs.shape[1:]))
    times = [[seconds_a_call(build, rows) for build in builds] for _ in range(TIMED_REPEATS)]
    return list(1e9 * np.min(times, axis=0))


def measure(model: onnx.ModelProto) -> list[str]:
    ours = {target: lower_model(model, "net", find_target(target)) for target in ("cortex-m7", "x86-64")}
    inputs = np.random.default_rng(0).normal(size=(CHECKED_INPUTS, *ours["x86-64"].input_shape)).astype(np.float32)
    expected = reference(model, inputs).reshape(CHECKED_INPUTS, -1)

    def checked(build: CompiledModel) -> CompiledModel:
        np.testing.assert_allclose(build.run(inputs), expected, rtol=1e-4, atol=1e-4)
        return build

    def peer_builds(source: str, target: str, kind: type[CompiledModel] = CompiledModel) -> list[CompiledModel]:
        peer: LoweredModel = dataclasses.replace(ours[target], source=source, scratch_floats=0)
        return [checked(kind(peer, target, ["-std=c11", "-w", *flags])) for flags in PEER_FLAGS]

    hosted = peer_source(model)
    freestanding = hosted.replace("#include <math.h>", PEER_LIBRARY).replace("#include <string.h>", "")

    devices = [checked(CompiledModel(ours["cortex-m7"], "cortex-m7")), *peer_builds(freestanding, "cortex-m7")]
    counts = [np.mean(build.instructions(inputs)) for build in devices]
    quickest = 1 + int(np.argmin(counts[1:]))

    hosts = [checked(CompiledModel(ours["x86-64"], "x86-64")), *peer_builds(freestanding, "x86-64")]
    with_gcc = peer_builds(hosted, "x86-64", GccModel) if shutil.which("gcc") else []
    times = nanoseconds(hosts + with_gcc, inputs)
    return [
        f"{counts[0]:,.0f} / {counts[quickest]:,.0f}",
        f"{flash_bytes(devices[0]):,} / {flash_bytes(devices[quickest]):,}",
        f"{times[0]:,.0f} / {min(times[1 : len(hosts)]):,.0f}",
        f"{min(times[len(hosts) :]):,.0f}" if with_gcc else "no gcc",
    ]


def main() -> None:
    print("| canc / emx-onnx-cgen | Cortex-M7 instructions | Cortex-M7 flash bytes | x86-64 ns | Peer with gcc, ns |")
    print("|---|---|---|---|---|")
    for name, model in MODELS.items():
        print(f"| {' | '.join([name, *measure(model)])} |", flush=True)


if __name__ == "__main__":
    main()
