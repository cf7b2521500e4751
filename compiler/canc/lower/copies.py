"""Concat, Gather and GatherElements as loops that copy. No index, however it was computed, reads out of bounds."""

from __future__ import annotations

import math
from collections.abc import Mapping

import numpy as np
import onnx

from canc.lower.code.function import Function, loop, nested
from canc.lower.code.program import Program, Slot, Tensor
from canc.lower.errors import refusal
from canc.lower.graphs.operators import attributes
from canc_targets.axes import pitches


def lower_concat(node: onnx.NodeProto, known: Mapping[str, Tensor], result: Tensor, program: Program) -> None:
    function, axis = Function(), attributes(node)["axis"]
    width, start, copies = math.prod(result.shape[axis:]), 0, []
    for number, name in enumerate(node.input):
        if size := math.prod(known[name].shape[axis:]):
            function.reads(f"in{number}", known[name])
            copies += loop("i", size, f"out[row * {width} + {start} + i] = in{number}[row * {size} + i];")
            start += size
    function.writes("out", result)
    function.call(program, "concat", loop("row", math.prod(result.shape[:axis]), *copies))


def lower_gather(node: onnx.NodeProto, known: Mapping[str, Tensor], result: Tensor, program: Program) -> None:
    function, (data, indexes) = Function(), (known[name] for name in node.input)
    axis = attributes(node).get("axis", 0)
    is_elements = node.op_type == "GatherElements"
    if not -len(data.shape) <= axis < len(data.shape) or (is_elements and not _fits(indexes, data, axis)):
        raise refusal([f"its {node.op_type} cannot index axis {axis} of {list(data.shape)} by {list(indexes.shape)}"])
    axis %= len(data.shape)
    size, count = data.shape[axis], math.prod(indexes.shape)
    if isinstance(indexes.storage, Slot) and size:
        index = f"canc_index(indexes[{{}}], {size})"
    elif isinstance(indexes.storage, Slot) or ((indexes.values < -size) | (indexes.values >= size)).any():
        raise refusal([f"its {node.op_type} has an index outside an axis of {size}"])
    else:
        narrowest = np.uint8 if size <= 1 << 8 else np.uint16 if size <= 1 << 16 else np.int32
        index, indexes = "indexes[{}]", Tensor.constant(np.asarray(indexes.values % size, narrowest))
    function.reads("data", data)
    function.reads("indexes", indexes)
    function.writes("out", result)

    if is_elements:
        counters = [f"i{number}" for number in range(len(data.shape))]
        here = _offset(counters, indexes.shape)
        there = _offset([*counters[:axis], index.format(here), *counters[axis + 1 :]], data.shape)
        body = nested("i", indexes.shape, [f"out[{here}] = data[{there}];"], rolled=False)
    else:
        inner = math.prod(data.shape[axis + 1 :])
        copy = loop("i", inner, f"out[(row * {count} + n) * {inner} + i] = data[(row * {size} + at) * {inner} + i];")
        body = loop(
            "row", math.prod(data.shape[:axis]), *loop("n", count, f"const int32_t at = {index.format('n')};", *copy)
        )
    function.call(program, "gather", body)


def _fits(indexes: Tensor, data: Tensor, axis: int) -> bool:
    if len(indexes.shape) != len(data.shape):
        return False
    return bool((np.delete(indexes.shape, axis) <= np.delete(data.shape, axis)).all())


def _offset(indexes: list[str], shape: tuple[int, ...]) -> str:
    return " + ".join(f"{index} * {pitch}" for index, pitch in zip(indexes, pitches(shape), strict=True))
