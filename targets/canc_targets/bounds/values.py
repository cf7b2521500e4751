"""What the analysis knows about a word: its value, the few values that it can have, or nothing."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

WORD = 0xFFFFFFFF
MOST_CASES = 1 << 14
# An address that no table or constant is likely to hold. One that did would only cost precision.
STACK_TOP = 0x5AD70000
STACK_BOTTOM = STACK_TOP - (1 << 22)
_MOST_FREE_BITS = 12
_INDEXING = (operator.add, operator.or_)

Array = np.ndarray[Any, Any]


@dataclass(eq=False, slots=True)
class Choice:
    """Something unknown with few outcomes, such as a frame's length. Values that share one stay in step."""

    size: int
    parent: Choice | None = None
    in_parent: Array | None = None  # the parent's outcome that goes with each of these


@dataclass(eq=False, slots=True)
class Cases:
    """A value for each outcome of a choice."""

    choice: Choice
    values: Array
    from_stack: bool = False


class SomewhereOnStack:
    """Unknown, and perhaps an address on the stack."""


ON_STACK = SomewhereOnStack()
Value = int | Cases | SomewhereOnStack | None
Possible = dict[Choice, Array]  # which outcomes a path has left. A choice that is absent has all of them.
Operation = Callable[[Any, Any], Any]  # on integers and on arrays alike


def is_from_stack(value: Value) -> bool:
    if type(value) is int:
        return STACK_BOTTOM <= value <= STACK_TOP
    return value.from_stack if type(value) is Cases else value is ON_STACK


def unknown(first: Value, second: Value = None) -> Value:
    return ON_STACK if is_from_stack(first) or is_from_stack(second) else None


def one_of(values: Array, from_stack: bool = False) -> Value:
    return int(values[0]) if len(values) == 1 else Cases(Choice(len(values)), values, from_stack)


def within_mask(mask: int) -> Value:
    """Any value that has no bits but these."""
    return one_of(_submasks(mask)) if mask.bit_count() <= _MOST_FREE_BITS else None


@functools.cache
def _submasks(mask: int) -> Array:
    values = [0]
    for bit in range(32):
        values += [value | 1 << bit for value in values] * (mask >> bit & 1)
    return np.array(values, np.int64)


def remaining(value: Cases, possible: Possible) -> Array:
    left = possible.get(value.choice)
    return value.values if left is None else value.values[left]


def in_step(first: int | Cases, second: int | Cases) -> tuple[Choice, Any, Any] | None:
    """Both over one choice, if they have one in common. At least one is not a constant."""
    if isinstance(first, int):
        return second.choice, first, second.values  # type: ignore[union-attr]
    if isinstance(second, int):
        return first.choice, first.values, second
    if first.choice is second.choice:
        return first.choice, first.values, second.values
    if first.choice.parent is second.choice:
        return first.choice, first.values, second.values[first.choice.in_parent]
    if second.choice.parent is first.choice:
        return second.choice, first.values[second.choice.in_parent], second.values
    return None


def compute(operation: Operation, first: Any, second: Any, possible: Possible) -> Value:
    if type(first) is int and type(second) is int:
        return operation(first, second) & WORD
    if first is None or second is None or first is ON_STACK or second is ON_STACK:
        return unknown(first, second)
    from_stack = is_from_stack(first) or is_from_stack(second)
    if paired := in_step(first, second):
        return Cases(paired[0], operation(paired[1], paired[2]) & WORD, from_stack)
    left, right = remaining(first, possible), remaining(second, possible)
    if len(right) == 1:
        return Cases(first.choice, operation(first.values, int(right[0])) & WORD, from_stack)
    if len(left) == 1:
        return Cases(second.choice, operation(int(left[0]), second.values) & WORD, from_stack)
    if len(left) * len(right) > (MOST_CASES if operation in _INDEXING and min(len(left), len(right)) <= 16 else 256):
        return unknown(first, second)
    return one_of(distinct((operation(left[:, None], right) & WORD).ravel()), from_stack)


def distinct(values: Array) -> Array:
    ordered = np.sort(values)  # several times quicker than np.unique on small arrays
    return ordered[np.concatenate(([True], ordered[1:] != ordered[:-1]))]


def signed(value: Any, bits: int = 32) -> Any:
    sign = 1 << bits - 1
    return ((value & 2 * sign - 1) ^ sign) - sign
