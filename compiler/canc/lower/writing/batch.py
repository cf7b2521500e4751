"""The function that runs a program on many rows, a block at a time.

Calls that have a batch form take the whole block. Each stretch of other calls runs on one row after another.
"""

from __future__ import annotations

import itertools
import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from canc.lower.code.arena import plan_arena
from canc.lower.code.function import block
from canc.lower.code.program import BatchForm, Call, Program, Slot, Tensor
from canc.lower.code.values import c_pointer


@dataclass(frozen=True)
class _Step:
    calls: Sequence[Call]
    form: BatchForm | None

    @property
    def slots(self) -> list[Slot]:
        tensors = self.form.arguments if self.form else [t for call in self.calls for t in call.arguments]
        return list(dict.fromkeys(t.storage for t in tensors if isinstance(t.storage, Slot)))


def batch_body(
    program: Program, source: Tensor, result: Tensor, table: Callable[[Tensor], str]
) -> tuple[list[str], int]:
    """The statements of `<name>_batch` and the scratch that its blocks need. `table` names a constant."""
    inputs, outputs = math.prod(source.shape), math.prod(result.shape)
    one_by_one = block(
        f"for (; rows > 0u; --rows, input += {inputs}, output += {outputs})",
        [f"{program.name}(input, output, scratch);"],
    )
    forms = program.batch_forms.values()
    if not forms or not isinstance(result.storage, Slot) or result.storage is source.storage:
        return one_by_one, 0
    assert isinstance(source.storage, Slot)
    most, least = max(form.most_rows for form in forms), max(form.least_rows for form in forms)
    steps = list(_steps(program))
    memory = _Memory(steps, {source.storage: ("input", inputs), result.storage: ("output", outputs)}, most, table)
    blocks = [
        f"const int32_t count = rows < {most}u ? (int32_t)rows : {most};",
        *(line for step in steps for line in _statements(step, memory)),
        f"for (int32_t i = 0; i < count * {outputs}; ++i) output[i] = canc_canonical(output[i]);",
        f"rows -= (uint32_t)count, input += count * {inputs}, output += count * {outputs};",
    ]
    conditions = sorted({form.condition for form in forms} - {""})
    statements = block(f"while ({' && '.join([*conditions, f'rows >= {least}u'])})", blocks)
    return [*statements, *(one_by_one if least > 1 or conditions else [])], memory.floats


def _steps(program: Program) -> Iterator[_Step]:
    owners = {first + n: first for first, form in program.batch_forms.items() for n in range(form.calls)}
    for first, indexes in itertools.groupby(range(len(program.calls)), lambda index: owners.get(index, -1)):
        yield _Step([program.calls[index] for index in indexes], program.batch_forms.get(first))


def _statements(step: _Step, memory: _Memory) -> list[str]:
    if form := step.form:
        stride = form.most_rows
        count = f"count - row < {stride} ? count - row : {stride}"
        calls = [(form.function, [count, *map(memory.address, [*form.arguments, *form.temporaries])])]
    else:
        calls, stride = [(call.function, list(map(memory.address, call.arguments))) for call in step.calls], 1
    body = [f"{function}({', '.join(arguments)});" for function, arguments in calls]
    return block(f"for (int32_t row = 0; row < count; row += {stride})", body)


class _Memory:
    """A tensor that passes between steps has a place for each row of a block. Any other has one for all."""

    def __init__(
        self, steps: list[_Step], outside: dict[Slot, tuple[str, int]], rows: int, table: Callable[[Tensor], str]
    ) -> None:
        self._table = table
        users = Counter(slot for step in steps for slot in step.slots)
        passed = [slot for step in steps for slot in step.slots if step.form or users[slot] > 1]
        blocks = {slot: Tensor(Slot(rows * slot.floats), ()) for slot in passed if slot not in outside}
        uses: list[list[Tensor]] = []
        for step in steps:
            whole = [blocks[slot] for slot in step.slots if slot in blocks]  # alive until the step's last row
            own = [step.form.temporaries] if step.form else [call.arguments for call in step.calls]
            uses += [whole, *own, whole]
        offsets, self.floats = plan_arena([Call("", used, "", "") for used in uses], {*outside, *blocks})
        self._places = {slot: f"scratch + {offset}" for slot, offset in offsets.items()}
        for slot, tensor in blocks.items():
            assert isinstance(tensor.storage, Slot)
            self._places[slot] = f"{self._places[tensor.storage]} + row * {slot.floats}"
        self._places |= {slot: f"{name} + row * {floats}" for slot, (name, floats) in outside.items()}

    def address(self, tensor: Tensor) -> str:
        if isinstance(tensor.storage, Slot):
            return c_pointer(self._places[tensor.storage], tensor.dtype)
        return self._table(tensor)
