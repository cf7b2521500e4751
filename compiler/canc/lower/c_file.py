"""Writing a program as one C file: constants, functions, and the entry point that calls them."""

from __future__ import annotations

import math
from typing import Any

from numpy.typing import NDArray

from canc.lower.arena import plan_arena
from canc.lower.c_values import c_literal, c_type
from canc.lower.lowered import LoweredModel
from canc.lower.program import Program, Slot, Tensor

_MATH_HEADER = "canc_math.h"
_VALUES_A_LINE = 8
_VECTOR_BYTES = 32


def write_c(program: Program, source: Tensor, result: Tensor) -> LoweredModel:
    assert isinstance(source.storage, Slot)
    places = {source.storage: "input"}
    if isinstance(result.storage, Slot):
        places.setdefault(result.storage, "output")
    offsets, scratch_floats = plan_arena(program.calls, places)
    places |= {slot: f"scratch + {offset}" for slot, offset in offsets.items()}
    constants: dict[tuple[str, bytes], str] = {}
    tables = []

    def address(tensor: Tensor) -> str:
        if isinstance(tensor.storage, Slot):
            place = places[tensor.storage]
            return place if tensor.dtype == "float32" else f"({c_type(tensor.dtype)} *)({place})"
        key = (tensor.dtype, tensor.storage.tobytes())
        if key not in constants:
            constants[key] = f"{program.name}_constant{len(constants)}"
            tables.append(_table(constants[key], tensor.storage))
        return constants[key]

    body = [] if scratch_floats else ["(void)scratch;"]
    if not any(tensor.storage is source.storage for call in program.calls for tensor in call.arguments):
        body.append("(void)input;")
    body += [f"{call.function}({', '.join(map(address, call.arguments))});" for call in program.calls]
    body += [
        f"for (int32_t i = 0; i < {math.prod(result.shape)}; ++i) {{",
        f"  output[i] = canc_canonical({address(result)}[i]);",
        "}",
    ]
    signature = f"void {program.name}(const float *input, float *output, float *scratch)"
    sections = [
        f"/* Written by canc. Input {list(source.shape)}, output {list(result.shape)}, "
        f"scratch of {scratch_floats} floats. */",
        f'#include <stdint.h>\n\n#include "{_MATH_HEADER}"',
        f"{signature};",
        *tables,
        *(function.strip() for function in program.functions.values()),
        "\n".join([f"{signature} {{", *(f"  {line}" for line in body), "}"]),
    ]
    text = "\n\n".join(sections) + "\n"
    return LoweredModel(program.name, text, source.shape, result.shape, scratch_floats, (_MATH_HEADER,))


def _table(name: str, array: NDArray[Any]) -> str:
    values = [c_literal(value) for value in array.ravel().tolist()] or ["0"]  # C has no empty array
    rows = (", ".join(values[at : at + _VALUES_A_LINE]) for at in range(0, len(values), _VALUES_A_LINE))
    alignment = f" __attribute__((aligned({_VECTOR_BYTES})))" if array.nbytes >= _VECTOR_BYTES else ""
    head = f"static const {c_type(array.dtype.name)} {name}[{len(values)}]{alignment} = {{ /* {list(array.shape)} */"
    return "\n".join([head, *(f"  {row}," for row in rows), "};"])
