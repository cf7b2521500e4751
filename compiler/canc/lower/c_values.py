"""How tensors' types and values are spelled in C."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from canc.lower.graph import refusal

# Integers only ever index. 64-bit ones would need library calls on a Cortex-M.
_TYPES = {
    "float32": "float",
    "bool": "uint8_t",
    "uint8": "uint8_t",
    "uint16": "uint16_t",
    "int32": "int32_t",
    "int64": "int32_t",
}


def c_type(dtype: str) -> str:
    if dtype not in _TYPES:
        raise refusal([f"it computes with {dtype} (only float32 and bool are supported)"])
    return _TYPES[dtype]


def c_literal(value: float) -> str:
    if isinstance(value, int):
        if not -(2**31) <= value < 2**31:
            raise refusal([f"the integer {value} does not fit in 32 bits"])
        return str(int(value))
    if math.isnan(value):
        return '__builtin_nanf("")'
    if math.isinf(value):
        return "__builtin_inff()" if value > 0 else "-__builtin_inff()"
    return f"{np.float32(value)!s}f"  # the shortest decimal that reads back as the same float


def c_literals(array: NDArray[Any]) -> list[str]:
    if array.dtype == np.float32 and np.isfinite(array).all():
        return [f"{text}f" for text in map(str, array.ravel())]
    return [c_literal(value) for value in array.ravel().tolist()]
