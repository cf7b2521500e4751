"""The cascade: the order in which stages judge a frame."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass

from canc.language.arguments import SHARE, AlreadyReported, Word
from canc.language.binding import Binder
from canc.language.operator import Pipeline
from canc.language.types import Findings, Scores, Values
from canspec import syntax
from canspec.diagnostics import suggest

RULE_TESTS = {"alert": "broken", "pass": "clean"}
_SCORE_COMPARISONS = {"alert": (">", ">="), "pass": ("<", "<=")}


@dataclass(frozen=True)
class Line:
    stage: str
    action: str  # "alert" or "pass"
    comparison: str | None = None  # of the score with the threshold; None for a rule stage
    threshold: float | None = None
    auto: bool = False

    def __str__(self) -> str:
        if self.comparison is None:
            return f"{self.stage}: {self.action} if {RULE_TESTS[self.action]}"
        threshold = "auto" if self.threshold is None else f"{self.threshold:.7g}"
        return f"{self.stage}: {self.action} if score {self.comparison} {threshold}"


def default_cascade(detectors: list[Pipeline]) -> list[Line]:
    return [
        Line(stage.name, "alert") if isinstance(stage.type, Findings) else Line(stage.name, "alert", ">", auto=True)
        for stage in detectors
    ]


def check_cascade(block: syntax.Block, binder: Binder) -> list[Line]:
    lines: list[Line] = []
    for entry in block.entries:
        with suppress(AlreadyReported):
            if not isinstance(entry, syntax.Rule):
                raise binder.report(entry.span, "this is not a cascade line", "write it like `rules: alert if broken`")
            line = _check_line(entry, binder)
            if any((line.stage, line.action) == (earlier.stage, earlier.action) for earlier in lines):
                raise binder.report(entry.span, f"`{line.stage}` has two `{line.action}` lines", "remove one of them")
            lines.append(line)
    whole = len(lines) == len(block.entries) and not binder.scope.broken
    if whole and not any(line.action == "alert" for line in lines):
        binder.report(block.kind.span, "this cascade can never alert", "add a line like `rules: alert if broken`")
    return lines


def _check_line(rule: syntax.Rule, binder: Binder) -> Line:
    action, test = rule.action.text, rule.test
    if action not in RULE_TESTS:
        raise binder.report(rule.action.span, f"a stage cannot `{action}`", suggest(action, RULE_TESTS))
    if (named := binder.scope.declared.get(rule.stage.text)) and isinstance(named.type, Values):
        raise binder.report(rule.stage.span, f"`{named.name}` predicts a value, not an attack", "remove the cascade")
    with binder.at(rule.stage.span):
        stage = binder.scope.find(Word(rule.stage.text), (Findings, Scores), "a detector")
    if isinstance(stage.type, Findings):
        if str(test) != RULE_TESTS[action]:
            hint = f"write `{Line(stage.name, action)}`"
            raise binder.report(test.span, f"`{stage.name}` is a set of rules, and cannot {action} on `{test}`", hint)
        return Line(stage.name, action)
    if action == "pass" and stage.judges_late:
        cause = f"`{stage.name}` judges after its frames have gone by, so it cannot `pass` them"
        raise binder.report(rule.action.span, cause, f"write `{stage.name}: alert if score > auto`")
    comparisons = _SCORE_COMPARISONS[action]
    hint = f"write `{action} if score {comparisons[0]} {'auto' if action == 'alert' else '0.1'}`"
    if not isinstance(test, syntax.Condition) or str(test.left) != "score" or test.comparison not in comparisons:
        raise binder.report(test.span, f"`{stage.name}` is a model, and cannot {action} on `{test}`", hint)
    if str(test.right) == "auto" and action == "alert":
        return Line(stage.name, action, ">", auto=True)
    if not isinstance(test.right, syntax.Number):
        raise binder.report(test.right.span, f"`{test.right}` is not a threshold to {action} on", hint)
    with binder.at(test.right.span):
        threshold = SHARE(binder.value(test.right))
    if not 0 < threshold < 1:
        raise binder.report(test.right.span, "a threshold lies between 0 and 1, or it splits nothing", hint)
    return Line(stage.name, action, test.comparison, threshold)
