"""Folding into a dense layer the constant scales and shifts before it: a scaler, or a late batch norm."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from canc.importing.rewriter import Rewriter, Rule
from canc.lower.operators import attributes

# A large shift cancels against the products. Up to this size in a sum, that costs some 2e-6.
_LARGEST_SHIFT = 32
_DEEPEST = 8


def _matmul(b: Rewriter, x: str, matrix: str) -> str | None:
    return _dense(b, x, b.constants[matrix]) if matrix in b.constants and len(b.shapes[matrix]) == 2 else None


def _gemm(b: Rewriter, x: str, matrix: str, bias: str = "", **settings: Any) -> str | None:
    if (
        matrix not in b.constants
        or settings.get("transA")
        or {settings.get("alpha", 1), settings.get("beta", 1)} != {1}
    ):
        return None
    product = _dense(b, x, b.constants[matrix].T if settings.get("transB") else b.constants[matrix])
    return b("Add", product, bias) if product and bias else product


def _dense(b: Rewriter, x: str, matrix: NDArray[Any]) -> str | None:
    if matrix.dtype.kind != "f" or b.shapes[x][-1:] != matrix.shape[:1]:
        return None
    source, weights, bias, cancelled = x, matrix.astype(np.float64), np.zeros(matrix.shape[1]), 0.0
    with np.errstate(all="ignore"):
        for _ in range(_DEEPEST):
            if not (step := _affine_step(b, source)):
                break
            before, scale, shift = step
            scaled, cancelled = weights * scale[:, None], cancelled + np.abs(shift) @ np.abs(weights)
            if not (
                scale.any() and np.max(cancelled) <= _LARGEST_SHIFT and np.isfinite(scaled.astype(np.float32)).all()
            ):
                break
            source, weights, bias = before, scaled, bias + shift @ weights
    return None if source == x else b("Add", b.plain("MatMul", [source, weights], {})[0], bias)


def _affine_step(b: Rewriter, value: str) -> tuple[str, NDArray[Any], NDArray[Any]] | None:
    """x, and a scale and a shift for each column, that make this value from it."""
    node, shape = b.maker(value, "Add", "Sub", "Mul", "Div", "BatchNormalization"), b.shapes[value]
    if not node or not b.constants.keys() >= set(node.input[1:]) or b.shapes[node.input[0]] != shape:
        return None
    if any(b.size(name) not in (1, *b.shapes[name][-1:]) for name in node.input[1:]):
        return None
    if node.op_type == "BatchNormalization" and (len(shape) != 2 or len(node.output) > 1):
        return None
    given = [np.broadcast_to(b.constants[name].ravel(), shape[-1:]).astype(np.float64) for name in node.input[1:]]
    if node.op_type == "BatchNormalization":
        scale = given[0] / np.sqrt(given[3] + attributes(node).get("epsilon", 1e-5))
        return node.input[0], scale, given[1] - given[2] * scale
    (c,), one = given, np.ones(shape[-1])
    return node.input[0], *{"Add": (one, c), "Sub": (one, -c), "Mul": (c, 0 * one), "Div": (1 / c, 0 * one)}[
        node.op_type
    ]


RULES: dict[str, Rule] = {"MatMul": _matmul, "Gemm": _gemm}
