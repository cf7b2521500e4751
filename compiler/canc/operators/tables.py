"""Tables as data: their sources, and the encoder that takes features from them."""

from __future__ import annotations

from abc import abstractmethod
from typing import TYPE_CHECKING, Annotated, ClassVar, Self

from pydantic import AfterValidator, Field, PlainValidator, model_validator

from canc.encoding import Column
from canc.language.arguments import Form, Mistake, OneOrMany, Seed, Word
from canc.language.operator import FixedEncoder, Operator, nested
from canc.language.types import Features, Traffic
from canc.operators.encoders import Fields
from canc.operators.sources import FilePattern, Source
from canc_runtime.errors import CancError

if TYPE_CHECKING:
    from collections.abc import Iterator

    import polars as pl

    from canc.traffic.capture import Recording


def _name(value: object) -> str:
    if not isinstance(value, str) or not value.strip():
        raise Mistake("this must name a column", 'write its header, like `voltage` or `"Flow Duration"`')
    return value.strip().lower()


def _cell(value: object) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    if not isinstance(value, str | int | float) or not str(value).strip():
        raise Mistake("this must be what a cell holds", 'write text in quotes, like "B0005", or a number with no unit')
    return str(int(value) if isinstance(value, float) and value.is_integer() else value).strip().lower()


Name = Annotated[str, PlainValidator(_name), Form("a column's name")]
Cell = Annotated[str, PlainValidator(_cell), Form("a string or a number")]
Cells = Annotated[list[Cell], OneOrMany, Field(min_length=1)]


class Rows(Operator):
    """The rows in which `column` holds one of `values`."""

    keyword: ClassVar = "rows"
    column: Name = Field(description="the column to look at")
    values: Cells = Field(description="what it may hold")


class Merge(Operator):
    """Gives these labels one class. With a single label, it renames."""

    keyword: ClassVar = "merge"
    name: Cell = Field(description="the class")
    labels: Cells = Field(description="the labels that join it")


RowPicks = Annotated[list[Annotated[Rows, nested(Rows, 'a choice such as `rows(cell, "B0005")`')]], OneOrMany]
Merges = Annotated[list[Annotated[Merge, nested(Merge, 'a class such as `merge("dos", ["hulk"])`')]], OneOrMany]


class TableSource(Source):
    """What one source says of `label`, `group`, `normal` and `classes` holds for every table of the spec."""

    if TYPE_CHECKING:
        label: str | None
        group: list[str]
        keep: list[Rows]
        drop: list[Rows]
        normal: list[str]
        classes: list[Merge]

    def recordings(self) -> Iterator[Recording]:
        raise CancError("this needs frames, and the spec's data is tables")

    @abstractmethod
    def origins(self) -> dict[object, str]:
        """A key for each whole table, equal where two sources read the same one, and its name."""

    @abstractmethod
    def read(self, name: str, text: list[str]) -> pl.DataFrame:
        """One of the origins, whole. The columns in `text` need not be numbers."""

    def identities(self) -> dict[object, str]:
        """Only the overlaps that show without reading. Loading finds the rest."""
        if len(self.keep) == 1 and not self.drop:
            (pick,) = self.keep
            return {
                (origin, pick.column, value): f"{pick.column} {value} of {name}"
                for origin, name in self.origins().items()
                for value in pick.values
            }
        return {(origin, repr((self.keep, self.drop))): name for origin, name in self.origins().items()}


class Table(TableSource):
    """The CSV or Parquet tables that a path or a glob pattern names."""

    keyword: ClassVar = "table"
    path: FilePattern = Field(description="the tables, relative to the spec")
    label: Name | None = Field(None, description="the column to predict; `label` unless a source names one")
    group: Annotated[list[Name], OneOrMany] = Field([], description="rows that agree in these are one recording")
    keep: RowPicks = Field(default=[], description="only the rows that match each of these are taken")
    drop: RowPicks = Field(default=[], description="rows to leave out")
    normal: Annotated[list[Cell], OneOrMany] = Field([], description="labels that mean no attack")
    classes: Merges = Field(default=[], description="labels to join or rename")

    def origins(self) -> dict[object, str]:
        return self.path.identities()

    def read(self, name: str, text: list[str]) -> pl.DataFrame:
        from canc_runtime.tables import read_table

        return read_table(self.path.paths[name], text)


class SimulateBatteries(TableSource):
    """Discharge cycles of simulated lithium cells that age, each labelled with its capacity."""

    keyword: ClassVar = "simulate_batteries"
    cells: Annotated[int, Field(ge=1, le=50)] = Field(default=4, description="how many cells")
    cycles: Annotated[int, Field(ge=1, le=500)] = Field(default=100, description="discharges of each cell")
    seed: Seed = Field(0, description="picks the cells")

    if not TYPE_CHECKING:
        label: ClassVar = "capacity"
        group: ClassVar = ["cell", "cycle"]
        keep: ClassVar = []
        drop: ClassVar = []
        normal: ClassVar = []
        classes: ClassVar = []

    def origins(self) -> dict[object, str]:
        return {self: f"simulate_batteries({self.cells}, {self.cycles}, seed = {self.seed})"}

    def identities(self) -> dict[object, str]:
        return {self.seed: f"the first simulated cell of seed {self.seed}"}

    def read(self, name: str, text: list[str]) -> pl.DataFrame:
        from canc.tables.batteries import simulate_batteries

        return simulate_batteries(self.cells, self.cycles, self.seed)


class Difference(Operator):
    """A column's rise since the row before, in the same group. It is missing in a group's first row."""

    keyword: ClassVar = "step"
    column: Name = Field(description="the column that rises")


def _feature(value: object) -> str | Difference | None:
    if isinstance(value, Difference):
        return value
    return None if isinstance(value, Word) and value == "all" else _name(value)


_Feature = Annotated[
    str | Difference | None,  # None stands for `all`
    PlainValidator(_feature),
    Form("a column's name, `step(...)` or `all`", ("all",), ("step",), default="all"),
]


def _distinct(names: list[str | Difference | None]) -> list[str | Difference | None]:
    return list(dict.fromkeys(names))


class Columns(FixedEncoder):
    """A table's columns of numbers. On frames, every field."""

    keyword: ClassVar = "columns"
    names: Annotated[
        list[_Feature],
        OneOrMany,
        Field(min_length=1, description="the features, in order"),
        AfterValidator(_distinct),
    ] = [None]
    without: Annotated[list[Name], OneOrMany] = Field([], description="columns that `all` leaves out")
    every: Annotated[float, Field(gt=0)] | None = Field(None, description="take a row this often, in rows or in `of`")
    of: Name | None = Field(None, description="the time column that `every` is measured in")
    first: Annotated[int, Field(ge=1)] | None = Field(None, description="take only this many rows of a group")

    @model_validator(mode="after")
    def _every_has_a_measure(self) -> Self:
        if self.of and not self.every:
            raise Mistake("`of` says what `every` is measured in", "add `every = ...`")
        if self.every and not self.of and not float(self.every).is_integer():
            raise Mistake("without `of`, `every` counts rows", "write a whole number, or add `of = time`")
        if self.without and None not in self.names:
            raise Mistake("`without` applies to `all`", "take those columns out of the list")
        return self

    @property
    def suits_frames(self) -> bool:
        return self.names == [None] and not (self.without or self.every or self.first)

    @property
    def named(self) -> list[str]:
        """The columns that it asks for by name."""
        return [name.column if isinstance(name, Difference) else name for name in (*self.names, self.of) if name]

    def columns(self) -> list[Column]:
        return Fields(names=["gap", "id", "length", "payload"]).columns()

    def result(self, input: Traffic) -> Features:
        return Features((None if None in self.names else len(self.names),), missing=True)
