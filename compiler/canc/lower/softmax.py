"""Softmax, one row at a time. A short row stays in registers, and on x86-64 in one vector."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence

import onnx

from canc.lower.code.function import Function, loop
from canc.lower.code.program import Program, Tensor
from canc.lower.graphs.operators import attributes
from canc.lower.lanes.scalar import plain_writer

_LONGEST_HELD = 16
_PARTS = 8  # of a long row's maximum and total, so that no chain of operations is long
_NARROWEST_VECTOR = 4
_LARGER, _SUM = "canc_larger_number({}, {})", "({} + {})"  # the first may pass over a NaN, which the total then spreads

Place = Callable[[int | str], str]


def lower_softmax(node: onnx.NodeProto, known: Mapping[str, Tensor], result: Tensor, program: Program) -> None:
    function, axis = Function(), attributes(node).get("axis", -1) % len(result.shape)
    outer, size, inner = math.prod(result.shape[:axis]), result.shape[axis], math.prod(result.shape[axis + 1 :])
    if not outer * size * inner:
        return
    function.reads("x", known[node.input[0]])
    function.writes("y", result)

    def rows(write: Callable[[int, Place], Iterator[str]]) -> list[str]:
        row = write(size, lambda i: f"[(outer * {size} + {i}) * {inner} + inner]")
        return loop("outer", outer, *loop("inner", inner, *row, rolled=True), rolled=True)

    plain = rows(_held if size <= _LONGEST_HELD else _long)
    if program.target.kernels == "vector" and size <= _LONGEST_HELD:
        program.headers.add("canc_windows.h")
        function.call(program, "softmax", rows(_in_one_vector))
        program.offer_lanes(plain_writer(function, plain), repays=False)
    else:
        function.call(program, "softmax", plain)


def _folded(operation: str, values: Sequence[str]) -> str:
    """The second half onto the first, again and again, as a vector's lanes are."""
    if len(values) == 1:
        return values[0]
    half = 1 << (len(values) - 1).bit_length() - 1
    pairs = [operation.format(*pair) for pair in zip(values, values[half:], strict=False)]
    return _folded(operation, [*pairs, *values[len(pairs) : half]])


def _held(size: int, at: Place) -> Iterator[str]:
    yield f"const float top = {_folded(_LARGER, [f'x{at(i)}' for i in range(size)])};"
    yield from (f"const float power{i} = canc_decayf(x{at(i)} - top);" for i in range(size))
    yield f"const float share = 1.0f / {_folded(_SUM, [f'power{i}' for i in range(size)])};"
    yield from (f"y{at(i)} = power{i} * share;" for i in range(size))


def _long(size: int, at: Place) -> Iterator[str]:
    def reduced(name: str, operation: str, array: str) -> Iterator[str]:
        def taken(first: int | str, count: int) -> list[str]:
            values = (f"{array}{at(f'{first} + {part}')}" for part in range(count))
            return [f"{name}{part} = {operation.format(f'{name}{part}', value)};" for part, value in enumerate(values)]

        yield from (f"float {name}{part} = {array}{at(part)};" for part in range(_PARTS))
        yield from loop("i", size // _PARTS - 1, *taken(f"(i + 1) * {_PARTS}", _PARTS), rolled=True)
        yield from taken(size - size % _PARTS, size % _PARTS)
        yield f"const float {name} = {_folded(operation, [f'{name}{part}' for part in range(_PARTS)])};"

    yield from reduced("top", _LARGER, "x")
    yield from loop("i", size, f"y{at('i')} = canc_decayf(x{at('i')} - top);")
    yield from reduced("total", _SUM, "y")
    yield "const float share = 1.0f / total;"
    yield from loop("i", size, f"y{at('i')} *= share;")


def _in_one_vector(size: int, at: Place) -> Iterator[str]:
    lanes = max(_NARROWEST_VECTOR, 1 << (size - 1).bit_length())
    vector = f"canc_floats{lanes}"

    def partners(name: str) -> Iterator[str]:
        for distance in (lanes >> step for step in range(1, lanes.bit_length())):
            if distance < size:
                order = ", ".join(str(lane ^ distance) for lane in range(lanes))
                yield f"__builtin_shufflevector({name}, {name}, {order})"

    values = [f"x{at(i)}" if i < size else "-__builtin_inff()" for i in range(lanes)]
    yield f"{vector} power = {{{', '.join(values)}}}, top = power, total;"
    yield from (f"CANC_TAKE_IF(top, {other} > top, {other});" for other in partners("top"))
    yield "power -= top;"
    yield f"CANC_APPLY(canc_decayf, power, {lanes});"
    yield "total = power;"
    yield from (f"total += {other};" for other in partners("total"))
    yield "power *= 1.0f / total;"
    yield from (f"y{at(i)} = power[{i}];" for i in range(size))
