"""Operators that even out the classes of the training rows.

A classifier takes them by declaring `balance: Balance = []`. Its `fit` then gets the balanced rows and their weights.
"""

from __future__ import annotations

from abc import abstractmethod
from typing import TYPE_CHECKING, Annotated, ClassVar, Self

from pydantic import Field, model_validator

from canc.language.arguments import Mistake, OneOrMany
from canc.language.operator import Operator, nested

if TYPE_CHECKING:
    from canc.train.examples import Examples

_Count = Annotated[int, Field(ge=1, le=400_000)]
_Classes = Annotated[list[str], OneOrMany]
_Target = Annotated[_Count | None, Field(description="rows for each class; their mean number unless it is given")]
_Changed = Annotated[_Classes, Field(description="the classes to change; all unless they are given")]


class Balancer(Operator):
    @abstractmethod
    def apply(self, train: Examples, seed: int) -> Examples:
        """A class with no rows stays empty."""


Balance = Annotated[
    list[Annotated[Balancer, nested(Balancer, "a way to balance classes")]],
    OneOrMany,
    Field(description="ways to even out the classes, applied in order"),
]


class ClassWeights(Balancer):
    """Gives each class the same weight in total, or gives the rows of the named classes the weights listed."""

    keyword: ClassVar = "class_weights"
    classes: _Classes = Field(default=[], description="the classes that get `weights`; the others get 1")
    weights: Annotated[list[Annotated[float, Field(ge=1e-6, le=1e6)]], OneOrMany] = Field(
        default=[], description="the weight of a row, for each of `classes`"
    )

    @model_validator(mode="after")
    def _one_weight_a_class(self) -> Self:
        if len(self.classes) != len(self.weights):
            raise Mistake("each class needs one weight", 'write it like `class_weights(["spoof", "fuzz"], [5, 2])`')
        return self

    def apply(self, train: Examples, seed: int) -> Examples:
        from canc.train.balancing import weigh_classes

        return weigh_classes(train, dict(zip(self.classes, self.weights, strict=True)))


class SampleWeights(Balancer):
    """Gives each class the same weight in total, and within a class each distinct row, however often it repeats."""

    keyword: ClassVar = "sample_weights"

    def apply(self, train: Examples, seed: int) -> Examples:
        from canc.train.balancing import weigh_distinct_rows

        return weigh_distinct_rows(train)


class Undersample(Balancer):
    """Keeps `count` random rows of each class that has more."""

    keyword: ClassVar = "undersample"
    count: _Target = None
    classes: _Changed = []

    def apply(self, train: Examples, seed: int) -> Examples:
        from canc.train.balancing import undersample

        return undersample(train, self.count, self.classes, seed)


class Oversample(Balancer):
    """Repeats random rows of each class that has fewer than `count`."""

    keyword: ClassVar = "oversample"
    count: _Target = None
    classes: _Changed = []

    def apply(self, train: Examples, seed: int) -> Examples:
        from canc.train.balancing import oversample

        return oversample(train, self.count, self.classes, seed)


class Smote(Balancer):
    """Fills each class up to `count` with rows between neighbours, and undersamples those above `most`."""

    keyword: ClassVar = "smote"
    count: _Target = None
    most: _Count | None = Field(None, description="the most rows of a class; `count` unless it is given")
    neighbours: Annotated[int, Field(ge=1, le=100)] = Field(
        default=5, description="how many nearest rows a new one can lie towards"
    )
    classes: _Changed = []

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        if self.count and self.most and self.most < self.count:
            raise Mistake("`most` is below `count`", "raise it, or leave it out to give every class `count` rows")
        return self

    def apply(self, train: Examples, seed: int) -> Examples:
        from canc.train.balancing import mean_class_size, smote, undersample

        count = self.count or min(mean_class_size(train), self.most or len(train.rows))
        fewer = undersample(train, self.most or count, self.classes, seed)
        return smote(fewer, count, self.classes, self.neighbours, seed)
