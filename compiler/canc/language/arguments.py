"""The kinds of value that an argument or a setting can have."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field
from pydantic.fields import FieldInfo

from canc.language.types import Type
from canspec import syntax
from canspec.diagnostics import suggest


class Mistake(ValueError):
    """Something wrong with one value. The checker adds where it stands."""

    def __init__(self, cause: str, suggestion: str) -> None:
        super().__init__(cause)
        self.cause, self.suggestion = cause, suggestion


class AlreadyReported(ValueError):
    """The value rests on another that is wrong, so a second diagnostic would be noise."""


class Word(str):
    """A bare name, as opposed to a string in quotes."""


@dataclass(frozen=True)
class Quantity:
    value: float
    unit: str


@dataclass(frozen=True)
class Form:
    """Tells the reference and the editor what an argument with a validator of its own accepts."""

    noun: str
    words: tuple[str, ...] = ()
    operators: tuple[str, ...] = ()
    refers_to: tuple[type[Type], ...] = ()
    limits: str = ""
    default: str | None = None  # as a spec writes it, where the validated value no longer shows that


class Arguments(BaseModel):
    """Named, typed arguments. Positional ones fill the fields in order."""

    model_config = ConfigDict(strict=True, frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    @classmethod
    def fields_by_name(cls) -> dict[str, FieldInfo]:
        """By the names that a spec uses."""
        return {field.alias or name: field for name, field in cls.model_fields.items()}


@dataclass(frozen=True, eq=False)
class Dimension:
    """Units that measure one thing, and what each is worth. The empty unit stands for a bare number."""

    name: str
    units: Mapping[str, float]
    example: str
    whole: bool = False

    def worth(self, unit: str) -> float | None:
        """Of a unit in the parser's lower case."""
        return next((worth for own, worth in self.units.items() if own.lower() == unit), None)

    def __call__(self, value: Any) -> float:
        if isinstance(value, int | float) and not isinstance(value, bool):
            value = Quantity(value, "")
        if not isinstance(value, Quantity):
            raise Mistake(f"this must be {self.name}", f"write it like `{self.example}`")
        if (worth := self.worth(value.unit)) is None:
            if not value.unit:
                raise Mistake(f"{self.name} needs a unit", f"write it like `{self.example}`")
            raise Mistake(f"`{value.unit}` is not a unit of {self.name}", suggest(value.unit, filter(None, self.units)))
        amount = value.value * worth
        if abs(amount) > 1e15:
            raise Mistake("this number is too large", f"write it like `{self.example}`")
        return round(amount) if self.whole else round(amount, 12)


SIZE = Dimension("a size", {"B": 1, "KiB": 1 << 10, "MiB": 1 << 20, "kB": 10**3, "MB": 10**6}, "64 KiB", whole=True)
DURATION = Dimension("a duration", {"us": 1, "ms": 1e3, "s": 1e6, "min": 6e7, "h": 3.6e9}, "10 ms", whole=True)
RATE = Dimension("a rate", {"/h": 1, "/s": 3600, "/min": 60, "/day": 1 / 24}, "1/h")
SHARE = Dimension("a share", {"": 1, "%": 0.01}, "95%")
FREQUENCY = Dimension("a frequency", {"Hz": 1, "kHz": 1e3, "MHz": 1e6, "GHz": 1e9}, "400 MHz", whole=True)
BIT_RATE = Dimension("a bit rate", {"bit/s": 1, "kbit/s": 1e3, "Mbit/s": 1e6}, "500 kbit/s", whole=True)
COUNT = Dimension("a count", {"": 1}, "5_000")
DIMENSIONS = (SIZE, DURATION, RATE, SHARE, FREQUENCY, BIT_RATE)
UNITS = tuple(unit for dimension in DIMENSIONS for unit in dimension.units if unit)
_SPELLINGS = {unit.lower(): unit for unit in UNITS}

Bytes = Annotated[int, BeforeValidator(SIZE), Field(gt=0)]
Microseconds = Annotated[int, BeforeValidator(DURATION), Field(gt=0)]
PerHour = Annotated[float, BeforeValidator(RATE), Field(ge=0)]
Share = Annotated[float, BeforeValidator(SHARE), Field(ge=0, le=1)]
Hertz = Annotated[int, BeforeValidator(FREQUENCY), Field(gt=0)]
BitsPerSecond = Annotated[int, BeforeValidator(BIT_RATE), Field(gt=0)]
Seed = Annotated[int, Field(ge=0, lt=1 << 31)]


def as_written(node: syntax.Value) -> str:
    """With its unit in the usual letter case, which the parser drops."""
    return str(
        replace(node, unit=_SPELLINGS.get(node.unit, node.unit))
        if isinstance(node, syntax.Number) and node.unit
        else node
    )


def _as_list(value: Any) -> Any:
    return value if isinstance(value, list) else [value]


OneOrMany = BeforeValidator(_as_list)
