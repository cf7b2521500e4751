"""What compiled code costs, and whether its target can afford that."""

from __future__ import annotations

import math
from collections import Counter
from typing import Any

import numpy as np

from canc.emit.sources import Sources
from canc.language.blocks import Budget
from canc.package.binary import Binary
from canc.package.flash import flash_sections
from canc.package.layer_cost import FLOAT_BYTES, layer_lines
from canc_runtime.errors import BudgetError
from canc_runtime.machine import Machine
from canc_targets.footprint import section_sizes, stack_bytes
from canc_targets.target import Target

Cost = dict[str, Any]

_SHARED = "(shared code)"
_RESOURCES = {"flash_bytes": "flash", "ram_bytes": "RAM"}


def memory_cost(sources: Sources, binary: Binary, machine: Machine, stages: list[str]) -> Cost:
    """Flash and RAM, in all, for each stage and for each layer. The harness is not counted."""
    flash: Counter[str] = Counter()
    sections: Counter[str] = Counter()
    longest_first = sorted(stages, key=len, reverse=True)
    for path in binary.objects:
        for section, size in flash_sections(path).items():
            owners = [s for s in longest_first if path.stem in (f"{sources.prefix}_{s}", s) and s in sources.models]
            owners += [s for s in longest_first if f".{sources.prefix}_{s}_" in section]
            flash[owners[0] if owners else _SHARED] += size
            sections[section] += size

    ram: Counter[str] = Counter()
    if sources.state_members:
        sizes = np.zeros(1 + len(sources.state_members), np.uint32)
        machine.call("canc_state_sizes", sizes)
        for stage, size in zip(sources.state_members.values(), sizes[1:].tolist(), strict=True):
            ram[stage] += size
        ram[_SHARED] = int(sizes[0]) - ram.total()
    else:
        for stage, model in sources.models.items():
            floats = math.prod(model.input_shape) + math.prod(model.output_shape) + model.scratch_floats
            ram[stage] = FLOAT_BYTES * floats
    # step can interrupt poll, so their stacks add up.
    stack = sum(
        stack_bytes(binary.objects, binary.symbols.get(function, function)) for function in sources.entry_points
    )
    by_stage: dict[str, Cost] = {
        stage: {"flash_bytes": flash[stage], "ram_bytes": ram[stage]}
        for stage in (*stages, _SHARED)
        if flash[stage] or ram[stage]
    }
    for stage, model in sources.models.items():
        by_stage[stage]["layers"] = layer_lines(model, sections, flash[stage], ram[stage])
    return {
        "flash_bytes": flash.total(),
        "ram_bytes": ram.total() + stack,
        "static_ram_bytes": ram.total(),
        "stack_bytes": stack,
        **_loading_cost(sources, binary),
        "stages": by_stage,
    }


def _loading_cost(sources: Sources, binary: Binary) -> Cost:
    """Apart from the totals, since a firmware with its own verifier links none of the default."""
    if not binary.verifier:
        return {}
    return {
        "verifier_flash_bytes": sum(section_sizes(binary.verifier).values()),
        "load_stack_bytes": stack_bytes([*binary.objects, binary.verifier], f"{sources.prefix}_load"),
    }


def memory_limits(budget: Budget, target: Target) -> dict[str, int | None]:
    return {"flash_bytes": budget.flash or target.flash_bytes, "ram_bytes": budget.ram or target.ram_bytes}


def enforce_memory(cost: Cost, budget: Budget, target: Target) -> None:
    problems = []
    for key, limit in memory_limits(budget, target).items():
        if limit and cost[key] > limit:
            stages = {name: own[key] for name, own in cost["stages"].items() if name != _SHARED}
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
    rules = [f"`{name}`" for name in stages if name not in (*models, _SHARED)]
    parts = {f"`{name}`": bound for name, bound in models.items()}
    if (rest := cost["step_instructions_bound"] - sum(models.values())) > 0:
        parts[f"{', '.join([*rules, 'features'])} and alarms"] = rest
    return "; ".join(f"{parts[name]:,} in {name}" for name in sorted(parts, key=parts.__getitem__, reverse=True))
