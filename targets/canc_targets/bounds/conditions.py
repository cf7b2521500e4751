"""Which ways a branch can go, and what each way says about the values that were compared."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from canc_targets.bounds.state import Flags, State
from canc_targets.bounds.values import MOST_CASES, WORD, Cases, Value, in_step, one_of, remaining, signed, within_mask

_OF_FLAGS: dict[str, Callable[[int, int, int, int], object]] = {
    "eq": lambda n, z, c, v: z,
    "hs": lambda n, z, c, v: c,
    "mi": lambda n, z, c, v: n,
    "vs": lambda n, z, c, v: v,
    "hi": lambda n, z, c, v: c and not z,
    "ge": lambda n, z, c, v: n == v,
    "gt": lambda n, z, c, v: n == v and not z,
}
NEGATED = {"ne": "eq", "lo": "hs", "pl": "mi", "vc": "vs", "ls": "hi", "lt": "ge", "le": "gt"}
CONDITIONS = {*_OF_FLAGS, *NEGATED}
_SETTINGS = {
    name: sum(bool(holds(bits >> 3, bits >> 2 & 1, bits >> 1 & 1, bits & 1)) << bits for bits in range(16))
    for name, holds in _OF_FLAGS.items()
}
_TESTS: dict[tuple[str, str], Callable[[Any, Any], Any]] = {
    ("sub", "eq"): lambda a, b: a == b,
    ("sub", "hs"): lambda a, b: a >= b,
    ("sub", "hi"): lambda a, b: a > b,
    ("sub", "mi"): lambda a, b: signed(a - b) < 0,
    ("sub", "ge"): lambda a, b: signed(a) >= signed(b),
    ("sub", "gt"): lambda a, b: signed(a) > signed(b),
    ("add", "eq"): lambda a, b: (a + b) & WORD == 0,
    ("add", "hs"): lambda a, b: a + b > WORD,
    ("add", "hi"): lambda a, b: a + b > WORD + 1,
    ("add", "mi"): lambda a, b: signed(a + b) < 0,
    ("add", "ge"): lambda a, b: signed(a) + signed(b) >= 0,
    ("add", "gt"): lambda a, b: signed(a) + signed(b) > 0,
    ("result", "eq"): lambda a, _: a == 0,
    ("result", "mi"): lambda a, _: signed(a) < 0,
}

Ways = tuple[State | None, State | None]
Compared = tuple[int, int]  # masks of the registers that still hold the two values


def split(state: State, condition: str, compared: Compared) -> Ways:
    """The state where the condition holds and the one where it fails. None for a way that cannot be taken."""
    if condition in NEGATED:
        return split(state, NEGATED[condition], compared)[::-1]
    kind, first, second, settings = state.flags
    holding, failing = settings & _SETTINGS[condition], settings & ~_SETTINGS[condition]
    if not holding or not failing:
        return (state, None) if holding else (None, state)
    holds, fails = split_on(state, kind, condition, first, second, compared)
    if holds and fails:
        holds.flags, fails.flags = Flags(kind, first, second, holding), Flags(kind, first, second, failing)
    return holds, fails


def split_on(state: State, kind: str, condition: str, first: Any, second: Any, compared: Compared) -> Ways:
    test = _TESTS.get((kind, condition))
    if test and type(first) is int and type(second) is int:
        return (state, None) if test(first, second) else (None, state)
    known = isinstance(first, int | Cases), isinstance(second, int | Cases)
    if test and all(known):
        return _split_cases(state, test, first, second)
    if any(known) and kind == "sub" and condition in ("hs", "hi"):
        if known[0]:
            return _split_below(state, first, condition == "hi", compared[1] * (second is None))
        return _split_below(state, second, condition == "hs", compared[0] * (first is None))[::-1]
    return state, state.copy()


def _split_cases(state: State, test: Callable[[Any, Any], Any], first: Any, second: Any) -> Ways:
    if paired := in_step(first, second):
        choice, holding = paired[0], test(paired[1], paired[2])
        failing = ~holding
        if (left := state.possible.get(choice)) is not None:
            holding, failing = holding & left, failing & left
        if not holding.any():
            return None, state
        if not failing.any():
            return state, None
        other = state.copy()
        state.narrow(choice, holding)
        other.narrow(choice, failing)
        return state, other
    rows, columns = remaining(first, state.possible), remaining(second, state.possible)
    if len(rows) * len(columns) > 4 * MOST_CASES:
        return state, state.copy()
    table = test(rows[:, None], columns)
    ways: list[State | None] = []
    for outcomes in (table, ~table):
        ways.append(way := state.copy() if outcomes.any() else None)
        for value, axis in ((first, 1), (second, 0)) if way else ():
            left = state.possible.get(value.choice, np.ones(value.choice.size, bool)).copy()
            left[left.copy()] = outcomes.any(axis=axis)
            way.narrow(value.choice, left)  # type: ignore[union-attr]
    return ways[0], ways[1]


def _split_below(state: State, limit: int | Cases, strictly: bool, holders: int) -> Ways:
    """Where an unknown value is below `limit`, or no more than it, and where it is not."""
    other = state.copy()
    below = _split_cases(state, _TESTS["sub", "hi"], limit, 0)[0] if strictly and isinstance(limit, Cases) else state
    if not below:
        return None, other
    count = (limit if isinstance(limit, int) else int(remaining(limit, below.possible).max())) + (not strictly)
    if holders and 0 < count <= MOST_CASES // 4:
        value = one_of(np.arange(count))
        below.registers[:] = (value if holders >> n & 1 else own for n, own in enumerate(below.registers))
    return below if count else None, other


def carry(state: State) -> Value:
    kind, first, second, _ = state.flags
    if (test := _TESTS.get((kind, "hs"))) and isinstance(first, int | Cases) and isinstance(second, int | Cases):
        if isinstance(first, int) and isinstance(second, int):
            return int(test(first, second))
        if paired := in_step(first, second):
            return Cases(paired[0], test(paired[1], paired[2]).astype(np.int64))
    return within_mask(1)
