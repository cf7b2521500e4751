"""`range(...)` and `choice([...])`: one value that is left for `canc tune` to pick."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import Annotated, ClassVar

from pydantic import Field

from canc.language.arguments import DIMENSIONS, UNITS, Arguments, Form
from canc.language.binding import Binder
from canspec import syntax
from canspec.diagnostics import suggest
from canspec.rewriting import Computed

_LARGEST = 1e15
_MOST_STEPS = 10**9
_DIGITS = 3


_Number = Annotated[float, Form("a number, with a unit or without")]


class RangeCall(Arguments):
    """A number that `canc tune` picks, in place of any argument of a declaration. Both ends belong to the range."""

    low: _Number = Field(description="the lower end")
    high: _Number = Field(description="the upper end")
    step: _Number | None = Field(default=None, description="the spacing of its values; 1 between whole numbers")
    log: bool = Field(default=False, description="whether each power of ten is tried equally often")
    default: _Number | None = Field(default=None, description="its value until it is tuned; else the middle")


class ChoiceCall(Arguments):
    """One of several values that `canc tune` picks. Until it is tuned, the first."""

    options: list[Annotated[object, Form("any value, or steps joined by `|>`")]] = Field(
        min_length=2, description="the values, which can hold further ranges"
    )


@dataclass(frozen=True)
class Choice:
    """Its settings are the positions of its options."""

    keyword: ClassVar = "choice"
    default: ClassVar = 0
    name: str
    span: syntax.Span
    options: tuple[syntax.Value, ...]

    @property
    def extremes(self) -> range:
        return range(len(self.options))

    def value(self, setting: float) -> syntax.Value:
        return self.options[int(setting)]


@dataclass(frozen=True)
class Range:
    """Its settings are numbers of `unit`. Both ends belong to it."""

    keyword: ClassVar = "range"
    name: str
    span: syntax.Span
    low: float
    high: float
    step: float | None
    whole: bool
    log: bool
    unit: str
    default: float
    written: dict[float, syntax.Number]  # the ends and the default, as the user spelled them

    @property
    def extremes(self) -> tuple[float, float]:
        return self.low, self.high

    def value(self, setting: float) -> syntax.Value:
        number = int(setting) if self.whole or (self.unit and setting == int(setting)) else float(setting)
        return self.written.get(setting) or Computed(self.span, number, self.unit or None)

    def nearest(self, number: float) -> float:
        """The closest step or, without steps, a number short enough to read in the winning spec."""
        if self.step:
            number = float(_exact(self.low) + round((number - self.low) / self.step) * _exact(self.step))
        else:
            scale = min(self.high - self.low, number if self.log else math.inf)
            number = round(number, _DIGITS - 1 - math.floor(math.log10(scale)))
        number = min(max(number, self.low), self.high)
        return round(number) if self.whole else number


Knob = Choice | Range


def read_choice(call: syntax.Call, name: str, binder: Binder) -> Choice:
    match call.arguments:
        case [syntax.List(items=[_, _, *_]) as options]:
            seen: set[str] = set()
            for option in options.items:
                if str(option) in seen:
                    raise binder.report(option.span, f"`{option}` is in this choice twice", "remove one of them")
                seen.add(str(option))
            return Choice(name, call.span, options.items)
    raise binder.report(call.span, "a choice takes one list of two or more values", "write it like `choice([4, 8])`")


def read_range(call: syntax.Call, name: str, binder: Binder) -> Range:
    nodes, log = _arguments(call, binder)
    unit, amounts = _in_finest_unit(nodes, binder)
    whole = not unit and all(isinstance(node.value, int) for node in nodes.values())
    low, high, step = amounts["low"], amounts["high"], amounts.get("step", Decimal(1) if whole else None)
    if float(low) >= float(high):
        raise binder.report(nodes["high"].span, "a range must end above its start", "write the lower end first")
    if log and low <= 0:
        raise binder.report(nodes["low"].span, "a range with `log` must start above 0", "raise it, or remove `log`")
    if "step" in nodes:
        place = nodes["step"].span
        if log:
            raise binder.report(place, "a range cannot have both `step` and `log`", "list values: `choice([8, 16])`")
        if not (high - low) / _MOST_STEPS <= amounts["step"] <= high - low:
            hint = f"a step is above 0 and at most the range's width, and a range has at most {_MOST_STEPS:,}"
            raise binder.report(place, f"this range cannot go in steps of {nodes['step']}", hint)
        high -= (high - low) % amounts["step"]
    written = {float(amounts[key]): node for key, node in nodes.items() if key != "step"}
    middle = float((low * high).sqrt() if log else (low + high) / 2)
    spacing = float(step) if step else None
    knob = Range(name, call.span, float(low), float(high), spacing, whole, log, unit, middle, written)
    if "default" not in amounts:
        return replace(knob, default=knob.nearest(middle))
    default = amounts["default"]
    if not low <= default <= high or (step and (default - low) % step):
        hint = f"the nearest is {knob.value(knob.nearest(min(max(float(default), knob.low), knob.high)))}"
        raise binder.report(nodes["default"].span, f"`{nodes['default']}` is not a value of this range", hint)
    return replace(knob, default=float(default))


def _arguments(call: syntax.Call, binder: Binder) -> tuple[dict[str, syntax.Number], bool]:
    nodes = binder.by_name(list(RangeCall.model_fields), call.name, call.arguments)
    log = nodes.pop("log", syntax.Name(call.span, "false"))
    if str(log) not in ("true", "false"):
        raise binder.report(log.span, "`log` must be true or false", "write `log = true`")
    if not {"low", "high"} <= nodes.keys():
        raise binder.report(call.span, "a range needs both of its ends", "write it like `range(8, 64)`")
    numbers = {}
    for name, node in nodes.items():
        if not isinstance(node, syntax.Number):
            hint = "write `log = true`" if str(node) == "log" else "for other values, use `choice([...])`"
            raise binder.report(node.span, f"a range holds numbers, and `{node}` is not one", hint)
        if abs(node.value) > _LARGEST:
            raise binder.report(node.span, "this number is too large", f"keep it within {_LARGEST:g}")
        numbers[name] = node
    return numbers, str(log) == "true"


def _in_finest_unit(nodes: dict[str, syntax.Number], binder: Binder) -> tuple[str, dict[str, Decimal]]:
    kinds = [{unit.lower(): (worth, unit) for unit, worth in dimension.units.items()} for dimension in DIMENSIONS]
    first = next((node for node in nodes.values() if node.unit), nodes["low"])
    units = next((kind for kind in kinds if (first.unit or "") in kind), None)
    if units is None:
        raise binder.report(first.span, f"`{first.unit}` is not a unit", suggest(first.unit or "", UNITS))
    for node in nodes.values():
        if (node.unit or "") not in units:
            hint = f"give it one of the units {', '.join(unit for _, unit in units.values() if unit)}"
            raise binder.report(node.span, f"`{node}` and `{first}` do not measure the same thing", hint)
    finest, unit = min(units[node.unit or ""] for node in nodes.values())
    # Rounding the ratio keeps 1/h at exactly 24/day.
    ratios = {name: _exact(round(units[node.unit or ""][0] / finest, 9)) for name, node in nodes.items()}
    return unit, {name: _exact(node.value) * ratios[name] for name, node in nodes.items()}


def _exact(number: float) -> Decimal:
    return Decimal(str(number))
