"""What suits frames and what suits tables. A spec's data is one or the other."""

from __future__ import annotations

from typing import TYPE_CHECKING

from canc.language.arguments import Mistake
from canc.language.operator import Step
from canc.language.types import Traffic, Type, Values
from canc.operators.tables import Columns

if TYPE_CHECKING:
    from canc.language.blocks import Data


def require_suited(step: Step, result: Type, data: Data) -> None:
    """For a step of a detector or an encoding. Generators are exempt: on tables they are not run."""
    tables = bool(data.tables)
    if tables and isinstance(step, Columns):
        for column in step.named:
            if column in (data.label, *data.group):
                role = "the label" if column == data.label else "part of `group`"
                raise Mistake(f"column {column!r} is {role}, and so cannot be a feature", "take it out of `columns`")
    if tables and step.takes is Traffic and not isinstance(step, Columns):
        raise Mistake(
            f"`{step.keyword}` needs frames, and the data is tables",
            "on tables, start with `columns()` and end with a learner",
        )
    if not tables and isinstance(step, Columns) and not step.suits_frames:
        raise Mistake(
            "`columns` takes arguments only on tables, and the data is frames",
            "write `columns()` for every field, or choose some with `fields([...])`",
        )
    if not tables and isinstance(result, Values):
        raise Mistake(
            f"`{step.keyword}` predicts a column of a table, and the data is frames",
            'use a classifier, or train on `table("file.csv", label = ...)`',
        )
