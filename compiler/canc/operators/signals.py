"""Operators for models of signals' values over time."""

from __future__ import annotations

import warnings
from typing import TYPE_CHECKING, Annotated, ClassVar

from pydantic import Field, PlainValidator, ValidationInfo

from canc.encoding import Encoding
from canc.language.arguments import Form, Microseconds, Mistake, Share, Word
from canc.language.operator import Encoder, Scope, Transform
from canc.language.types import Features, Scores, Traffic
from canc_runtime.errors import ModelError, Note

if TYPE_CHECKING:
    from canc.export.graph import Graph
    from canc.rule_stage import RuleContext
    from canc.signals.recorded import Recorded
    from canc.traffic.capture import Capture
    from canc.train.examples import Examples, Session

_MOST_SIGNALS = 256


def _count_or_names(value: object) -> int | list[str]:
    names = [value] if isinstance(value, str) else value
    if isinstance(names, list) and all(isinstance(name, str) for name in names):
        if repeated := [name for name in names if names.count(name) > 1]:
            raise Mistake(f'"{repeated[0]}" is named twice', "name each signal once")
        if 1 <= len(names) <= _MOST_SIGNALS:
            return [str(name) for name in names]
    elif type(value) is int and 1 <= value <= _MOST_SIGNALS:
        return value
    hint = 'write `signals(20)` or `signals(["EngineSpeed", "1A0 23|16@0+"])`'
    raise Mistake(f"this must be a count of 1 to {_MOST_SIGNALS} signals, or a list of as many names", hint)


class Signals(Encoder):
    """The latest raw value of some signals, once a period. Given a count, it chooses them."""

    keyword: ClassVar = "signals"
    by_the_clock: ClassVar = True
    watch: Annotated[
        int | list[str], PlainValidator(_count_or_names), Form(f"a count or a list of names, up to {_MOST_SIGNALS}")
    ] = Field(description="how many signals to choose, or which")
    period: Annotated[Microseconds, Field(ge=1000, le=60_000_000)] = Field(50_000, description="the time between rows")
    explained: Share = Field(0, description="the least share of a chosen signal's movement that the others give")

    @property
    def width(self) -> int:
        return self.watch if isinstance(self.watch, int) else len(self.watch)

    def result(self, input: Traffic) -> Features:
        if self.explained and isinstance(self.watch, list):
            raise Mistake("`explained` guides the choice of signals, and these are named", "give a count, or drop it")
        return Features((self.width,))

    def watched(self, captures: list[Capture], context: RuleContext) -> list[Recorded]:
        from canc.signals.catalog import named_signal, physical_signals
        from canc.signals.choice import choose
        from canc.signals.recorded import Drive

        drives = [Drive(capture, self.period) for capture in captures]
        if isinstance(self.watch, list):
            return [named_signal(name, drives, context) for name in self.watch]
        found = physical_signals(drives, context)
        chosen = choose(found, self.watch, self.explained)
        rule = f"move and are {self.explained:.0%} explained by the others" if self.explained else "move"
        tally = f"of the {len(found)} physical signals in the normal training frames {rule}"
        if not chosen:
            remedy = "lower `explained`" if self.explained and found else "train on a longer drive"
            raise ModelError(f"none {tally}; {remedy}, or name the signals")
        if (spare := self.watch - len(chosen)) > 0:
            message = f"only {len(chosen)} {tally}, so `signals({self.watch})` leaves {spare} of its columns zero"
            warnings.warn(message, Note, stacklevel=2)
        return chosen

    def fit(self, captures: list[Capture], context: RuleContext, stage: str) -> Encoding:
        from canc.signals.code import encoding

        return encoding(self.watched(captures, context), self.width, self.period, stage)


def _aim(value: object, info: ValidationInfo) -> Signals:
    assert isinstance(info.context, Scope)
    if isinstance(value, Word):
        value = info.context.find(value, (Features, Scores), "an encoding or a model").steps[0]
    if not isinstance(value, Signals):
        raise Mistake("this must say which signals to attack", "write `signals(...)`, or name what starts with it")
    return value


Aim = Annotated[
    Signals | None,
    PlainValidator(_aim),
    Form("`signals(...)`, or the name of what starts with it", operators=("signals",), refers_to=(Features, Scores)),
]


class Center(Transform):
    """Leaves only how each channel moves within its window, whatever its level, at a deviation of 1 overall."""

    keyword: ClassVar = "center"

    def result(self, input: Features) -> Features:
        if not input.windowed or len(input.shape) != 2:
            raise Mistake(
                f"`center` takes a window of rows, and here it gets {input}", "put it straight after `window`"
            )
        if input.missing:
            raise Mistake("`center` cannot take missing values", "put `impute()` in front")
        return input

    def fit(self, train: Examples, validation: Examples, graph: Graph, session: Session) -> None:
        import numpy as np

        variances = train.rows.var(axis=1, dtype=float).mean(axis=0)
        deviation = np.sqrt(variances[variances > 0].mean()) if variances.any() else 1.0
        windows = graph.value
        means = graph.add("ReduceMean", windows, np.array([1], np.int64))
        graph.add("Mul", graph.add("Sub", windows, means), 1 / deviation)
