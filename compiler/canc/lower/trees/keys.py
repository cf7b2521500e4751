"""Choosing, for each input, the integer key that makes its tests cheapest in Thumb code.

A key costs instructions once and saves some in each test, most of all if its thresholds fit inside a compare.
canc_trees.h computes the keys.
"""

from __future__ import annotations

import functools
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from canc.lower.code.values import c_table
from canc.lower.graphs.trees import Branch, TreeGraph, key_value

_LARGEST_ON_GRID = 0xFFFF
# Bytes that are worth spending to save an instruction
_SPEED_RATE, _SIZE_RATES, _INLINE_RATE = 256, (1, 4, 8, 16, 32), 12
_MAX_INLINE_KEYS = 128


class Cost(NamedTuple):
    instructions: float
    bytes: float


Tests = dict[tuple[bool, int], Cost]  # by where NaN goes and the threshold: how often it is made, and written

_FLOAT_TEST = Cost(5, 22)


@dataclass(frozen=True)
class Form:
    """`bound` turns a threshold into this key's, or gives None if the key cannot tell its two sides apart."""

    function: str
    cost: Cost
    bound: Callable[[int], int | None]
    arguments: str = ""
    only_missing_high: bool | None = None  # None: a signed compare sends NaN low, and an unsigned one high
    thresholds: tuple[int, ...] = ()  # that it searches

    def bound_of(self, missing_is_high: bool, threshold: int) -> int | None:
        return self.bound(threshold) if self.only_missing_high in (None, missing_is_high) else None


class Test(NamedTuple):
    """Go low if the key at `place` is at most `bound`, or if it is not and the test is reversed."""

    place: int
    bound: int
    is_unsigned: bool
    is_reversed: bool = False


@functools.cache
def is_immediate(value: int) -> bool:
    """Whether a Thumb-2 compare can hold it: a byte, shifted left."""
    return value >= 0 and value < 256 * max(value & -value, 1)


def plan_keys(graph: TreeGraph, registers: int, is_compact: bool) -> KeyPlan:
    """The quickest plan, or the smallest that is quicker than testing every float."""
    uses = Counter(number for tree in graph.trees for number in tree)
    tests: dict[int, Tests] = defaultdict(dict)
    for number, (key, threshold, _, _) in graph.branches.items():
        made, written = tests[key.feature].get((key.missing_is_high, threshold), (0, 0))
        tests[key.feature][key.missing_is_high, threshold] = Cost(made + graph.visits[number], written + uses[number])
    for rate in _SIZE_RATES if is_compact else ():
        plan = KeyPlan(tests, registers, rate)
        if plan.instructions <= _FLOAT_TEST.instructions * graph.tests:
            return plan
    return KeyPlan(tests, registers, _SPEED_RATE)


class KeyPlan:
    """The keys, the most used first. The first `registers` of them are tested without a load."""

    def __init__(self, tests: dict[int, Tests], registers: int, bytes_an_instruction: float) -> None:
        self._makes_calls = bytes_an_instruction < _INLINE_RATE or len(tests) > _MAX_INLINE_KEYS
        self.keys: list[tuple[int, Form]] = []
        self.instructions = self.bytes = 0.0
        self._places: dict[int, list[int]] = defaultdict(list)
        for feature in sorted(tests, key=lambda feature: -sum(made for made, _ in tests[feature].values())):
            own = tests[feature]
            priced = ((self._cost(own, registers - len(self.keys), forms), forms) for forms in _choices(own))
            cost, forms = min(priced, key=lambda pair: pair[0].instructions * bytes_an_instruction + pair[0].bytes)
            self.instructions, self.bytes = self.instructions + cost.instructions, self.bytes + cost.bytes
            for form in forms:
                self._places[feature].append(len(self.keys))
                self.keys.append((feature, form))

    def test(self, branch: Branch) -> Test | None:
        """None if it is best made on the float."""
        (feature, is_high), threshold = branch.key, branch.threshold
        for place in self._places[feature]:
            form = self.keys[place][1]
            if (bound := form.bound_of(is_high, threshold)) is not None:
                if bound < 0:  # the bits of negative floats rise as they fall
                    return Test(place, 0x7FFFFFFF - bound, True, True)
                return Test(place, bound, is_high and form.only_missing_high is None)
        return None

    def code(self, name: str, array: str) -> tuple[list[str], list[str]]:
        """Definitions, and the statements that fill the array of keys."""
        definitions: dict[str, str] = {}
        statements = []
        for place, (feature, form) in enumerate(self.keys):
            call, rest = form.function, form.arguments
            if form.thresholds:
                definitions[str(place)] = c_table("int32_t", f"{name}_ranks{place}", form.thresholds)
                rest = f", {name}_ranks{place}, {len(form.thresholds)}u"
            if self._makes_calls:
                call, rest = self._out_of_line(form, name, rest, definitions)
            statements.append(f"{array}[{place}] = {call}(input[{feature}]{rest});")
        return list(definitions.values()), statements

    @staticmethod
    def _out_of_line(form: Form, name: str, rest: str, definitions: dict[str, str]) -> tuple[str, str]:
        parameters, passed = (
            (", const int32_t *first, uint32_t count", ", first, count") if form.thresholds else ("", rest)
        )
        body = f"(float x{parameters}) {{ return {form.function}(x{passed}); }}"
        definitions.setdefault(body, f"__attribute__((noinline)) static int32_t {name}_key{len(definitions)}{body}")
        return f"{name}_key{list(definitions).index(body)}", rest if form.thresholds else ""

    def _cost(self, tests: Tests, free_registers: int, forms: list[Form]) -> Cost:
        instructions, size = sum(form.cost.instructions for form in forms), sum(form.cost.bytes for form in forms)
        if self._makes_calls:  # and a search is then a loop
            instructions += sum(3 + 6 * math.log2(len(form.thresholds) or 1) for form in forms)
            size = sum(10 + (4 * len(form.thresholds) + 10) * bool(form.thresholds) for form in forms)
        for (is_high, threshold), (made, written) in tests.items():
            cost = _FLOAT_TEST
            for place, form in enumerate(forms):
                if (bound := form.bound_of(is_high, threshold)) is not None:
                    cost = _integer_test(bound, loads=place >= free_registers)
            instructions, size = instructions + made * cost.instructions, size + written * cost.bytes
        return Cost(instructions, size)


def _integer_test(bound: int, loads: bool) -> Cost:
    if is_immediate(bound) or is_immediate(bound + 1):
        return Cost(2 + loads, 5 + 2 * loads)
    return Cost(3 + loads, (8 if 0 <= bound <= _LARGEST_ON_GRID else 10) + 2 * loads)


def _choices(tests: Tests) -> Iterator[list[Form]]:
    yield []
    yield [Form("canc_positive_key", Cost(4, 36), lambda threshold: threshold if threshold >= 0 else None)]
    for scale in (1, 2):
        yield [Form("canc_floor_key", Cost(7 + scale, 56), functools.partial(_floor_bound, scale), f", {scale}.0f")]
        yield [Form("canc_ceiling_key", Cost(7 + scale, 56), functools.partial(_ceiling_bound, scale), f", {scale}.0f")]
    bits = [
        Form("canc_bits_key", Cost(5, 16), int, f", {'INT32_MAX' if is_high else 'CANC_MISSING_KEY'}", is_high)
        for is_high in sorted({is_high for is_high, _ in tests})
    ]
    yield bits
    thresholds = tuple(sorted({threshold for _, threshold in tests}))
    ranks = {threshold: rank for rank, threshold in enumerate(thresholds)}
    levels = math.ceil(math.log2(len(ranks)))
    cost = Cost(16 + 5 * levels, 4 * len(ranks) + 50 + 12 * levels)
    yield [Form("canc_rank_key", cost, ranks.get, thresholds=thresholds)]


def _floor_bound(scale: int, threshold: int) -> int | None:
    """x < t is floor(x) <= t - 1, for a whole t."""
    above = _ceiling_bound(scale, threshold + 1)
    return above - 1 if above else None


def _ceiling_bound(scale: int, threshold: int) -> int | None:
    """x <= t is ceil(x) <= t, for a whole t."""
    value = key_value(threshold) * scale
    return int(value) if 0 <= value <= _LARGEST_ON_GRID and value.is_integer() else None
