"""Whether the target can afford a cost's memory and instructions."""

from __future__ import annotations

from canc.language.blocks import Budget
from canc.package.cost import SHARED, Cost
from canc_runtime.errors import BudgetError
from canc_targets.target import Target

_RESOURCES = {"flash_bytes": "flash", "ram_bytes": "RAM"}


def memory_limits(budget: Budget, target: Target) -> dict[str, int | None]:
    return {"flash_bytes": budget.flash or target.flash_bytes, "ram_bytes": budget.ram or target.ram_bytes}


def enforce_memory(cost: Cost, budget: Budget, target: Target) -> None:
    problems = []
    for key, limit in memory_limits(budget, target).items():
        if limit and cost[key] > limit:
            stages = {name: own[key] for name, own in cost["stages"].items() if name != SHARED}
            largest = max(stages, key=stages.__getitem__)
            problems.append(
                f"{_RESOURCES[key]} on {target.name} is {cost[key] - limit:,} bytes over: {cost[key]:,} needed, "
                f"{limit:,} allowed; the largest stage, `{largest}`, takes {stages[largest]:,}"
                + "".join(f", `{name}` {size:,}" for name, size in stages.items() if name != largest)
            )
    if problems:
        remedy = "make a stage smaller or take it out of the cascade, leave out buses, or raise the target's budget"
        raise BudgetError("\n".join([*problems, remedy]))


def enforce_instructions(cost: Cost, budget: Budget, target: Target) -> None:
    bound, limit = cost.get("step_instructions_bound"), budget.step_instructions
    if limit and bound is None and "unbounded" in cost:
        reason = next(iter(cost["unbounded"].values()))
        raise BudgetError(
            f"`step_instructions` on {target.name} cannot be checked, because a step has no known bound: {reason}\n"
            "make the models smaller, or remove that budget"
        )
    if bound and limit and bound > limit:
        raise BudgetError(
            f"a step on {target.name} is {bound - limit:,} instructions over: it can take up to {bound:,}, "
            f"{limit:,} allowed; {step_blame(cost)}\nmake the first of those smaller, or raise the target's budget"
        )


def step_blame(cost: Cost) -> str:
    """The parts of the bound, largest first. Rule stages are compiled into one function, so they have one figure."""
    stages = {name: own for name, own in cost["stages"].items() if "window_instructions_bound" not in own}
    models = {name: own["instructions_bound"] for name, own in stages.items() if "instructions_bound" in own}
    rules = [f"`{name}`" for name in stages if name not in (*models, SHARED)]
    parts = {f"`{name}`": bound for name, bound in models.items()}
    if (rest := cost["step_instructions_bound"] - sum(models.values())) > 0:
        parts[f"{', '.join([*rules, 'features'])} and alarms"] = rest
    return "; ".join(f"{parts[name]:,} in {name}" for name in sorted(parts, key=parts.__getitem__, reverse=True))
