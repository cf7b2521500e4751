"""The flash and RAM that compiled code takes."""

from __future__ import annotations

import math
from collections import Counter
from typing import Any

import numpy as np

from canc.emit.sources import Sources
from canc.package.binary import Binary
from canc.package.flash import flash_sections
from canc.package.layer_cost import FLOAT_BYTES, layer_lines
from canc_runtime.machine import Machine
from canc_targets.footprint import section_sizes, stack_bytes

Cost = dict[str, Any]

SHARED = "(shared code)"


def memory_cost(sources: Sources, binary: Binary, machine: Machine, stages: list[str]) -> Cost:
    """Flash and RAM, in all, for each stage and for each layer. The harness is not counted."""
    flash: Counter[str] = Counter()
    sections: Counter[str] = Counter()
    longest_first = sorted(stages, key=len, reverse=True)
    for path in binary.objects:
        for section, size in flash_sections(path).items():
            owners = [s for s in longest_first if path.stem in (f"{sources.prefix}_{s}", s) and s in sources.models]
            owners += [s for s in longest_first if f".{sources.prefix}_{s}_" in section]
            flash[owners[0] if owners else SHARED] += size
            sections[section] += size

    ram: Counter[str] = Counter()
    if sources.state_members:
        sizes = np.zeros(1 + len(sources.state_members), np.uint32)
        machine.call("canc_state_sizes", sizes)
        for stage, size in zip(sources.state_members.values(), sizes[1:].tolist(), strict=True):
            ram[stage] += size
        ram[SHARED] = int(sizes[0]) - ram.total()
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
        for stage in (*stages, SHARED)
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
