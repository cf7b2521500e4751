"""Operators and blocks described as data, from their definitions. The manual and the editor both read it."""

from __future__ import annotations

import functools
import inspect
from dataclasses import dataclass
from typing import get_type_hints

from canc.language.argument_forms import Argument, describe_arguments
from canc.language.arguments import Arguments
from canc.language.block_kinds import BLOCKS
from canc.language.blocks import Split
from canc.language.operator import Encoder, Generator, Learner, Rules, Step, operators
from canc.language.ranges import ChoiceCall, RangeCall
from canc.language.types import Scores, Values
from canc.operators.balancing import Balancer
from canc.operators.generators import LearnedGenerator
from canc.operators.layers import Layer
from canc.operators.sources import Source

# An operator belongs to the first group that has one of its classes.
GROUPS: dict[str, tuple[type[Arguments], ...]] = {
    "Sources and splits": (Source, Split),
    "Generators": (Generator, LearnedGenerator),
    "Rules": (Rules,),
    "Encoders": (Encoder,),
    "Learners": (Learner,),
    "Transforms": (Step,),
    "Layers": (Layer,),
    "Balancing": (Balancer,),
    "Ranges": (RangeCall, ChoiceCall),
    "Parts of arguments": (Arguments,),
}
BLOCK_GROUP = "Blocks"


@dataclass(frozen=True)
class Entry:
    name: str
    group: str
    doc: str
    arguments: tuple[Argument, ...]  # in the order in which they may go without names
    takes: str | None = None  # both None unless it is a step of a pipeline
    gives: str | None = None
    label: str = ""  # what a block has ahead of its brace

    @property
    def signature(self) -> str:
        if self.group == BLOCK_GROUP:
            return " ".join(filter(None, [self.name, self.label, "{ ... }"]))
        return f"{self.name}({', '.join(map(str, self.arguments))})"

    @property
    def summary(self) -> str:
        return f"{self.doc} It takes {self.takes}, and gives {self.gives}." if self.takes else self.doc

    def markdown(self) -> str:
        return f"`{self.signature}`\n\n{self.summary}"


@functools.cache
def operator_entries() -> dict[str, Entry]:
    models: dict[str, type[Arguments]] = {**operators(), "range": RangeCall, "choice": ChoiceCall}
    return {name: _operator_entry(name, model) for name, model in models.items()}


@functools.cache
def block_entries() -> dict[str, Entry]:
    """Those of a spec."""
    return {
        name: block_entry(name, kind.settings, kind.label)
        if kind.settings
        else Entry(name, BLOCK_GROUP, kind.meaning, ())
        for name, kind in BLOCKS.items()
    }


def block_entry(name: str, model: type[Arguments], label: str) -> Entry:
    settings = tuple(setting for setting in describe_arguments(model) if setting.name != label.lower())
    return Entry(name, BLOCK_GROUP, _doc(model), settings, label=label)


def _operator_entry(name: str, model: type[Arguments]) -> Entry:
    group = next(group for group, roles in GROUPS.items() if issubclass(model, roles))
    flow = (model.takes.noun, _gives(model)) if issubclass(model, Step) else (None, None)
    return Entry(name, group, _doc(model), describe_arguments(model), *flow)


def _gives(step: type[Step]) -> str:
    if issubclass(step, Learner):
        return (Values if step.learns == "values" else Scores).noun
    return str(get_type_hints(step.result)["return"].noun)


def _doc(model: type[Arguments]) -> str:
    return " ".join(inspect.cleandoc(model.__doc__ or "").split())
