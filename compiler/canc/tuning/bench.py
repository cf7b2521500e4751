"""Running a trial: the spec built at one point, under the same conditions as at every other."""

from __future__ import annotations

import math
import tempfile
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from canc.building import build
from canc.language import expectations
from canc.language.blocks import Budget, Data
from canc.language.checker import SpecError, check_space
from canc.language.space import Point, Space
from canc.language.spec import Spec
from canc.package.budgets import memory_limits
from canc.progress import Progress
from canc.tuning.objective import figures
from canc.tuning.remembering import remembering
from canc.tuning.trial import Trial
from canc_runtime.errors import BudgetError, CancError, ModelError
from canc_targets.target import Target

_NO_LIMIT = 10**15
_ALWAYS_ON = 1800  # false alarms an hour: every other second


@dataclass(frozen=True)
class Bench:
    space: Space
    untuned: Spec
    target: Target
    metric: str

    @cached_property
    def limits(self) -> dict[str, float]:
        """By the name of the figure. A winner that broke an `expect` line on cost would fail `canc test`."""
        budget = self._budget
        stated = {**memory_limits(budget, self.target), "step_instructions_bound": budget.step_instructions}
        limits: dict[str, float] = {name: limit for name, limit in stated.items() if limit}
        if budget.clock:
            limits["load_share"] = budget.load or 1.0
        for line in self.untuned.expectations:
            if (cost := expectations.METRICS[line.metric].cost_key) and line.comparison in ("<", "<="):
                below = math.nextafter(line.bound, 0) if cost == "load_share" else line.bound - 1
                limits[cost] = min(max(0, below if line.comparison == "<" else line.bound), limits.get(cost, _NO_LIMIT))
        return limits | {"false_alarms_per_hour": min(self.untuned.alarm.false_alarms, _ALWAYS_ON)}

    def run(self, number: int, point: Point, progress: Progress) -> Trial:
        trial = Trial(number, point, self.space.describe(point))
        try:
            measured = self._measure(point, progress)
        except SpecError as error:  # values that pass one by one can still clash
            return replace(trial, failure=error.diagnostics[0].cause)
        except CancError as error:
            of_model = isinstance(error, ModelError | BudgetError)
            if number == 1 and not of_model:  # the data is at fault, and every trial would say so
                raise
            return replace(trial, failure=str(error))
        except (MemoryError, RuntimeError) as error:  # a library gave up on this model, and would again on resuming
            return replace(trial, failure=f"{type(error).__name__}: {error}")
        if self.metric not in measured:
            return replace(trial, failure=f"its {self.metric} on validation data is not a finite number")
        limits = {name: limit for name, limit in self.limits.items() if name in measured}
        return replace(trial, score=measured[self.metric], figures=measured, limits=limits)

    def _measure(self, point: Point, progress: Progress) -> dict[str, float]:
        _, (spec,) = check_space(self.untuned.path, self.space.text_at(point, self.untuned.source))
        # Every trial meets the same validation attacks. A learner holds its own generators, which stay as tuned.
        generators = {pipeline.name: pipeline for pipeline in self.untuned.pipelines("generator")}
        unlimited = {self.target.name: self._lifted_budget()}
        spec = replace(spec, data=self._data, declared=spec.declared | generators, budgets=unlimited)
        with tempfile.TemporaryDirectory() as folder:
            artifact = build(spec, self.target, Path(folder, "artifact"), progress=progress)
            return figures(artifact.manifest, self.metric)

    def _lifted_budget(self) -> Budget:
        """A trial that breaks a budget is still measured. It fails, as a build does, if one cannot be checked."""
        buses = self.untuned.buses.values()
        lifted = ["flash", "ram", *["step_instructions"] * bool(self._budget.step_instructions)]
        lifted += ["load"] * bool(self._budget.clock and buses and all(bus.bit_rate for bus in buses))
        return self._budget.model_copy(update=dict.fromkeys(lifted, _NO_LIMIT))

    @property
    def _budget(self) -> Budget:
        return self.untuned.budgets.get(self.target.name, Budget())

    @cached_property
    def _data(self) -> Data:
        return remembering(self.untuned.data)
