"""Running a function on every input at once: paths merge where they meet, and loops unroll until none goes round."""

from __future__ import annotations

import heapq
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from canc_targets.bounds.conditions import split, split_on
from canc_targets.bounds.flow import Block, function_blocks
from canc_targets.bounds.image import Image, UnboundedError
from canc_targets.bounds.memory import Memory
from canc_targets.bounds.state import FLAGS, LR, NO_FLAGS, SP, State, join
from canc_targets.bounds.values import (
    STACK_TOP,
    Cases,
    Choice,
    Possible,
    Value,
    is_from_stack,
    one_of,
    remaining,
    unknown,
)

_ARGUMENTS_AT, _ARGUMENT_BYTES = 0x60000000, 0x04000000
_ARGUMENT_REGISTERS = 4
_MOST_OPEN_ROUNDS = 2100  # of a loop that could have ended by then
_MOST_BLOCKS = 3_000_000  # about 20 s
# The compiler's long divisions find at least one bit of the quotient in each round.
_DIVISIONS = dict.fromkeys(("__aeabi_uidiv", "__udivsi3", "__udivmodsi4", "__aeabi_idiv", "__divsi3"), 32)
_DIVISIONS |= dict.fromkeys(("__divmodsi4", "__udivmoddi4", "__divmoddi4"), 64)
_ARITHMETIC = re.compile(r"__(?!.*mem).*|canc_\w+_(fma|sqrt)f")  # the compiler's routines, and canc_float.h's
_MOST_APART = 4  # states that wait at one block, kept apart by their flags


@dataclass(frozen=True)
class Bound:
    instructions: int
    stack_bytes: int


@dataclass
class _Loop:
    could_end: bool = False  # in this round
    open_rounds: int = 0
    general: State | None = None
    is_charged: bool = False
    instructions: int = 0  # of that round

    def next_of(self, limit: int, states: list[State], live: int) -> list[State]:
        """Forget what changes until one round stands for all. Charge that one `limit` times, and then leave."""
        if self.is_charged:
            return []
        state, before = states[0], self.general
        for other in [*states[1:], *([before] if before else [])]:
            join(state, other, live)
        state.registers = [unknown(value) if isinstance(value, Cases) else value for value in state.registers]
        words = {at: unknown(value) if isinstance(value, Cases) else value for at, value in state.stack.items()}
        state.stack, state.flags = {at: value for at, value in words.items() if value is not None}, NO_FLAGS
        if before:
            self.is_charged = (state.registers, state.stack) == (before.registers, before.stack)
            self.instructions = state.instructions - before.instructions
            state.instructions = before.instructions + self.instructions * max(0, limit - 2) * self.is_charged
        self.general = state.copy()
        return [state]


class Analysis:
    """`rounds` limits the loops that call these functions, where the reason for the limit is not in the code."""

    def __init__(self, image: Image, rounds: Mapping[str, int] | None = None) -> None:
        self._image, self._memory = image, Memory(image)
        self._rounds = {image.starts[name]: count for name, count in (rounds or {}).items()}
        self._functions: dict[int, list[Block]] = {}
        self._known_calls: dict[tuple[object, ...], tuple[int, int, Value]] = {}
        self._loop_free: dict[int, bool] = {}
        self._running: list[int] = []
        self._lowest = self._blocks_run = 0
        self.longest_calls: Counter[str] = Counter()
        self.longest_rounds: Counter[str] = Counter()  # of the loops in `rounds`

    def bound(self, function: str, pointers: int, fixed: Mapping[tuple[int, int], Sequence[int]]) -> Bound:
        """The first `pointers` arguments point to memory of their own.

        `fixed` gives the values that a byte can have, by argument and offset, if it does not change during the call.
        """
        addresses = [_ARGUMENTS_AT + number * _ARGUMENT_BYTES for number in range(pointers)]
        self._memory.fixed_bytes = {
            addresses[number] + offset: one_of(np.array(values, np.int64)) for (number, offset), values in fixed.items()
        }
        self._known_calls, self._running, self._blocks_run = {}, [], 0
        state = State([*addresses, *[None] * (FLAGS - pointers)], {}, {})
        top = self._lowest = state.registers[SP] = STACK_TOP - 64
        self._call(self._image.starts[function], state)
        return Bound(state.instructions, top - self._lowest)

    def _blocks(self, start: int) -> list[Block]:
        if start not in self._functions:
            self._functions[start] = function_blocks(self._image, start)
        return self._functions[start]

    def _is_loop_free(self, start: int) -> bool:
        if start not in self._loop_free:
            self._loop_free[start] = False
            self._loop_free[start] = not any(
                block.loop or (block.callee is not None and not self._is_loop_free(block.callee))
                for block in self._blocks(start)
            )
        return self._loop_free[start]

    def _call(self, start: int, state: State) -> None:
        """The callee keeps r4 to r11, as the calling convention demands."""
        registers, memory, live = state.registers, self._memory, self._blocks(start)[0].live
        top, arguments = registers[SP], [registers[n] if live >> n & 1 else None for n in range(_ARGUMENT_REGISTERS)]
        stands_alone = not any(map(is_from_stack, arguments))
        name = self._image.names[start]
        is_arithmetic = _ARITHMETIC.fullmatch(name)
        if stands_alone and self._running and (is_arithmetic or self._is_loop_free(start)):
            arguments = [None] * _ARGUMENT_REGISTERS  # so that soft floats, say, are followed only once
        summary: tuple[object, ...] = ()
        if stands_alone:
            arguments, summary = _detached(arguments, state.possible)
        key = (start, top % 8, *summary)
        if known := self._known_calls.get(key):
            instructions, depth, result = known
        else:
            if start in self._running:
                raise UnboundedError(f"`{name}` is recursive")
            entry = State([*arguments, *[None] * (FLAGS - len(arguments))], state.stack, state.possible)
            entry.registers[SP] = top
            lowest, touched, self._lowest, memory.highest_touched = self._lowest, memory.highest_touched, top, 0
            self._running.append(start)
            end = self._run(self._blocks(start), entry)
            self._running.pop()
            instructions, depth, result = end.instructions, top - self._lowest, end.registers[0]
            state.stack = {address: value for address, value in end.stack.items() if address >= top}
            state.possible = end.possible
            if stands_alone and memory.highest_touched < top:
                self._known_calls[key] = instructions, depth, result if isinstance(result, int) else None
            self._lowest, memory.highest_touched = lowest, max(touched, memory.highest_touched)
        self.longest_calls[name] = max(self.longest_calls[name], instructions)
        self._lowest = min(self._lowest, top - depth)
        state.instructions += instructions
        registers[:_ARGUMENT_REGISTERS] = result, None, None, None
        registers[12] = registers[LR] = None
        state.flags = NO_FLAGS

    def _refusal(self, reason: str) -> UnboundedError:
        return UnboundedError(f"in `{self._image.names[self._running[-1]]}`, {reason}")

    def _run(self, blocks: list[Block], entry: State) -> State:
        top, returned, resumed = entry.registers[SP], None, None
        waiting, places = {0: [entry]}, [0]
        loops: dict[Block, _Loop] = defaultdict(_Loop)
        while places:
            block = blocks[heapq.heappop(places)]
            states = waiting.pop(block.place)
            if block.loop:
                states, resumed = self._next_round(block, loops[block], states), block
            elif block.round_end and block.round_end is not resumed:
                loops.pop(block.round_end, None)
            else:
                resumed = None
            for state in states:
                ways = self._step(block, state)
                for end in block.exits if len(ways) > 1 else ():
                    loops[end].could_end = True
                for successor, onward in ways:
                    if successor is None:
                        if onward.registers[SP] != top:
                            raise self._refusal("a return leaves the stack pointer changed")
                        if returned:
                            join(returned, onward, 1)
                        returned = returned or onward
                    elif successor.place not in waiting:
                        waiting[successor.place] = [onward]
                        heapq.heappush(places, successor.place)
                    else:
                        _wait(waiting[successor.place], onward, successor.live)
        if not returned:
            raise self._refusal("no path returns")
        return returned

    def _next_round(self, end: Block, loop: _Loop, states: list[State]) -> list[State]:
        loop.open_rounds, loop.could_end = loop.open_rounds + loop.could_end, False
        if loop.open_rounds > _MOST_OPEN_ROUNDS:
            raise self._refusal(f"nothing ends the loop at {end.address:#x}")
        if bits := _DIVISIONS.get(self._image.names[self._running[-1]]):
            return loop.next_of(bits + 1, states, end.live)
        if stated := end.callees & self._rounds.keys():
            states = loop.next_of(sum(self._rounds[callee] for callee in stated), states, end.live)
            for name in (self._image.names[callee] for callee in stated):
                self.longest_rounds[name] = max(self.longest_rounds[name], loop.instructions)
        return states

    def _step(self, block: Block, state: State) -> Sequence[tuple[Block | None, State]]:
        self._blocks_run += 1
        if block.refusal or self._blocks_run > _MOST_BLOCKS:
            raise self._refusal(block.refusal or f"the code runs through more than {_MOST_BLOCKS:,} blocks")
        state.instructions += block.instructions
        registers, memory = state.registers, self._memory
        for run in block.runs:
            run(state, memory)
            if type(registers[SP]) is not int:
                raise self._refusal("the stack pointer depends on data")
            self._lowest = min(self._lowest, registers[SP])
        if block.callee is not None:
            self._call(block.callee, state)
        if block.condition or block.zero_test is not None:
            if block.condition:
                ways = split(state, block.condition, block.compared)
            else:
                ways = split_on(state, "sub", "eq", registers[block.zero_test or 0], 0, (0, 0))
            return [(successor, way) for successor, way in zip(block.successors, ways, strict=True) if way]
        if block.switch:
            return list(self._cases(block, state, *block.switch))
        return [(block.successors[0] if block.successors else None, state)]

    def _cases(self, block: Block, state: State, register: int, values: list[int]) -> Iterator[tuple[Block, State]]:
        """The compiler never jumps past its own table."""
        index = state.registers[register]
        left = set(remaining(index, state.possible).tolist()) if isinstance(index, Cases) else {index}
        for value, successor in zip(values, block.successors, strict=True):
            if value in left or not isinstance(index, int | Cases):
                way = state.copy()
                if isinstance(index, Cases):
                    way.narrow(index.choice, (index.values == value) & state.possible.get(index.choice, True))
                yield successor, way


def _detached(arguments: list[Value], possible: Possible) -> tuple[list[Value], tuple[object, ...]]:
    """The arguments over choices of their own, and something hashable that says all that is known of them."""
    detached, summary = arguments.copy(), [None if isinstance(value, Cases) else value for value in arguments]
    groups: dict[Choice, dict[int, list[int]]] = defaultdict(dict)
    for place, value in enumerate(arguments):
        if isinstance(value, Cases):
            groups[value.choice][place] = remaining(value, possible).tolist()
    tables = []
    for group in groups.values():
        rows = sorted(set(zip(*group.values(), strict=True)))
        choice = Choice(len(rows))
        for place, column in zip(group, zip(*rows, strict=True), strict=True):
            detached[place] = Cases(choice, np.array(column, np.int64)) if rows[1:] else column[0]
        tables.append((*group, *rows))
    return detached, (*summary, *tables)


def _wait(states: list[State], state: State, live: int) -> None:
    for other in states:
        if not live >> FLAGS or other.flags == state.flags or len(states) == _MOST_APART:
            join(other, state, live)
            return
    states.append(state)
