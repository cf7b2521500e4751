"""What a trial measured, and the order of trials."""

from __future__ import annotations

import math
from dataclasses import dataclass, field

from canc.language.space import Point
from canc.tuning.objective import ERRORS

_TIE_BREAKERS = ("instructions", "flash_bytes", "ram_bytes")


@dataclass(frozen=True)
class Trial:
    number: int
    point: Point
    values: dict[str, str]  # the point as the spec spells it
    score: float | None = None
    figures: dict[str, float] = field(default_factory=dict)
    limits: dict[str, float] = field(default_factory=dict)  # on those figures that have one
    failure: str | None = None

    @property
    def excess(self) -> dict[str, float]:
        over = {name: self.figures[name] - limit for name, limit in self.limits.items()}
        return {name: amount for name, amount in over.items() if amount > 0}

    @property
    def fits(self) -> bool:
        return self.failure is None and not self.excess

    @property
    def constraints(self) -> dict[str, float]:
        """Above zero where a budget is broken. Ratios, so that bytes do not drown out false alarms."""
        return {name: math.log((1 + self.figures[name]) / (1 + limit)) for name, limit in self.limits.items()}


def ranked(trials: list[Trial], metric: str) -> list[Trial]:
    """Those that fit by score and then by cost, the rest by how near they come, and failures last."""
    sign = 1 if metric in ERRORS else -1

    def order(trial: Trial) -> tuple[float, ...]:
        if trial.score is None:
            return math.inf, trial.number
        violation = sum(amount for amount in trial.constraints.values() if amount > 0)
        return violation, sign * trial.score, *(trial.figures.get(cost, 0) for cost in _TIE_BREAKERS), trial.number

    return sorted(trials, key=order)
