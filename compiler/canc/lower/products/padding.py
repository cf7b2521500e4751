"""A copy of a tensor with zeros round it, so that a convolution's tiles never meet a border."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from canc.lower.code.function import Function, loop
from canc.lower.code.program import Program, Tensor
from canc_targets.products import vldm


def padded(x: Tensor, before: Sequence[int], after: Sequence[int], program: Program) -> Tensor:
    result = Tensor.variable(tuple(map(sum, zip(x.shape, before, after, strict=True))))
    last = max(axis for axis in range(len(x.shape)) if before[axis] or after[axis])
    inner = math.prod(x.shape[last + 1 :])
    shape, before, after = ([*sizes[:last], sizes[last] * inner] for sizes in (x.shape, before, after))
    function = Function()
    function.reads("x", x)
    function.writes("y", result)
    if program.target.kernels == "vldm":
        assembly, zeros = vldm.assemble_padding(shape, before, after)
        function.reads("w", Tensor.constant(np.zeros(zeros, np.float32)))
        body = assembly.statement()
    else:
        body = _filled(shape, before, after)
    function.call(program, "pad", body)
    return result


def _filled(shape: Sequence[int], before: Sequence[int], after: Sequence[int]) -> list[str]:
    """Loops that move `x` and `y` on as they go."""
    pitch = math.prod(map(sum, zip(shape[1:], before[1:], after[1:], strict=True)))
    first, last = (
        [*loop("i", n * pitch, "y[i] = 0.0f;"), f"y += {n * pitch};"] * (n > 0) for n in (before[0], after[0])
    )
    if len(shape) > 1:
        inside = loop(f"i{len(shape)}", shape[0], *_filled(shape[1:], before[1:], after[1:]), rolled=True)
    else:
        inside = [*loop("i", shape[0], "y[i] = x[i];"), f"x += {shape[0]}, y += {shape[0]};"]
    return [*first, *inside, *last]
