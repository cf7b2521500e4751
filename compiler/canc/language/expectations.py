"""The `expect` block: claims about the compiled artifact that `canc test` checks."""

from __future__ import annotations

import operator
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from canc.language.arguments import COUNT, RATE, SHARE, SIZE, AlreadyReported, Dimension, Mistake, as_written
from canc.language.binding import Binder
from canc.language.types import Values
from canspec import syntax
from canspec.diagnostics import suggest

if TYPE_CHECKING:
    from canc.evaluate.detection import Detection
    from canc.language.operator import Pipeline

_COMPARISONS = {"<": operator.lt, "<=": operator.le, "==": operator.eq, ">=": operator.ge, ">": operator.gt}
AMOUNT = Dimension("a number in the label's own unit", {"": 1}, "0.05")


@dataclass(frozen=True)
class Metric:
    """Read from the manifest's cost, or else measured on the test data."""

    meaning: str
    dimension: Dimension
    cost_key: str | None = None
    measure: Callable[[Detection, Any], float | None] | None = None
    takes_class: bool = False
    on_tables: Callable[[dict[str, Any], Any], float | None] | None = None
    absent: str = "instructions are not counted on {target}"  # why the cost may lack the key


def _overall(key: str) -> Callable[[dict[str, Any], None], float | None]:
    return lambda figures, _: figures.get(key)


def _of_class(key: str) -> Callable[[dict[str, Any], str | None], float | None]:
    def read(figures: dict[str, Any], name: str | None) -> float | None:
        own = figures.get("classes", {}).get(name) if name else figures.get("any_attack")
        return own[key] if own else None

    return read


METRICS = {
    "events_caught": Metric(
        "The share of attacks that raised an alarm",
        SHARE,
        measure=lambda found, name: found.share_caught(name),
        takes_class=True,
    ),
    "recall": Metric(
        "The share of attack frames or rows that were found",
        SHARE,
        measure=lambda found, name: found.recall(name),
        takes_class=True,
        on_tables=_of_class("recall"),
    ),
    "precision": Metric(
        "The share of flagged frames or rows that are attacks",
        SHARE,
        measure=lambda found, _: found.precision,
        on_tables=_of_class("precision"),
    ),
    "f1": Metric(
        "The harmonic mean of `precision` and `recall`",
        SHARE,
        measure=lambda found, _: found.f1,
        on_tables=_of_class("f1"),
    ),
    "accuracy": Metric(
        "The share of frames or rows with the right class",
        SHARE,
        measure=lambda found, _: found.classification.accuracy,
        on_tables=_overall("accuracy"),
    ),
    "macro_f1": Metric(
        "The mean of the classes' F1",
        SHARE,
        measure=lambda found, _: found.classification.macro_f1,
        on_tables=_overall("macro_f1"),
    ),
    "mae": Metric(
        "The mean absolute error of a predicted value, in the label's unit", AMOUNT, on_tables=_overall("mae")
    ),
    "window_precision": Metric(
        "`precision`, of the last window stage's windows",
        SHARE,
        measure=lambda found, _: found.last_windows.any_attack.precision,
    ),
    "window_recall": Metric(
        "`recall`, of the last window stage's windows",
        SHARE,
        measure=lambda found, _: found.last_windows.any_attack.recall,
    ),
    "window_f1": Metric(
        "`f1`, of the last window stage's windows", SHARE, measure=lambda found, _: found.last_windows.any_attack.f1
    ),
    "window_accuracy": Metric(
        "`accuracy`, of the last window stage's windows", SHARE, measure=lambda found, _: found.last_windows.accuracy
    ),
    "false_alarms": Metric(
        "False alarms over time. With `(confidence = 95%)`, the rate that the test data supports",
        RATE,
        measure=lambda found, _: found.false_alarms_per_hour,
    ),
    "flash": Metric("The artifact's code and constants", SIZE, "flash_bytes"),
    "ram": Metric("The artifact's state and stack", SIZE, "ram_bytes"),
    "instructions": Metric("The mean for a frame or an inference, counted in the emulator", COUNT, "instructions"),
    "step_bound": Metric(
        "The most instructions that one `step` can take",
        COUNT,
        "step_instructions_bound",
        absent="the build found no bound on {target}",
    ),
    "load": Metric(
        "The estimated share of the processor that saturated buses take",
        SHARE,
        "load_share",
        absent="it needs a bound, a `clock` for {target} and each bus's `bit_rate`",
    ),
}


@dataclass(frozen=True)
class Expectation:
    text: str
    metric: str
    attack: str | None
    comparison: str
    bound: float
    confidence: float | None = None  # with which the data must show that the true rate is within the bound

    def holds_for(self, measured: float | None) -> bool:
        return measured is not None and _COMPARISONS[self.comparison](measured, self.bound)


def check_expectations(block: syntax.Block, binder: Binder) -> list[Expectation]:
    expectations = []
    for entry in block.entries:
        with suppress(AlreadyReported):
            expectations.append(_check_expectation(entry, binder))
    return expectations


def require_measurable(expectations: list[Expectation], model: Pipeline) -> None:
    """A classifier would take each number in the label's column for a class."""
    for line in expectations:
        if METRICS[line.metric].dimension is AMOUNT and not isinstance(model.type, Values):
            cause = f"`{line.metric}` is for a predicted value, and `{model.name}` predicts a class"
            raise Mistake(cause, "to predict a number, end it with `regress`")


def _check_expectation(entry: syntax.Entry, binder: Binder) -> Expectation:
    if not isinstance(entry, syntax.Condition):
        raise binder.report(entry.span, "this is not a comparison", "write it like `events_caught >= 95%`")
    name, arguments = (
        (entry.left.name, entry.left.arguments) if isinstance(entry.left, syntax.Call) else (entry.left, ())
    )
    if str(name) not in METRICS:
        raise binder.report(name.span, f"canc does not measure `{name}`", suggest(str(name), METRICS))
    metric, attack, confidence = METRICS[str(name)], None, None
    if metric.dimension is AMOUNT and binder.scope.data and not binder.scope.data.tables:
        raise binder.report(name.span, f"`{name}` is for a value predicted from a table", "on frames, use `f1`")
    match arguments:
        case [syntax.Text(text=text) | syntax.Name(text=text)] if metric.takes_class:
            attack = text.lower()
        case [syntax.Setting(name=syntax.Name(text="confidence"), value=value)] if metric.dimension is RATE:
            with binder.at(value.span):
                confidence = SHARE(binder.value(value))
            if not 0.5 <= confidence < 1:
                raise binder.report(value.span, "a confidence is at least 50% and under 100%", "write it like `95%`")
        case [first, *_]:
            other = '"flood"' if metric.takes_class else "confidence = 95%" if metric.dimension is RATE else None
            hint = f"write `{name}` or `{name}({other})`" if other else f"write `{name}` alone"
            raise binder.report(first.span, f"`{name}` does not take these arguments", hint)
    with binder.at(entry.right.span):
        bound = metric.dimension(binder.value(entry.right))
    if metric.dimension is SHARE and not 0 <= bound <= 1:
        raise binder.report(entry.right.span, "a share lies between 0 and 1", "for a percentage, add `%`")
    if confidence and not (entry.comparison in ("<", "<=") and bound > 0):
        cause = "data can show with confidence only that a rate is under some limit above zero"
        raise binder.report(entry.span, cause, "write it like `false_alarms(confidence = 95%) <= 1/h`")
    return Expectation(
        f"{entry.left} {entry.comparison} {as_written(entry.right)}",
        str(name),
        attack,
        entry.comparison,
        bound,
        confidence,
    )
