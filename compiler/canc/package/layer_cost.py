"""The lines of a model's cost table. With the last two, which belong to no layer, they add up to its stage."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from canc.lower.lowered import Layer, LoweredModel

Line = dict[str, Any]

FLOAT_BYTES = 4


def layer_lines(model: LoweredModel, sections: Mapping[str, int], flash_bytes: int, ram_bytes: int) -> list[Line]:
    lines: list[Line] = [
        _line(layer.name, _flash(layer, sections), FLOAT_BYTES * layer.scratch_floats, layer.parameters)
        | ({"fused_into": layer.fused_into} if layer.fused_into else {})
        for layer in model.layers
    ]
    scratch = FLOAT_BYTES * model.scratch_floats
    return [
        *lines,
        _line("(reused)", 0, scratch - sum(line["ram_bytes"] for line in lines)),
        _line("(shared)", flash_bytes - sum(line["flash_bytes"] for line in lines), ram_bytes - scratch),
    ]


def add_instructions(lines: list[Line], model: LoweredModel, counts: Mapping[str, list[int]], total: int) -> None:
    """`counts` holds the calls of the layers' functions in one inference, which took `total`."""
    own = [sum(sum(counts[function]) for function in layer.functions) for layer in model.layers]
    for line, instructions in zip(lines, [*own, 0, total - sum(own)], strict=True):
        line["instructions"] = instructions


def _line(name: str, flash_bytes: int, ram_bytes: int, parameters: int = 0) -> Line:
    return {"name": name, "parameters": parameters, "flash_bytes": flash_bytes, "ram_bytes": ram_bytes}


def _flash(layer: Layer, sections: Mapping[str, int]) -> int:
    starts = tuple(f"{symbol}_" for symbol in layer.symbols)
    return sum(size for name, size in sections.items() if f"{name.rpartition('.')[2]}_".startswith(starts))
