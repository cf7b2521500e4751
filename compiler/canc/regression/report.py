"""What `canc test` found."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:
    from canc_runtime.artifact import Artifact

EXPECT, AGREEMENT, RECORD = "expect", "agreement", "record"


@dataclass(frozen=True)
class Outcome:
    kind: str
    name: str  # the same from run to run, so that a CI server can follow it
    status: Literal["pass", "FAIL", "skip"]
    finding: str
    details: tuple[str, ...] = ()
    measured: float | None = None
    target: str = ""

    @property
    def passed(self) -> bool:
        return self.status == "pass"

    def __str__(self) -> str:
        return "\n        ".join([f"{self.status}  {self.name}  ({self.finding})", *self.details])


@dataclass(frozen=True)
class Report:
    outcomes: list[Outcome]
    artifacts: dict[str, Artifact] = field(default_factory=dict)  # by target, if they were kept

    @property
    def passed(self) -> bool:
        return all(outcome.status != "FAIL" for outcome in self.outcomes)

    def of_kind(self, kind: str) -> list[Outcome]:
        return [outcome for outcome in self.outcomes if outcome.kind == kind]

    def __str__(self) -> str:
        targets = dict.fromkeys(outcome.target for outcome in self.outcomes)
        texts = {target: _text([each for each in self.outcomes if each.target == target]) for target in targets}
        return "\n\n".join(f"{target}:\n" * (len(texts) > 1) + text for target, text in texts.items())


def _text(outcomes: list[Outcome]) -> str:
    absent = [each for each in outcomes if each.kind != EXPECT and each.status == "skip"]
    expected = [each for each in outcomes if each.kind == EXPECT and each.status != "skip"]
    summary = [f"{sum(each.passed for each in expected)} of {len(expected)} expectations hold"]
    summary += [f"FAILED: {each.name}" for each in outcomes if each.kind != EXPECT and each.status == "FAIL"]
    summary += dict.fromkeys(each.finding for each in absent)
    return "\n".join([*(str(each) for each in outcomes if each not in absent), "; ".join(summary)])
