"""Softmax, one row at a time. TVM's keeps every exponential in a second tensor."""

from __future__ import annotations

import math
from collections.abc import Mapping

import onnx

from canc.lower.c_function import Function, loop
from canc.lower.operators import attributes
from canc.lower.program import Program, Tensor


def lower_softmax(node: onnx.NodeProto, known: Mapping[str, Tensor], result: Tensor, program: Program) -> None:
    function, axis = Function(), attributes(node).get("axis", -1) % len(result.shape)
    outer, size, inner = math.prod(result.shape[:axis]), result.shape[axis], math.prod(result.shape[axis + 1 :])
    function.reads("x", known[node.input[0]])
    function.writes("y", result)
    at = f"[(outer * {size} + i) * {inner} + inner]"
    row = [
        "float top = -__builtin_inff(), total = 0.0f;",
        *loop("i", size, f"top = canc_at_least(top, x{at});"),  # skips a NaN, which the total then spreads
        *loop("i", size, f"y{at} = canc_expf(x{at} - top);"),
        *loop("i", size, f"total += y{at};"),
        *loop("i", size, f"y{at} /= total;"),
    ]
    function.call(program, "softmax", loop("outer", outer, *loop("inner", inner, *row)))
