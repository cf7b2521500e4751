"""One trial: the spec built at one point, and what that build measured."""

from __future__ import annotations

import math
import tempfile
from dataclasses import dataclass, field, replace
from pathlib import Path

from canc.building import build
from canc.language.blocks import Budget
from canc.language.checker import SpecError, check_space
from canc.language.space import Point, Space
from canc.language.spec import Spec
from canc.package.cost import memory_limits
from canc.progress import Progress
from canc.tuning.objective import METRICS, figures
from canc_runtime.errors import BudgetError, ModelError
from canc_targets.target import Target

COSTS = ("instructions", "flash_bytes", "ram_bytes")  # in the order in which they break ties
_NO_LIMIT = 10**15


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
    sign = 1 if METRICS[metric].minimise else -1

    def order(trial: Trial) -> tuple[float, ...]:
        if trial.score is None:
            return math.inf, trial.number
        violation = sum(amount for amount in trial.constraints.values() if amount > 0)
        return violation, sign * trial.score, *(trial.figures.get(cost, 0) for cost in COSTS), trial.number

    return sorted(trials, key=order)


@dataclass(frozen=True)
class Bench:
    """What every trial shares."""

    space: Space
    untuned: Spec
    target: Target
    metric: str
    progress: Progress

    def run(self, number: int, point: Point) -> Trial:
        trial = Trial(number, point, self.space.describe(point))
        try:
            _, (spec,) = check_space(self.untuned.path, self.space.text_at(point, self.untuned.source))
            with tempfile.TemporaryDirectory() as folder:
                output = Path(folder, "artifact")
                manifest = build(self._comparable(spec), self.target.name, output, progress=self.progress).manifest
        except SpecError as error:  # values that pass one by one can still clash
            return replace(trial, failure=error.diagnostics[0].cause)
        except (ModelError, BudgetError) as error:
            return replace(trial, failure=str(error))
        except (MemoryError, RuntimeError) as error:  # a library gave up on this model, and a resumed run would too
            return replace(trial, failure=f"{type(error).__name__}: {error}")
        measured = figures(manifest, self.metric)
        if self.metric not in measured:
            return replace(trial, failure=f"its {self.metric} on validation data is not a number")
        limits = {name: limit for name, limit in self._limits().items() if limit is not None and name in measured}
        return replace(trial, score=measured[self.metric], figures=measured, limits=limits)

    def _comparable(self, spec: Spec) -> Spec:
        """Every trial meets the same validation attacks. A learner holds its own generators, which stay as tuned.

        The budgets are lifted so that a trial over them is still measured.
        """
        generators = {pipeline.name: pipeline for pipeline in self.untuned.pipelines("generator")}
        unlimited = {self.target.name: Budget.model_construct(flash=_NO_LIMIT, ram=_NO_LIMIT)}
        return replace(spec, data=self.untuned.data, declared=spec.declared | generators, budgets=unlimited)

    def _limits(self) -> dict[str, float | None]:
        budget = self.untuned.budgets.get(self.target.name, Budget())
        return {
            **memory_limits(budget, self.target),
            "worst_step_instructions": budget.step_instructions,
            "false_alarms_per_hour": self.untuned.alarm.false_alarms,
        }
