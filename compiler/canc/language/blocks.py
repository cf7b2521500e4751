"""The blocks that hold plain settings."""

from __future__ import annotations

import re
from typing import Annotated, ClassVar, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from canc.language.arguments import SHARE, Arguments, Bytes, Mistake, OneOrMany, PerHour, Seed
from canc.language.operator import Operator, nested
from canc.operators.sources import ExistingFile, SourceArgument

MAX_BUSES = 32


def _channel(value: object) -> object:
    return f"can{value}" if isinstance(value, int) and not isinstance(value, bool) else value


ChannelNames = Annotated[list[Annotated[str, BeforeValidator(_channel)]], OneOrMany]
Sources = Annotated[list[SourceArgument], OneOrMany, Field(min_length=1)]


class RandomSplit(Operator):
    """Deals single frames or rows out at random, as many papers do. Neighbours then sit on both sides."""

    keyword: ClassVar = "random"
    test: Annotated[float, BeforeValidator(SHARE), Field(gt=0, le=0.9)] = 0.25


class Data(Arguments):
    train: Sources
    validate_: Sources = Field([], alias="validate")
    test: Sources = []
    drop_channels: ChannelNames = []
    holdout: Annotated[float, BeforeValidator(SHARE), Field(gt=0, le=0.5)] = 0.2
    split: Annotated[RandomSplit | None, nested(RandomSplit, "a split such as `random(test = 25%)`")] = None

    @model_validator(mode="after")
    def _random_split_stands_alone(self) -> Self:
        if self.split and (self.validate_ or self.test):
            raise Mistake("a random split makes its own validation and test data", "list every source under `train`")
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

    @property
    def splits(self) -> dict[str, list[SourceArgument]]:
        return {"train": self.train, "validate": self.validate_, "test": self.test}


class Bus(Arguments):
    channel: ChannelNames = Field([], description="its names in logs, beside its own")
    dbc: ExistingFile | None = None


class Alarm(Arguments):
    false_alarms: PerHour = 1.0


class Budget(Arguments):
    flash: Bytes | None = None
    ram: Bytes | None = None
    step_instructions: Annotated[int, Field(gt=0)] | None = None


def c_prefix(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]{0,30}", name) or re.match(r"canc($|_)|std(int|bool|def)$", name.lower()):
        hint = "use a letter and then up to 30 letters, digits or underscores; `canc` and C's header names are taken"
        raise Mistake(f"{name!r} cannot start the names of C functions", hint)
    return str(name)


class Build(Arguments):
    seed: Seed = 0
    prefix: Annotated[str, AfterValidator(c_prefix)] = "detector"
