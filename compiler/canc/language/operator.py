"""The roles that an operator can have, and the pipelines that operators make."""

from __future__ import annotations

import functools
import importlib
import pkgutil
import warnings
from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Protocol

from pydantic import PlainValidator, PrivateAttr, ValidationInfo

import canc.operators
from canc.encoding import Column, Encoding
from canc.language.arguments import AlreadyReported, Arguments, Mistake, Word
from canc.language.types import Attacks, Features, Findings, Scores, Traffic, Type, Values
from canc_runtime.errors import Note
from canspec.diagnostics import suggest
from canspec.syntax import Span

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

    from canc.export.graph import Graph
    from canc.language.blocks import Data
    from canc.operators.windows import Window
    from canc.rule_stage import Learned, RuleContext
    from canc.traffic.capture import Capture
    from canc.train.examples import Examples, Session

_REGISTRY: dict[str, type[Operator]] = {}


class Operator(Arguments):
    """Subclasses that set `keyword` become part of the language."""

    keyword: ClassVar[str]

    @classmethod
    def __pydantic_init_subclass__(cls, **kwargs: Any) -> None:
        if "keyword" in vars(cls):
            _REGISTRY[cls.keyword] = cls


@functools.cache
def operators(role: type[Operator] = Operator) -> Mapping[str, type[Operator]]:
    for module in pkgutil.iter_modules(canc.operators.__path__, "canc.operators."):
        importlib.import_module(module.name)
    return {keyword: cls for keyword, cls in sorted(_REGISTRY.items()) if issubclass(cls, role)}


class Step(Operator):
    """An operator that can stand in a pipeline."""

    takes: ClassVar[type[Type]] = Traffic
    follows: ClassVar[str | None] = None  # the keyword of the only step that it can come straight after
    needs_classifier: ClassVar[bool] = False  # whether it is fitted to the classes of the learner after it

    def profiles(self) -> list[Pipeline]:
        """The rule stages whose findings this step reads."""
        return []

    def layer_types(self, input: Any) -> list[Features]:
        """What each item of its `layers` gives, for an input that `result` has accepted."""
        return []

    @abstractmethod
    def result(self, input: Any) -> Type:
        """The type that comes out when `input`, one of `takes`, goes in. May raise Mistake."""


class Encoder(Step):
    """Frames to features, on the device."""

    by_the_clock: ClassVar[bool] = False  # whether its rows come once a period, and not one for each frame

    @abstractmethod
    def fit(self, captures: list[Capture], context: RuleContext, stage: str) -> Encoding:
        """The names that the encoding adds to the C start with `stage`."""


class FixedEncoder(Encoder):
    """An encoder that learns nothing."""

    @abstractmethod
    def columns(self) -> list[Column]: ...

    def fit(self, captures: list[Capture], context: RuleContext, stage: str) -> Encoding:
        return Encoding(columns=self.columns())

    def result(self, input: Traffic) -> Features:
        columns = self.columns()
        width = len(Encoding(columns=columns).features)
        binary = all(column.bits for column in columns)
        return Features((width,), missing=any(column.missing for column in columns), scaled=binary)


class Transform(Step):
    """Features to features, fitted on training rows."""

    takes: ClassVar = Features

    @abstractmethod
    def fit(self, train: Examples, validation: Examples, graph: Graph, session: Session) -> None:
        """Add the fitted transform to `graph`. Ahead of a `window`, each row is one frame of one."""


class Predictor(Protocol):
    def __call__(self, rows: NDArray[np.float32], /) -> NDArray[np.floating[Any]]: ...


class Learner(Step):
    """Features to class probabilities, or to a predicted value."""

    takes: ClassVar = Features
    # One that learns "normal" is given normal rows alone, and gives the probabilities of normal and anomaly.
    learns: ClassVar[Literal["classes", "normal", "values"]] = "classes"

    def result(self, input: Features) -> Scores | Values:
        return Values() if self.learns == "values" else Scores()

    def preparation(self, input: Features) -> list[Transform]:
        """Transforms that the learner cannot do without, if the pipeline lacks them."""
        return []

    @abstractmethod
    def fit(self, train: Examples, validation: Examples, graph: Graph, session: Session) -> Predictor:
        """Add the trained model to `graph`. Returns the training library's own predictions, to check ours against."""


class Rules(Step):
    """Frames to findings, learned from normal traffic."""

    # False if the captures change nothing that the stage decides, so that it can suit any split of them.
    learns_from_traffic: ClassVar[bool] = True
    _noted: set[str] = PrivateAttr(default_factory=set)

    def result(self, input: Traffic) -> Findings:
        return Findings()

    @abstractmethod
    def fit(self, captures: list[Capture], context: RuleContext) -> Learned:
        """The captures can hold labelled attacks, which must not be learned as normal."""

    @abstractmethod
    def load(self, json: bytes) -> Learned:
        """What `fit` gave, from its JSON."""

    def note_once(self, note: str, about: str | None = None) -> None:
        """For `load`, which a build from the cache calls too, and which one build calls more than once."""
        if (about or note) not in self._noted:
            self._noted.add(about or note)
            warnings.warn(note, Note, stacklevel=3)


class Generator(Step):
    """Captures to captures with labelled attacks in them."""

    def result(self, input: Traffic) -> Attacks:
        return Attacks()

    @abstractmethod
    def generate(self, captures: list[Capture], seed: int) -> list[Capture]: ...


@dataclass(frozen=True)
class Pipeline:
    """A checked declaration, with the encodings that it names written out."""

    kind: str
    name: str
    steps: tuple[Step, ...]
    types: tuple[Type, ...]  # what each step gives

    @property
    def type(self) -> Type:
        return self.types[-1]

    @property
    def rules(self) -> Rules:
        (rules,) = self.steps
        assert isinstance(rules, Rules)
        return rules

    @property
    def window(self) -> Window | None:
        from canc.operators.windows import Window

        return next((step for step in self.steps if isinstance(step, Window)), None)

    @property
    def judges_late(self) -> bool:
        """Whether its model runs in poll. A row that comes by the clock belongs to no one frame, like a window."""
        return bool(self.window) or (isinstance(self.steps[0], Encoder) and self.steps[0].by_the_clock)

    def __str__(self) -> str:
        steps = (f"{step.keyword}: {type}" for step, type in zip(self.steps, self.types, strict=True))
        return f"{self.kind} {self.name} = {' |> '.join(steps)}"


@dataclass
class Scope:
    """What an argument can refer to."""

    folder: Path
    declared: dict[str, Pipeline] = field(default_factory=dict)
    broken: set[str] = field(default_factory=set)  # declared with a mistake that has been reported
    later: set[str] = field(default_factory=set)
    data: Data | None = None  # once a sound `data` block has been read
    step_types: dict[Span, Type] = field(default_factory=dict)  # what each sound step or layer gives, by its place
    files: list[Path] = field(default_factory=list)  # those that arguments have named so far

    def find(self, name: object, wanted: tuple[type[Type], ...], noun: str) -> Pipeline:
        choices = {key: pipeline for key, pipeline in self.declared.items() if isinstance(pipeline.type, wanted)}
        if not isinstance(name, Word):
            raise Mistake(f"this must be the name of {noun}", "declare it above, and write its name without quotes")
        if name in choices:
            return choices[name]
        if name in self.broken:
            raise AlreadyReported
        hint = suggest(name, choices) if choices else f"declare {noun} above this line"
        if name in self.declared:
            raise Mistake(f"`{name}` gives {self.declared[name].type.noun}, and {noun} is needed here", hint)
        if name in self.later:
            raise Mistake(f"`{name}` is used before it is declared", "move its declaration above this line")
        raise Mistake(f"nothing is called `{name}`", hint)


@dataclass(frozen=True)
class Reference:
    """Validates an argument that is the name of an earlier declaration."""

    wanted: type[Type]
    noun: str

    def __call__(self, name: object, info: ValidationInfo) -> Pipeline:
        assert isinstance(info.context, Scope)
        return info.context.find(name, (self.wanted,), self.noun)


@dataclass(frozen=True)
class Nested:
    """Validates an argument that is another operator, or one of `words`. Empty parentheses may be dropped."""

    role: type[Operator]
    noun: str
    words: tuple[str, ...]

    def __call__(self, value: object, info: ValidationInfo) -> object:
        if isinstance(value, self.role) or value in self.words:
            return value
        choices = operators(self.role)
        if isinstance(value, Word) and value in choices:
            if required := [name for name, spec in choices[value].fields_by_name().items() if spec.is_required()]:
                raise Mistake(f"`{value}` needs `{required[0]}`", f"write `{value}({required[0]} = ...)`")
            return choices[value].model_validate({}, context=info.context)
        raise Mistake(f"this must be {self.noun}", suggest(value if isinstance(value, str) else "", choices))


def reference(wanted: type[Type], noun: str) -> PlainValidator:
    return PlainValidator(Reference(wanted, noun))


def nested(role: type[Operator], noun: str, *words: str) -> PlainValidator:
    return PlainValidator(Nested(role, noun, words))
