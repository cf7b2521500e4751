"""Running the self-test that an artifact's code holds."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from canc_runtime.errors import ArtifactError
from canc_runtime.machine import Machine
from canc_runtime.manifest import ModelEntry

GOLDEN_FILE = "golden.json"
_CAUSES = {  # canc_self_test.h
    -1: "the processor flushes subnormal floats to zero, or does not round to nearest",
    -2: "a constant table is not what canc wrote",
}


def self_test_memory(machine: Machine, model: ModelEntry | None) -> list[NDArray[Any]]:
    """A bare model's input, output and scratch or, for None, a detector's state."""
    if model is None:
        return [np.zeros(machine.call("canc_replay_state_size") // 8 + 1, np.uint64)]
    sizes = math.prod(model["input_shape"]), math.prod(model["output_shape"]), max(1, model["scratch_floats"])
    return [np.zeros(size, np.float32) for size in sizes]


def run_self_test(machine: Machine, prefix: str, model: ModelEntry | None) -> None:
    """Raise an ArtifactError that says what failed, if anything does."""
    result = machine.call(f"{prefix}_self_test", *self_test_memory(machine, model))
    if result := int(np.uint32(result).view(np.int32)):
        cause = _CAUSES.get(result, f"vector {result} of {GOLDEN_FILE} gives another result")
        raise ArtifactError(f"{prefix}_self_test failed: {cause}")
