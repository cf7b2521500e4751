"""Finding the stretches of a program that can run with rows in lanes, and making each a batch form."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence

from canc.lower.arena import plan_arena
from canc.lower.c_function import block
from canc.lower.c_values import c_type
from canc.lower.lanes.scalar import kernel_in_lanes
from canc.lower.program import BatchForm, Call, LanesWriter, Program, Slot, Tensor

_MOST_ROWS = 32  # the largest CANC_ROWS
_LEAST_ROWS = 14  # spare lanes cost as much as full ones
_LINE_FLOATS = 16
_LARGEST_TENSOR = 1 << 16  # floats a row. A block of a larger one leaves the cache, and one row of it fills vectors.


def offer_stretches(program: Program, source: Tensor, result: Tensor) -> None:
    """A stretch is worth transposing only if a kernel in it has asked for lanes."""
    if not program.lanes_writers or program.target.kernels != "vector" or program.goals.optimize == "size":
        return
    for can, group in itertools.groupby(list(_pieces(program)), lambda piece: piece[1] is not None):
        spans, writers = zip(*group, strict=True)
        if can and any(span.start in program.lanes_writers for span in spans):
            first, end = spans[0].start, spans[-1].stop
            lanes = Program(f"{program.name}_lanes{first}", program.target, program.goals)
            for write in writers:
                write(lanes)
            before, after = {source.storage, *_slots(program.calls[:first])}, _slots(program.calls[end:])
            changed = {*after, *([result.storage] if isinstance(result.storage, Slot) else [])} - {source.storage}
            _withdraw_forms(program, range(first, end))
            program.batch_forms[first] = _form(lanes, before, changed, end - first)
            program.functions |= lanes.functions
            program.headers |= {*lanes.headers, "canc_lanes.h"}


def _pieces(program: Program) -> Iterator[tuple[range, LanesWriter | None]]:
    forms = ((first, form) for first, form in program.batch_forms.items() if first not in program.lanes_writers)
    taken = {first + n for first, form in forms for n in range(form.calls)}
    first = 0
    while first < len(program.calls):
        count, write = program.lanes_writers.get(first) or (1, _plain_writer(program, program.calls[first]))
        span = range(first, first + count)
        fits = all(slot.floats <= _LARGEST_TENSOR for slot in _slots(program.calls[first : span.stop]))
        yield span, write if fits and taken.isdisjoint(span) else None
        first = span.stop


def _withdraw_forms(program: Program, calls: range) -> None:
    withdrawn = {program.batch_forms.pop(index).function for index in calls if index in program.batch_forms}
    for function in withdrawn - {form.function for form in program.batch_forms.values()}:
        del program.functions[function]


def _plain_writer(program: Program, call: Call) -> LanesWriter | None:
    head, source = f"static void {call.function}", program.functions[call.symbol]
    definition = kernel_in_lanes(source.removeprefix(head), call.arguments) if source.startswith(f"{head}(") else None
    return None if definition is None else lambda lanes: lanes.call_kernel("plain", definition, call.arguments)


def _slots(calls: Sequence[Call]) -> dict[Slot, int]:
    """Each with the floats of its largest tensor."""
    tensors = sorted(
        (tensor for call in calls for tensor in call.arguments), key=lambda tensor: math.prod(tensor.shape)
    )
    return {tensor.storage: math.prod(tensor.shape) for tensor in tensors if isinstance(tensor.storage, Slot)}


def _form(lanes: Program, before: set[object], after: set[object], calls: int) -> BatchForm:
    widths = _slots(lanes.calls)
    taken, given = ([Tensor(slot, (width,)) for slot, width in widths.items() if slot in s] for s in (before, after))
    offsets, floats = plan_arena([Call("", taken, "", ""), *lanes.calls, Call("", given, "", "")], ())
    parameters: dict[str, Tensor] = {}

    def passed(tensor: Tensor, qualifier: str = "const ") -> str:
        name = f"given{len(parameters)}"
        parameters[f"{qualifier}{c_type(tensor.dtype)} *{name}"] = tensor
        return name

    def address(tensor: Tensor) -> str:
        return f"lanes + {offsets[tensor.storage]}" if isinstance(tensor.storage, Slot) else passed(tensor)

    def moved(function: str, tensor: Tensor, qualifier: str) -> str:
        assert isinstance(tensor.storage, Slot)
        pitch = tensor.storage.floats
        rows = f"{passed(tensor, qualifier)} + first * {pitch}"
        return f"{function}({address(tensor)}, {rows}, count, {tensor.shape[0]}, {pitch});"

    steps = [
        "const int32_t count = rows - first < CANC_ROWS ? rows - first : CANC_ROWS;",
        *(moved("canc_into_lanes", tensor, "const ") for tensor in taken),
        *(f"{call.function}({', '.join(map(address, call.arguments))});" for call in lanes.calls),
        *(moved("canc_out_of_lanes", tensor, "") for tensor in given),
    ]
    body = [
        "canc_rows *const lanes = canc_line_start(scratch);",
        *block("for (int32_t first = 0; first < rows; first += CANC_ROWS)", steps),
    ]
    head = f"static void {lanes.name}(int32_t rows, {', '.join(parameters)}, float *scratch)"
    lanes.functions[lanes.name] = "\n".join(block(head, body))
    scratch = Tensor.variable((_MOST_ROWS * floats + _LINE_FLOATS,))
    return BatchForm(
        lanes.name, list(parameters.values()), [scratch], _MOST_ROWS, _LEAST_ROWS, calls, condition="CANC_LANES > 4"
    )
