"""Compiling a lowered model and running it over rows, on any target."""

from __future__ import annotations

import dataclasses
import math
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike, NDArray

import canc_runtime
from canc.lower.lowered import LoweredModel
from canc_runtime.emulator import Emulator
from canc_runtime.machine import open_machine
from canc_targets import toolchain
from canc_targets.dispatch import host_level
from canc_targets.target import Target, find_target

_HEADERS = Path(canc_runtime.__file__).parent / "c"
_STRICT = ("-Wall", "-Wextra", "-Werror")
_BATCH_ROWS = 50  # a whole block and part of one
_GUARD_FLOATS = 64
_GUARD = np.float32(-12345.0)

_BATCH_LOOP = """#include <stdint.h>
void {name}(const float *input, float *output, float *scratch);
void run_rows(uint32_t rows, const float *input, float *output, float *scratch) {{
  for (uint32_t row = 0; row < rows; ++row) {{
    {name}(input + row * {inputs}u, output + row * {outputs}u, scratch);
  }}
}}
"""


class CompiledModel:
    """`CompiledModel(lowered, "cortex-m7").run(rows)`. A row is one whole input of the model."""

    def __init__(self, model: LoweredModel, target_name: str, flags: Sequence[str] = _STRICT, cpu: str = "") -> None:
        self._model = model
        self._inputs, self._outputs = math.prod(model.input_shape), math.prod(model.output_shape)
        self._folder = tempfile.TemporaryDirectory()
        folder, target = Path(self._folder.name), find_target(target_name)
        target = dataclasses.replace(target, cpu=cpu or (host_level() if target.levels else target).cpu)
        level_flags = [flag for level in target.levels if level.cpu == target.cpu for flag in level.flags]
        sources = {
            folder / "model.c": model.source,
            folder / "rows.c": _BATCH_LOOP.format(name=model.name, inputs=self._inputs, outputs=self._outputs),
        }
        for path, text in sources.items():
            path.write_text(text, encoding="utf-8")
        binary = self.build(list(sources), target, [f"-I{_HEADERS}", *level_flags, *flags])
        self._machine = open_machine(binary, target.emulator)

    def build(self, sources: list[Path], target: Target, flags: list[str]) -> Path:
        objects = toolchain.compile_objects(sources, target, sources[0].parent, flags)
        self.object = objects[0]
        return toolchain.link(objects, target, sources[0].with_suffix(""))

    def run(self, rows: ArrayLike) -> NDArray[np.float32]:
        """One flat output a row. Fails if the model writes past its output or its scratch, or if a batch differs."""
        outputs = self._guarded("run_rows", rows, self._model.scratch_floats)
        if len(outputs) and self._model.batch_scratch_floats > self._model.scratch_floats:
            picked = np.arange(_BATCH_ROWS) % len(outputs)
            batch = self.run_batch(np.reshape(rows, (len(outputs), -1))[picked])
            assert batch.tobytes() == outputs[picked].tobytes(), "a batch differs from single calls"
        return outputs

    def run_batch(self, rows: ArrayLike) -> NDArray[np.float32]:
        """The same through the model's own batch function."""
        return self._guarded(f"{self._model.name}_batch", rows, self._model.batch_scratch_floats)

    def classify(self, rows: ArrayLike) -> NDArray[np.uint32]:
        inputs = np.ascontiguousarray(rows, np.float32).reshape(-1, self._inputs)
        classes, scratch = np.empty(len(inputs), np.uint32), np.empty(self._model.batch_scratch_floats, np.float32)
        self._machine.call(f"{self._model.decision('classify')}_batch", len(inputs), inputs, classes, scratch)
        return classes

    def classify_instructions(self, rows: ArrayLike, cycles: bool = False) -> list[int]:
        assert isinstance(self._machine, Emulator)
        with self._machine.counting(name := str(self._model.decision("classify")), cycles=cycles) as counts:
            self.classify(rows)
        return counts[name]

    def _guarded(self, function: str, rows: ArrayLike, scratch_floats: int) -> NDArray[np.float32]:
        inputs = np.ascontiguousarray(rows, np.float32).reshape(-1, self._inputs)
        outputs = np.full(len(inputs) * self._outputs + _GUARD_FLOATS, _GUARD)
        scratch = np.full(scratch_floats + _GUARD_FLOATS, _GUARD)
        self._machine.call(function, len(inputs), inputs, outputs, scratch)
        assert (outputs[-_GUARD_FLOATS:] == _GUARD).all(), "the model wrote past its output"
        assert (scratch[-_GUARD_FLOATS:] == _GUARD).all(), "the model wrote past its scratch"
        return outputs[:-_GUARD_FLOATS].reshape(len(inputs), self._outputs)

    def cycles(self, rows: ArrayLike) -> list[int]:
        return self.instructions(rows, cycles=True)

    def instructions(self, rows: ArrayLike, cycles: bool = False) -> list[int]:
        """The instructions that each row takes on an emulated target."""
        assert isinstance(self._machine, Emulator)
        with self._machine.counting(self._model.name, cycles=cycles) as counts:
            self.run(rows)
        return counts[self._model.name]
