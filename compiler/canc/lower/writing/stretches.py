"""Finding the stretches of a program that can run with rows in lanes, and making each a batch form."""

from __future__ import annotations

import itertools
import math
from collections.abc import Container, Iterator, Sequence

from canc.lower.code.arena import plan_arena
from canc.lower.code.function import block
from canc.lower.code.program import BatchForm, Call, LanesForm, Program, Slot, Tensor
from canc.lower.code.values import c_type
from canc.lower.lanes.scalar import kernel_in_lanes

_MOST_ROWS = 32  # the largest CANC_ROWS
_LEAST_ROWS = 14  # spare lanes cost as much as full ones
_LINE_FLOATS = 16
_LARGEST_TENSOR = 1 << 16  # floats a row. A block of a larger one leaves the cache, and one row of it fills vectors.


def offer_stretches(program: Program, source: Tensor, result: Tensor) -> None:
    if not program.lanes_forms or program.target.kernels != "vector" or program.goals.optimize == "size":
        return
    forms = dict(_lanes_forms(program))
    for has_form, group in itertools.groupby(range(len(program.calls)), forms.__contains__):
        indexes = list(group)
        if has_form and any(forms[index].repays for index in indexes):
            first, end = indexes[0], indexes[-1] + 1
            lanes = Program(f"{program.name}_lanes{first}", program.target, program.goals)
            for index in indexes:
                forms[index].write(lanes)
            before = {source.storage, *_slots(program.calls[:first])}
            after = _slots([*program.calls[end:], Call("", [result], "", "")]).keys() - {source.storage}
            _withdraw_forms(program, range(first, end))
            program.batch_forms[first] = _form(lanes, before, after, end - first)
            program.functions |= lanes.functions
            program.headers |= {*lanes.headers, "canc_lanes.h"}


def _lanes_forms(program: Program) -> Iterator[tuple[int, LanesForm]]:
    """A call's own form in lanes goes before its batch form, and that before one derived from its text."""
    batched = {first + n for first, form in program.batch_forms.items() for n in range(form.calls)}
    for index, call in enumerate(program.calls):
        if all(slot.floats <= _LARGEST_TENSOR for slot in _slots([call])):
            form = program.lanes_forms.get(index) or (None if index in batched else _plain_form(program, call))
            if form:
                yield index, form


def _withdraw_forms(program: Program, calls: range) -> None:
    withdrawn = {program.batch_forms.pop(index).function for index in calls if index in program.batch_forms}
    for function in withdrawn - {form.function for form in program.batch_forms.values()}:
        del program.functions[function]


def _plain_form(program: Program, call: Call) -> LanesForm | None:
    head, source = f"static void {call.function}", program.functions[call.symbol]
    definition = kernel_in_lanes(source.removeprefix(head), call.arguments) if source.startswith(f"{head}(") else None
    if definition is None:
        return None
    return LanesForm(lambda lanes: lanes.call_kernel("plain", definition, call.arguments), repays=False)


def _slots(calls: Sequence[Call]) -> dict[Slot, int]:
    """Each with the floats of its largest tensor."""
    tensors = sorted(
        (tensor for call in calls for tensor in call.arguments), key=lambda tensor: math.prod(tensor.shape)
    )
    return {tensor.storage: math.prod(tensor.shape) for tensor in tensors if isinstance(tensor.storage, Slot)}


def _form(lanes: Program, before: Container[object], after: Container[object], calls: int) -> BatchForm:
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
