"""Writing a program as one C file: constants, kernels, a function for each layer, and the entry point."""

from __future__ import annotations

import dataclasses
import itertools
import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from numpy.typing import NDArray

from canc.lower.arena import claimed_floats, plan_arena
from canc.lower.c_function import block, loop
from canc.lower.c_values import c_literals, c_type
from canc.lower.lowered import Layer, LoweredModel
from canc.lower.program import Call, Program, Slot, Tensor

_PARAMETERS = "const float *input, float *output, float *scratch"
_VALUES_A_LINE = 8
_VECTOR_BYTES = 32


def write_c(program: Program, source: Tensor, result: Tensor, layers: Sequence[Layer]) -> LoweredModel:
    assert isinstance(source.storage, Slot)
    places = {source.storage: "input"}
    if isinstance(result.storage, Slot):
        places.setdefault(result.storage, "output")
    offsets, scratch_floats = plan_arena(program.calls, places)
    writer = _Writer(program.name, places | {slot: f"scratch + {offset}" for slot, offset in offsets.items()})
    for layer, calls in itertools.groupby(program.calls, lambda call: call.layer):
        writer.add_part(layer, list(calls))

    body = [f"{name}(input, output, scratch);" for name in writer.parts] or ["(void)input, (void)scratch;"]
    body += loop("i", math.prod(result.shape), f"output[i] = canc_canonical({writer.address(result)}[i]);")
    signature = f"void {program.name}({_PARAMETERS})"
    sections = [
        f"/* Written by canc. Input {list(source.shape)}, output {list(result.shape)}, "
        f"scratch of {scratch_floats} floats. */",
        "#include <stdint.h>",
        "\n".join(f'#include "{header}"' for header in sorted(program.headers)),
        f"{signature};",
        *writer.tables,
        *(function.strip() for function in program.functions.values()),
        *writer.parts.values(),
        "\n".join(block(signature, body)),
    ]
    claimed = claimed_floats(program.calls, offsets)
    placed = tuple(writer.placed(layer, claimed.get(layer.name, 0)) for layer in layers)
    text = "\n\n".join(sections) + "\n"
    return LoweredModel(program.name, text, source.shape, result.shape, scratch_floats, placed)


class _Writer:
    def __init__(self, name: str, places: dict[Slot, str]) -> None:
        self.tables: list[str] = []
        self.parts: dict[str, str] = {}
        self._name, self._places = name, places
        self._constants: dict[tuple[str, bytes], str] = {}
        self._users: dict[str, set[str]] = defaultdict(set)  # the layers that use each symbol

    def address(self, tensor: Tensor, layer: str = "") -> str:
        if isinstance(tensor.storage, Slot):
            place = self._places[tensor.storage]
            return place if tensor.dtype == "float32" else f"({c_type(tensor.dtype)} *)({place})"
        key = (tensor.dtype, tensor.storage.tobytes())
        if key not in self._constants:
            self._constants[key] = f"{self._name}_constant{len(self._constants)}"
            self.tables.append(_table(self._constants[key], tensor.storage))
        self._users[self._constants[key]].add(layer)
        return self._constants[key]

    def add_part(self, layer: str, calls: list[Call]) -> None:
        """A part stays a function in the binary, so that its size and its instructions can be measured."""
        name = f"{self._name}_part{len(self.parts)}"
        body = ["(void)input, (void)output, (void)scratch;"]
        body += [f"{call.function}({', '.join(self.address(t, layer) for t in call.arguments)});" for call in calls]
        self.parts[name] = "\n".join(block(f"__attribute__((noinline, used))\nstatic void {name}({_PARAMETERS})", body))
        for symbol in (name, *(call.symbol for call in calls)):
            self._users[symbol].add(layer)

    def placed(self, layer: Layer, scratch_floats: int) -> Layer:
        symbols = tuple(symbol for symbol, users in self._users.items() if users == {layer.name})
        functions = tuple(filter(self.parts.__contains__, symbols))
        fused_into = None if functions else layer.fused_into
        return dataclasses.replace(
            layer, fused_into=fused_into, functions=functions, symbols=symbols, scratch_floats=scratch_floats
        )


def _table(name: str, array: NDArray[Any]) -> str:
    values = c_literals(array) or ["0"]  # C has no empty array
    rows = (", ".join(values[at : at + _VALUES_A_LINE]) for at in range(0, len(values), _VALUES_A_LINE))
    alignment = f" __attribute__((aligned({_VECTOR_BYTES})))" if array.nbytes >= _VECTOR_BYTES else ""
    head = f"static const {c_type(array.dtype.name)} {name}[{len(values)}]{alignment} = {{ /* {list(array.shape)} */"
    return "\n".join([head, *(f"  {row}," for row in rows), "};"])
