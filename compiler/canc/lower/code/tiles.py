"""The plain tile of a dense layer, which recurrent layers and TVM's products call."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from canc.lower.code.program import Program
from canc_targets.microkernels import tile_columns, tile_source
from canc_targets.target import Target


def pack(matrix: NDArray[Any], bias: NDArray[Any], target: Target) -> NDArray[Any]:
    """[depth, outputs] as [tile, 1 + depth, column], biases first. Zeros fill the last tile."""
    depth, outputs = matrix.shape
    columns = tile_columns(target, depth, outputs)
    rows = np.pad(np.vstack([np.broadcast_to(bias, outputs), matrix]), [(0, 0), (0, -outputs % columns)])
    return np.ascontiguousarray(rows.reshape(1 + depth, -1, columns).transpose(1, 0, 2))


def add_microkernel(program: Program, depth: int, columns: int) -> str:
    name = f"{program.name}_tile_{depth}x{columns}"
    if program.target.kernels == "vector":
        program.headers.add("canc_simd.h")
    program.functions.setdefault(name, tile_source(program.target, name, depth, columns))
    return name
