"""Assembling an artifact: build the sources, check and measure the binary, write the manifest."""

from __future__ import annotations

import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from canc.emit.sources import Sources
from canc.language.blocks import Budget
from canc.package.binary import build_binary
from canc.package.bounds import add_bounds, require_within_bounds
from canc.package.budgets import enforce_instructions, enforce_memory, memory_limits
from canc.package.cost import Cost, memory_cost
from canc.package.folder import staged
from canc.package.header import describe_in_header
from canc.package.load import Demand, add_load, enforce_load
from canc.versions import library_versions
from canc_runtime.artifact import Artifact
from canc_runtime.machine import Machine, open_machine
from canc_runtime.manifest import Interface, ModelEntry, write_manifest
from canc_targets.target import Target


@dataclass(frozen=True)
class Contents:
    sources: Sources
    interface: Interface
    files: dict[str, bytes]  # beside the sources
    description: dict[str, Any]  # for the manifest
    models: dict[str, ModelEntry]
    # Checks the built code, and adds instruction counts to the cost where the machine is an emulator.
    exercise: Callable[[Machine, Cost], None]


def model_entries(sources: Sources) -> dict[str, ModelEntry]:
    entries: dict[str, ModelEntry] = {
        stage: {
            "onnx": f"models/{stage}.onnx",
            "function": model.name,
            "input_shape": list(model.input_shape),
            "output_shape": list(model.output_shape),
            "scratch_floats": model.scratch_floats,
            "batch_scratch_floats": model.batch_scratch_floats,
        }
        for stage, model in sources.models.items()
    }
    for stage, model in sources.models.items():
        if function := model.decision("classify"):
            entries[stage]["classify"] = function
    return entries


def write_artifact(
    contents: Contents, target: Target, budget: Budget, output: Path, demand: Demand | None = None
) -> Artifact:
    demand = demand or Demand()
    if Path.cwd().is_relative_to(output.resolve()):  # the working folder is about to be replaced
        output = output.resolve()
    with staged(output) as folder, tempfile.TemporaryDirectory() as objects:
        binary = build_binary(contents.sources, target, folder, Path(objects))
        machine = open_machine(binary.path, target.emulator, target.estimates_cycles)
        cost = memory_cost(contents.sources, binary, machine, contents.interface["stages"])
        if target.is_cortex_m:
            add_bounds(cost, contents.sources, binary.path, demand.rings)
            add_load(cost, demand, budget)
        enforce_memory(cost, budget, target)
        enforce_instructions(cost, budget, target)
        enforce_load(cost, budget, target.name)
        contents.exercise(machine, cost)
        require_within_bounds(cost)
        for name, content in contents.files.items():
            (folder / name).parent.mkdir(exist_ok=True)
            (folder / name).write_bytes(content)
        description = {
            "target": target.name,
            "emulator": target.emulator,
            "levels": [level.name for level in target.levels],
            "binary": binary.path.name,
            "prefix": contents.sources.prefix,
            **contents.interface,
            "models": contents.models,
            "cost": cost,
            "budget": memory_limits(budget, target) | {"step_instructions": budget.step_instructions},
            **contents.description,
            "versions": library_versions(),
        }
        describe_in_header(folder, description)
        write_manifest(folder, description)
    return Artifact(output)
