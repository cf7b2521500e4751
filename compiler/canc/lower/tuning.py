"""Choosing among a layer's schedules in assembly, by counting what each one's code does."""

from __future__ import annotations

import functools

from canc.lower.goals import Optimize
from canc_targets.products import vldm
from canc_targets.products.product import Product

_CANDIDATES = {"speed": ((8, 160), (4, 80)), "size": ((4, 64), (8, 24))}  # how many, with how many products in a loop
_COST_OF_A_LINE = {"speed": 0.15, "size": 0.15}  # of code, in instructions run


@functools.lru_cache(maxsize=256)
def best_schedule(product: Product, optimize: Optimize) -> vldm.Schedule:
    ranked = vldm.schedules(product, 0)
    candidates = [s._replace(unrolled=unrolled) for count, unrolled in _CANDIDATES[optimize] for s in ranked[:count]]

    def cost(schedule: vldm.Schedule) -> float:
        assembly = vldm.assemble(product, schedule)
        return assembly.instructions + assembly.words / 8 + _COST_OF_A_LINE[optimize] * len(assembly.lines)

    return min(candidates, key=cost)
