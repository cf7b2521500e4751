"""The blocks that hold plain settings."""

from __future__ import annotations

import re
from typing import Annotated, ClassVar, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, ValidationInfo, model_validator

from canc.language.arguments import (
    SHARE,
    Arguments,
    BitsPerSecond,
    Bytes,
    Form,
    Hertz,
    Mistake,
    OneOrMany,
    PerHour,
    Seed,
)
from canc.language.data_kinds import require_suited
from canc.language.operator import Operator, Scope, nested
from canc.lower.goals import Optimize
from canc.operators.sources import ExistingFile, SourceArgument
from canc.operators.tables import TableSource

MAX_BUSES = 32

Precision = Literal["float", "int8", "int16"]


def _channel(value: object) -> object:
    return f"can{value}" if isinstance(value, int) and not isinstance(value, bool) else value


ChannelNames = Annotated[list[Annotated[str, BeforeValidator(_channel), Form("a name or a number")]], OneOrMany]
Sources = Annotated[list[SourceArgument], OneOrMany, Field(min_length=1)]


class Split(Operator):
    """Takes the test data out of the training sources."""

    test: Annotated[float, BeforeValidator(SHARE), Field(gt=0, le=0.9)] = Field(
        default=0.25, description="the share that is tested on"
    )


class RandomSplit(Split):
    """Deals single frames or rows out at random, as many papers do. Neighbours then sit on both sides."""

    keyword: ClassVar = "random"


class TailSplit(Split):
    """Tests on the end of each table: its last groups, or else the last rows of each class."""

    keyword: ClassVar = "tail"


class Data(Arguments):
    """What is learned from and tested on. The same traffic in two splits is an error."""

    train: Sources = Field(description="what is learned from")
    validate_: Sources = Field(
        [],
        alias="validate",
        description="what thresholds are set and training is stopped on; else `holdout` of `train`",
    )
    test: Sources = Field(default=[], description="what `canc test` measures; training never sees it")
    drop_channels: ChannelNames = Field(default=[], description="channels of the logs to leave out")
    holdout: Annotated[float, BeforeValidator(SHARE), Field(gt=0, le=0.5)] = Field(
        default=0.2, description="the share that validates without `validate`: the end of each capture"
    )
    split: Annotated[Split | None, nested(Split, "a split such as `random(test = 25%)`")] = Field(
        default=None, description="takes the test and validation data out of `train`"
    )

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
    """One bus that the detector watches. Without any, the training logs' channels are the buses."""

    channel: ChannelNames = Field([], description="its names in logs, beside its own")
    dbc: ExistingFile | None = Field(default=None, description="a DBC file that describes its messages")
    bit_rate: BitsPerSecond | None = Field(default=None, description="the nominal rate, for the estimate of the load")
    data_bit_rate: BitsPerSecond | None = Field(None, description="the rate of a CAN FD frame's data phase")

    @model_validator(mode="after")
    def _data_phase_is_faster(self) -> Self:
        if self.data_bit_rate and not self.bit_rate:
            raise Mistake("`data_bit_rate` needs `bit_rate` too", "add the nominal rate: `bit_rate = 500 kbit/s`")
        if self.data_bit_rate and self.bit_rate and self.data_bit_rate < self.bit_rate:
            raise Mistake("`data_bit_rate` is below `bit_rate`", "swap them: the data phase is the faster one")
        return self


class Alarm(Arguments):
    """How often the detector may raise events."""

    false_alarms: PerHour = Field(default=1.0, description="the budget that `auto` thresholds share")
    events_per_second: Annotated[int, Field(ge=10, le=10_000)] = Field(
        default=50, description="the bound on the events that `poll` gives"
    )


class Budget(Arguments):
    """Budgets on one target. The build fails above them."""

    flash: Bytes | None = Field(default=None, description="the most code and constants; else the target's own")
    ram: Bytes | None = Field(default=None, description="the most state and stack; else the target's own")
    step_instructions: Annotated[int, Field(gt=0)] | None = Field(
        default=None, description="the most that one `step` may take, on a Cortex-M"
    )
    clock: Hertz | None = Field(default=None, description="the processor's, for the estimate of the load")
    load: Annotated[float, BeforeValidator(SHARE), Field(gt=0, le=1)] | None = Field(
        default=None, description="the most of the processor that saturated buses may take"
    )
    cycles_per_instruction: Annotated[float, Field(ge=0.5, le=100)] | None = Field(
        default=None, description="for the estimate of the load; else the target's own"
    )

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
    """How the detector is trained and compiled."""

    seed: Seed = Field(default=0, description="for everything that is random in training")
    prefix: Annotated[str, AfterValidator(c_prefix)] = Field(
        default="detector", description="starts every name in the C"
    )
    optimize: Optimize = Field(default="speed", description="what the code of trees and layers is written for")
    precision: Precision = Field(default="float", description="the numbers that networks compute with")
