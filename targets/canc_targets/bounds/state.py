"""What is known at one place on a set of paths, and what is still known where two such sets meet."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from canc_targets.bounds.values import (
    MOST_CASES,
    ON_STACK,
    Array,
    Cases,
    Choice,
    Possible,
    Value,
    is_from_stack,
    unknown,
)

SP, LR, PC = 13, 14, 15
FLAGS = 16  # their place among the registers in a mask
ANY_FLAGS = 0xFFFF
_FEW_CASES = 32


class Flags(NamedTuple):
    """The operation that set them: "sub", "add", "result" (N and Z of `first` alone) or "" for any other."""

    kind: str = ""
    first: Value = None
    second: Value = None
    settings: int = ANY_FLAGS  # a bit for each value of NZCV that earlier branches have left


NO_FLAGS = Flags()


@dataclass(slots=True)
class State:
    registers: list[Any]
    stack: dict[int, Value]  # whole words, by address. No other memory that can change is followed.
    possible: Possible
    flags: Flags = NO_FLAGS
    instructions: int = 0  # on the longest of the paths

    def copy(self) -> State:
        return State(self.registers.copy(), self.stack.copy(), self.possible, self.flags, self.instructions)

    def narrow(self, choice: Choice, left: Array) -> None:
        self.possible = {**self.possible, choice: left}  # copies share the old one


_Difference = tuple[Any, int, Any, Any]  # the registers or the stack, a place there, and its two values


def join(state: State, other: State, live: int) -> None:
    """Widen `state` to cover `other` too. Only the registers in the mask `live` matter."""
    differences: list[_Difference] = []
    registers, stack = state.registers, state.stack
    if registers[SP] != other.registers[SP]:
        registers[SP] = ON_STACK
    for number, (own, theirs) in enumerate(zip(registers, other.registers, strict=True)):
        if own is not theirs and own != theirs and number != SP:
            registers[number] = None
            if live >> number & 1:
                differences.append((registers, number, own, theirs))
    if stack != other.stack:
        for address in stack.keys() | other.stack.keys():
            if (own := stack.get(address)) != (theirs := other.stack.get(address)):
                differences.append((stack, address, own, theirs))
    state.instructions = max(state.instructions, other.instructions)
    if state.flags != other.flags:
        same = state.flags[:3] == other.flags[:3]
        state.flags = (state.flags if same else NO_FLAGS)._replace(settings=state.flags.settings | other.flags.settings)

    ours, others = state.possible, other.possible
    if ours is not others:
        state.possible = {
            choice: left if left is others[choice] else left | others[choice]
            for choice, left in ours.items()
            if choice in others
        }
    groups: dict[tuple[Choice | None, Choice | None], list[_Difference]] = defaultdict(list)
    for difference in differences:
        holder, place, own, theirs = difference
        holder[place] = unknown(own, theirs)
        if isinstance(own, int | Cases) and isinstance(theirs, int | Cases):
            groups[getattr(own, "choice", None), getattr(theirs, "choice", None)].append(difference)
        elif holder is stack and holder[place] is None:
            del stack[place]
    if groups:
        apart = [c for c, left in ours.items() if left is not others.get(c, left) and not (left & others[c]).any()]
        for choices, group in groups.items():
            if parting := next((c for c in apart if choices[0] in (c, None) and choices[1] in (c, None)), None):
                for holder, place, own, theirs in group:
                    values = np.where(ours[parting], getattr(own, "values", own), getattr(theirs, "values", theirs))
                    holder[place] = Cases(parting, values, is_from_stack(own) or is_from_stack(theirs))
            else:
                _concatenate(state, group, choices, (ours, others))


def _concatenate(
    state: State, group: list[_Difference], choices: tuple[Choice | None, ...], possibles: tuple[Possible, ...]
) -> None:
    """Give the group a new choice, whose outcomes are those of one side and then those of the other."""
    parent = choices[0] or choices[1]
    held = (*state.registers, *state.stack.values()) if parent and choices[1] in (parent, None) else ()
    if any(type(value) is Cases and value.choice is parent for value in held):
        choices = (parent, parent)  # as in `at += is_low ? 3 : at[1]`, where the sum needs the two in step
    else:
        parent = None
    first, second = (_outcomes(choice, possible) for choice, possible in zip(choices, possibles, strict=True))
    table = np.empty((len(group), len(first) + len(second)), np.int64)
    for row, (_, _, own, theirs) in enumerate(group):
        table[row, : len(first)] = own if type(own) is int else own.values[first]
        table[row, len(first) :] = theirs if type(theirs) is int else theirs.values[second]
    if not parent and table.shape[1] > _FEW_CASES:
        table = table[:, np.lexsort(table)]
        table = table[:, np.concatenate(([True], (table[:, 1:] != table[:, :-1]).any(axis=0)))]
    if table.shape[1] <= MOST_CASES:
        choice = Choice(table.shape[1], parent, np.concatenate((first, second)) if parent else None)
        for values, (holder, place, own, theirs) in zip(table, group, strict=True):
            holder[place] = Cases(choice, values, is_from_stack(own) or is_from_stack(theirs))


def _outcomes(choice: Choice | None, possible: Possible) -> Array:
    return possible[choice].nonzero()[0] if choice in possible else np.arange(choice.size if choice else 1)
