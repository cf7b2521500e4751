"""What may be written for an argument, read from its annotation and put in a spec's own terms."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from pydantic.fields import FieldInfo

from canc.language.arguments import Arguments, Dimension, Form
from canc.language.operator import Nested, Reference, operators
from canc.language.types import Type
from canc_runtime.constants import MAX_EXTENDED_ID
from canspec.syntax import quote

_PLAIN = {
    int: Form("a whole number"),
    float: Form("a number"),
    str: Form("a name or a string"),
    bool: Form("`true` or `false`", ("true", "false")),
}


@dataclass(frozen=True)
class Argument:
    name: str
    kind: str
    required: bool
    default: str | None  # as a spec writes it; None where leaving the argument out is like no value
    limits: str
    meaning: str
    choices: tuple[str, ...]  # the bare words that can stand there
    operators: tuple[str, ...]
    refers_to: tuple[type[Type], ...]  # what a declaration must give, to be named there
    units: tuple[str, ...]

    def __str__(self) -> str:
        return f"{self.name} = {self.default}" if self.default else self.name

    @property
    def accepts(self) -> str:
        return f"{self.kind}; {self.limits}" if self.limits else self.kind

    def markdown(self) -> str:
        return f"`{self}`: {self.meaning}.\n\nIt is {self.accepts}."


def describe_arguments(model: type[Arguments]) -> tuple[Argument, ...]:
    return tuple(_describe(name, field, model) for name, field in model.fields_by_name().items())


def _describe(name: str, field: FieldInfo, model: type[Arguments]) -> Argument:
    base, notes = _unwrap(field.annotation, field.metadata)
    many = get_origin(base) is list and not any(isinstance(note, Form) for note in notes)
    length = _limits(notes, "min_length", "max_length", None) if many else ""
    if many:
        base, notes = _unwrap(get_args(base)[0], [])
    dimension = next(_of_type(notes, Dimension), None)
    form = _form(base, notes)
    items = "not empty" if length == "at least 1" else length and f"{length} items"
    inherited = (parent.fields_by_name().get(name) for parent in model.__mro__ if issubclass(parent, Arguments))
    return Argument(
        name=name,
        kind=f"a list, each {form.noun}" if many else form.noun,
        required=field.is_required(),
        default=None if field.is_required() else form.default or _spell_default(field.default, form, dimension),
        limits="; ".join(filter(None, [form.limits or _limits(notes, "ge", "le", dimension), items])),
        meaning=next((own.description for own in inherited if own and own.description), ""),
        choices=form.words,
        operators=form.operators,
        refers_to=form.refers_to,
        units=tuple(filter(None, dimension.units)) if dimension else (),
    )


def _unwrap(annotation: Any, notes: list[Any]) -> tuple[Any, list[Any]]:
    """The bare type, without `| None`, and every validator and bound on it from the inside out."""
    if get_origin(annotation) is Annotated:
        inner, *own = get_args(annotation)
        flat = [each for note in own for each in (note.metadata if isinstance(note, FieldInfo) else [note])]
        return _unwrap(inner, [*flat, *notes])
    if get_origin(annotation) in (Union, UnionType):
        return _unwrap(next(option for option in get_args(annotation) if option is not NoneType), notes)
    return annotation, [getattr(note, "func", note) for note in notes]


def _of_type(notes: list[Any], wanted: type | UnionType) -> Iterator[Any]:
    return (note for note in notes if isinstance(note, wanted))


def _form(base: Any, notes: list[Any]) -> Form:
    match next(_of_type(notes, Form | Nested | Reference), None):
        case Form() as form:
            return form
        case Nested(role, noun, words):
            return Form(noun, words, tuple(operators(role)))
        case Reference(wanted, noun):
            return Form(f"the name of {noun}", refers_to=(wanted,))
    if dimension := next(_of_type(notes, Dimension), None):
        return Form(dimension.name)
    if get_origin(base) is Literal:
        words = tuple(map(str, get_args(base)))
        return Form(f"one of {', '.join(f'`{word}`' for word in words)}", words)
    return _PLAIN[base]


def _limits(notes: list[Any], least: str, most: str, dimension: Dimension | None) -> str:
    def last(phrases: dict[str, str]) -> tuple[str, str]:
        bounds = [
            (phrase, getattr(note, key)) for note in notes for key, phrase in phrases.items() if hasattr(note, key)
        ]
        return (bounds[-1][0], _spell_number(bounds[-1][1], dimension)) if bounds else ("", "")

    low, high = last({least: "at least", "gt": "above"}), last({most: "at most", "lt": "under"})
    if (low[0], high[0]) == ("at least", "at most"):
        return f"{low[1]} to {high[1]}"
    return " and ".join(" ".join(bound) for bound in (low, high) if bound[0])


def _spell_default(value: Any, form: Form, dimension: Dimension | None) -> str | None:
    if value is None or value in ("", []):
        return None
    if isinstance(value, list):
        (value,) = value
    if isinstance(value, bool | str):
        return word if (word := str(value).lower()) in form.words else quote(str(value))
    return _spell_number(value, dimension)


def _spell_number(value: float, dimension: Dimension | None) -> str:
    """In the largest unit that leaves a whole number. A share is a percentage."""
    if value == MAX_EXTENDED_ID:
        return f"0x{MAX_EXTENDED_ID:X}"
    if dimension is None:
        return f"{value:_}" if abs(value) >= 10_000 else f"{value:g}"
    units = sorted(((worth, unit) for unit, worth in dimension.units.items() if unit), reverse=True)
    if value == 0 and "%" not in dimension.units:
        return "0"
    worth, unit = next((each for each in units if value >= each[0] and value % each[0] == 0), units[-1])
    return _spell_number(round(value / worth, 9), None) + " " * unit[0].isalpha() + unit
