"""The blocks that hold plain settings."""

from __future__ import annotations

import re
from typing import Annotated, ClassVar, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, ValidationInfo, model_validator

from canc.language.arguments import SHARE, Arguments, BitsPerSecond, Bytes, Hertz, Mistake, OneOrMany, PerHour, Seed
from canc.language.data_kinds import require_suited
from canc.language.operator import Operator, Scope, nested
from canc.lower.goals import Optimize
from canc.operators.sources import ExistingFile, SourceArgument
from canc.operators.tables import TableSource

MAX_BUSES = 32

Precision = Literal["float", "int8", "int16"]


def _channel(value: object) -> object:
    return f"can{value}" if isinstance(value, int) and not isinstance(value, bool) else value


ChannelNames = Annotated[list[Annotated[str, BeforeValidator(_channel)]], OneOrMany]
Sources = Annotated[list[SourceArgument], OneOrMany, Field(min_length=1)]


class Split(Operator):
    """Takes the test data out of the training sources."""

    test: Annotated[float, BeforeValidator(SHARE), Field(gt=0, le=0.9)] = 0.25


class RandomSplit(Split):
    """Deals single frames or rows out at random, as many papers do. Neighbours then sit on both sides."""

    keyword: ClassVar = "random"


class TailSplit(Split):
    """Tests on the end of each table: its last groups, or else the last rows of each class."""

    keyword: ClassVar = "tail"


class Data(Arguments):
    train: Sources
    validate_: Sources = Field([], alias="validate")
    test: Sources = []
    drop_channels: ChannelNames = []
    holdout: Annotated[float, BeforeValidator(SHARE), Field(gt=0, le=0.5)] = 0.2
    split: Annotated[Split | None, nested(Split, "a split such as `random(test = 25%)`")] = None

    @model_validator(mode="after")
    def _split_stands_alone(self) -> Self:
        if self.split and (self.validate_ or self.test):
            raise Mistake("a `split` makes its own validation and test data", "list every source under `train`")
        return self

    @model_validator(mode="after")
    def _splits_are_disjoint(self) -> Self:
        owners: dict[object, str] = {}
        for split, sources in self.splits.items():
            for source in sources:
                for identity, name in source.identities().items():
                    if owners.setdefault(identity, split) != split:
                        cause = f"{name} is in both `{owners[identity]}` and `{split}`"
                        raise Mistake(cause, "keep it in one: a figure measured on data that was learned means nothing")
        return self

    @model_validator(mode="after")
    def _one_kind_of_data(self) -> Self:
        if self.tables and len(self.tables) < sum(map(len, self.splits.values())):
            raise Mistake("tables and frames do not mix in one spec", 'a bare path is frames; write `table("path")`')
        if self.tables and self.drop_channels:
            raise Mistake("a table has no channels", "leave rows out with `table(..., drop = rows(...))`")
        if not self.tables and isinstance(self.split, TailSplit):
            raise Mistake("`tail` splits tables, and the data is frames", "list later captures under `test`")
        return self

    @model_validator(mode="after")
    def _tables_agree(self) -> Self:
        for setting in ("label", "group"):
            if len({str(stated) for source in self.tables if (stated := getattr(source, setting))}) > 1:
                raise Mistake(f"the tables differ in `{setting}`", "state it once: it holds for every table")
        for label, name in self._renamings():
            if self.renamed[label] != name:
                raise Mistake(f"label {label!r} is both `{name}` and `{self.renamed[label]}`", "give it one class")
        return self

    @model_validator(mode="after")
    def _suits_what_is_declared_above(self, info: ValidationInfo) -> Self:
        if isinstance(scope := info.context, Scope):
            scope.data = self
            for pipeline in scope.declared.values():
                for step, result in zip(pipeline.steps, pipeline.types, strict=True):
                    if pipeline.kind != "generator":
                        require_suited(step, result, self)
        return self

    @property
    def tables(self) -> list[TableSource]:
        """Empty where the data is frames."""
        return [source for sources in self.splits.values() for source in sources if isinstance(source, TableSource)]

    @property
    def label(self) -> str:
        return next((source.label for source in self.tables if source.label), "label")

    @property
    def group(self) -> list[str]:
        return next((source.group for source in self.tables if source.group), [])

    @property
    def renamed(self) -> dict[str, str]:
        """The class of each label that is not its own."""
        return {"benign": "normal", **dict(self._renamings())}

    def _renamings(self) -> list[tuple[str, str]]:
        merged = [(label, merge.name) for source in self.tables for merge in source.classes for label in merge.labels]
        return [*((label, "normal") for source in self.tables for label in source.normal), *merged]

    @property
    def splits(self) -> dict[str, list[SourceArgument]]:
        return {"train": self.train, "validate": self.validate_, "test": self.test}


class Bus(Arguments):
    channel: ChannelNames = Field([], description="its names in logs, beside its own")
    dbc: ExistingFile | None = None
    bit_rate: BitsPerSecond | None = None
    data_bit_rate: BitsPerSecond | None = Field(None, description="of a CAN FD frame's data phase")

    @model_validator(mode="after")
    def _data_phase_is_faster(self) -> Self:
        if self.data_bit_rate and not self.bit_rate:
            raise Mistake("`data_bit_rate` needs `bit_rate` too", "add the nominal rate: `bit_rate = 500 kbit/s`")
        if self.data_bit_rate and self.bit_rate and self.data_bit_rate < self.bit_rate:
            raise Mistake("`data_bit_rate` is below `bit_rate`", "swap them: the data phase is the faster one")
        return self


class Alarm(Arguments):
    false_alarms: PerHour = 1.0
    events_per_second: Annotated[int, Field(ge=10, le=10_000)] = 50


class Budget(Arguments):
    flash: Bytes | None = None
    ram: Bytes | None = None
    step_instructions: Annotated[int, Field(gt=0)] | None = None
    clock: Hertz | None = None
    load: Annotated[float, BeforeValidator(SHARE), Field(gt=0, le=1)] | None = None
    cycles_per_instruction: Annotated[float, Field(ge=0.5, le=100)] | None = None

    @model_validator(mode="after")
    def _load_has_a_clock(self) -> Self:
        if (self.load or self.cycles_per_instruction) and not self.clock:
            raise Mistake("the load cannot be estimated without `clock`", "add the processor's: `clock = 400 MHz`")
        return self


def c_prefix(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]{0,30}", name) or re.match(r"canc($|_)|std(int|bool|def)$", name.lower()):
        hint = "use a letter and then up to 30 letters, digits or underscores; `canc` and C's header names are taken"
        raise Mistake(f"{name!r} cannot start the names of C functions", hint)
    return str(name)


class Build(Arguments):
    seed: Seed = 0
    prefix: Annotated[str, AfterValidator(c_prefix)] = "detector"
    optimize: Optimize = "speed"
    precision: Precision = "float"
