"""How tensors' types and values are spelled in C."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from canc.lower.errors import refusal
from canc_targets.toolchain import TABLE_ALIGNMENT

_LINE_WIDTH = 116
# 64-bit integers only ever index, and would need library calls on a Cortex-M.
_TYPES = {
    "float32": "float",
    "bool": "uint8_t",
    "int8": "int8_t",
    "uint8": "uint8_t",
    "int16": "int16_t",
    "uint16": "uint16_t",
    "int32": "int32_t",
    "uint32": "uint32_t",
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
    return c_float(value)


def c_float(value: float) -> str:
    if math.isnan(value):
        return '__builtin_nanf("")'
    if math.isinf(value):
        return "__builtin_inff()" if value > 0 else "-__builtin_inff()"
    return f"{np.float32(value)!s}f"  # the shortest decimal that reads back as the same float


def _literals(array: NDArray[Any]) -> list[str]:
    if array.dtype == np.float32 and np.isfinite(array).all():
        return (pl.Series(array.ravel()).cast(pl.String) + "f").to_list()  # as short, and several times as quick
    if array.dtype == np.uint32:
        return [f"{value}u" for value in array.ravel().tolist()]
    return [c_literal(value) for value in array.ravel().tolist()]


def c_pointer(floats: str, dtype: str) -> str:
    """A pointer into an array of floats, as one to this type."""
    return floats if dtype == "float32" else f"({c_type(dtype)} *)({floats})"


def table_bytes(array: NDArray[Any]) -> bytes:
    """What a C compiler makes of the array's table."""
    if array.dtype == np.float32:
        return np.where(np.isnan(array), np.float32(np.nan), array).tobytes()
    return array.astype(c_type(array.dtype.name).removesuffix("_t")).tobytes()


def c_table(element: str, name: str, values: Sequence[object], attribute: str = "") -> str:
    """The values are integers, or spelled already."""
    texts = list(map(str, values)) or ["0"]  # C has no empty array
    step = _LINE_WIDTH // (max(map(len, texts)) + 2)
    rows = (f"  {', '.join(texts[at : at + step])}," for at in range(0, len(texts), step))
    return "\n".join([f"static const {element} {name}[{len(texts)}]{attribute} = {{", *rows, "};"])


def array_table(name: str, array: NDArray[Any]) -> str:
    alignment = f" __attribute__((aligned({TABLE_ALIGNMENT})))" if array.nbytes >= TABLE_ALIGNMENT else ""
    return c_table(c_type(array.dtype.name), name, _literals(array), alignment)
