"""Writing each integer step as a C function."""

from __future__ import annotations

import math

from canc.lower.code.program import Program, Tensor
from canc.lower.integer.arranging import arrange
from canc.lower.integer.batches import offer_batch
from canc.lower.integer.finishing import dequantized
from canc.lower.integer.function import Kernel, element_type, level_tensor, over_lanes, over_rows
from canc.lower.integer.layers import layer_statements
from canc.lower.integer.pooling import pool_row
from canc.lower.integer.steps import Arrange, Dequantize, Layer, Pool, Step, Table


def lower_step(step: Step, source: Tensor, shape: tuple[int, ...], program: Program) -> Tensor:
    kernel, size = Kernel(program), math.prod(shape)
    program.headers.add("canc_integer_dsp.h" if kernel.is_scalar else "canc_integer_simd.h")
    gives_floats = isinstance(step, Dequantize) or (isinstance(step, Layer) and step.finish.gives_floats)
    result = Tensor.variable(shape) if gives_floats else level_tensor(size, program)
    kernel.reads("source", source)
    kernel.writes("result", result)
    given, made = element_type(source), element_type(result)
    pointers = [f"const {given} *from = (const {given} *)source;", f"{made} *to = ({made} *)result;"]
    kernel.call(program, f"integer_{type(step).__name__.lower()}", [*pointers, *_statements(step, size, kernel)])
    if isinstance(step, Layer):
        offer_batch(step, kernel)
    return result


def _statements(step: Step, size: int, kernel: Kernel) -> list[str]:
    if isinstance(step, Arrange):
        return arrange(step, kernel)
    if isinstance(step, Dequantize):
        store = f"canc_store_reals(to + i, {dequantized('canc_widen(from + i)', step.grid)}, {{}});"
        return over_lanes(size, "CANC_SUM_LANES", lambda count: [store.format(count)], kernel.copies)
    if isinstance(step, Table):
        return kernel.look_up(step, "to", "from", size)
    if isinstance(step, Pool):
        return over_rows(step.windows, step.windows.channels, pool_row(step, kernel))
    return layer_statements(step, kernel)
