"""Writing a program as one C file: constants, kernels, a function for each layer, and the entry point."""

from __future__ import annotations

import dataclasses
import itertools
import math
from collections import defaultdict
from collections.abc import Sequence

from canc.lower.code.arena import claimed_floats, plan_arena
from canc.lower.code.function import block, loop
from canc.lower.code.program import Call, Program, Slot, Tensor
from canc.lower.code.values import array_table, c_pointer, c_type, table_bytes
from canc.lower.lowered import LINKED_TABLES, Layer, LoweredModel
from canc.lower.writing.batch import batch_body
from canc.lower.writing.decisions import decision_functions
from canc.lower.writing.stretches import offer_stretches
from canc_targets.toolchain import TABLE_ALIGNMENT

_PARAMETERS = "const float *input, float *output, float *scratch"
_LARGE_TABLE_BYTES = 4096  # the C compiler can make use of a smaller one's values


def write_c(program: Program, source: Tensor, result: Tensor, layers: Sequence[Layer]) -> LoweredModel:
    assert isinstance(source.storage, Slot)
    places = {source.storage: "input"}
    if isinstance(result.storage, Slot):
        places.setdefault(result.storage, "output")
    offsets, scratch_floats = plan_arena(program.calls, places)
    writer = _Writer(program.name, places | {slot: f"scratch + {offset}" for slot, offset in offsets.items()})
    for layer, calls in itertools.groupby(program.calls[: -1 if program.decision else None], lambda call: call.layer):
        writer.add_part(layer, list(calls))
    decisions = {}
    if decision := program.decision:
        features, inputs = writer.address(decision.features), math.prod(source.shape)
        decisions = decision_functions(decision, program.name, list(writer.parts), features, inputs)
        writer.add_part(program.calls[-1].layer, program.calls[-1:])

    body = [f"{name}(input, output, scratch);" for name in writer.parts] or ["(void)input, (void)scratch;"]
    body += _canonical_output(writer.address(result), math.prod(result.shape), program)
    signature = f"void {program.name}({_PARAMETERS})"
    batch_signature = f"void {program.name}_batch(uint32_t rows, {_PARAMETERS})"
    offer_stretches(program, source, result)
    batch, batch_floats = batch_body(program, source, result, writer.table)
    sections = [
        f"/* Written by canc. Input {list(source.shape)}, output {list(result.shape)}, "
        f"scratch of {scratch_floats} floats. */",
        "#include <stdint.h>",
        "\n".join(f'#include "{header}"' for header in sorted(program.headers)),
        f"{signature};\n{batch_signature};",
        *writer.tables,
        *(function.strip() for function in program.functions.values()),
        *writer.parts.values(),
        "\n".join(block(f"__attribute__((noinline))\n{signature}", body)),
        "\n".join(block(batch_signature, batch)),
        *decisions.values(),
    ]
    claimed = claimed_floats(program.calls, offsets)
    placed = tuple(writer.placed(layer, claimed.get(layer.name, 0)) for layer in layers)
    text = "\n\n".join(sections) + "\n"
    return LoweredModel(
        program.name,
        text,
        source.shape,
        result.shape,
        scratch_floats,
        placed,
        max(scratch_floats, batch_floats),
        writer.large_tables,
        tuple(decisions),
    )


def _canonical_output(result: str, size: int, program: Program) -> list[str]:
    """On a scalar FPU, one chain of products finds any NaN in a third of the instructions."""
    statement = f"output[i] = canc_canonical({result}[i]);"
    if result != "output" or size < 2 or program.target.kernels != "vldm":
        return loop("i", size, statement)
    pairs = loop("i", size // 2, "total = canc_fmaf(output[2 * i], output[2 * i + 1], total);")
    mend = block("if (total != total)", loop("i", size, statement, rolled=True))
    return [f"float total = output[{size - 1}];", "#pragma GCC unroll 16", *pairs, *mend]


class _Writer:
    def __init__(self, name: str, places: dict[Slot, str]) -> None:
        self.tables: list[str] = []
        self.large_tables: dict[str, bytes] = {}
        self.parts: dict[str, str] = {}
        self._name, self._places = name, places
        self._constants: dict[tuple[str, bytes], str] = {}
        self._users: dict[str, set[str]] = defaultdict(set)  # the layers that use each symbol

    def address(self, tensor: Tensor, layer: str = "") -> str:
        if isinstance(tensor.storage, Slot):
            return c_pointer(self._places[tensor.storage], tensor.dtype)
        name = self.table(tensor)
        self._users[name].add(layer)
        return name

    def table(self, tensor: Tensor) -> str:
        content = table_bytes(tensor.values)
        if (tensor.dtype, content) not in self._constants:
            name = self._constants[tensor.dtype, content] = f"{self._name}_constant{len(self._constants)}"
            text = array_table(name, tensor.values)
            if len(content) >= _LARGE_TABLE_BYTES:
                self.large_tables[name] = content
                attributes = f'__attribute__((aligned({TABLE_ALIGNMENT}), visibility("hidden")))'
                declaration = f"extern const {c_type(tensor.dtype)} {name}[{tensor.values.size}] {attributes};"
                text = f"#ifdef {LINKED_TABLES}\n{declaration}\n#else\n{text}\n#endif"
            self.tables.append(text)
        return self._constants[tensor.dtype, content]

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
