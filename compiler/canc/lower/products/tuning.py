"""Choosing among a layer's schedules in assembly.

The code of each promising one is written and its instructions are counted. In a large layer, the best few then run in
the emulator, which also estimates their cycles. No clock is read, so the choice is always the same.
"""

from __future__ import annotations

import functools
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from canc.lower.code.function import block
from canc.lower.goals import Optimize
from canc_runtime.emulator import Emulator
from canc_targets import toolchain
from canc_targets.axes import offsets_of, size_of
from canc_targets.products import vldm
from canc_targets.products.assembly import Assembly
from canc_targets.products.product import Product
from canc_targets.target import Target

_PROMISING = {"speed": ((10, 160), (4, 80)), "size": ((3, 160), (6, 48), (12, 16))}  # how many, and `unrolled`
_COST_OF_A_CYCLE = 0.25  # in instructions
_COST_OF_A_LINE = 0.15  # of code, in instructions
_SLOWEST_FOR_SIZE = 1.3  # times the quickest
_FINALISTS = 4
# Smaller layers do not repay a compilation, and larger ones take long.
_EMULATED_INSTRUCTIONS = range(20_000, 2_000_000)


@functools.cache
def best_schedule(product: Product, optimize: Optimize, target: Target) -> vldm.Schedule:
    shapes = [shape._replace(fpv5=target.fpv5) for shape in vldm.schedules(product)]
    candidates = (s._replace(unrolled=unrolled) for count, unrolled in _PROMISING[optimize] for s in shapes[:count])
    code = {schedule: vldm.assemble(product, schedule) for schedule in candidates}
    if optimize == "size":
        limit = _SLOWEST_FOR_SIZE * min(assembly.instructions for assembly in code.values())
        return min((s for s in code if code[s].instructions <= limit), key=lambda s: len(code[s].lines))

    def cost(schedule: vldm.Schedule, cycles: float | None = None) -> float:
        assembly = code[schedule]
        cycles = cycles or assembly.instructions + assembly.words / 2
        return assembly.instructions + _COST_OF_A_CYCLE * cycles + _COST_OF_A_LINE * len(assembly.lines)

    finalists = sorted(code, key=cost)[:_FINALISTS]
    if not target.estimates_cycles or code[finalists[0]].instructions not in _EMULATED_INSTRUCTIONS:
        return finalists[0]
    cycles = dict(zip(finalists, measure(product, [code[s] for s in finalists], target, cycles=True), strict=True))
    return min(finalists, key=lambda schedule: cost(schedule, cycles[schedule]))


def measure(product: Product, candidates: Sequence[Assembly], target: Target, cycles: bool) -> list[int]:
    """The instructions or estimated cycles of each. No branch depends on the data, so zeros stand for it."""
    assert target.emulator
    functions = {f"candidate{number}": assembly for number, assembly in enumerate(candidates)}
    lines = ["#include <stdint.h>"]
    for name, assembly in functions.items():
        lines += block(f"void {name}(const float *x, const float *w, float *y)", assembly.statement())
    inputs = product.run + sum((size - 1) * stride for size, stride in (*product.places, *product.taps))
    weights = product.outputs * (1 + product.depth + len(vldm.constants(product)))
    sizes = inputs + max(offsets_of(product.window)), weights, size_of(product.places) * product.outputs
    with tempfile.TemporaryDirectory() as folder:
        source = Path(folder, "candidates.c")
        source.write_text("\n".join(lines), encoding="utf-8")
        image = toolchain.link(toolchain.compile_objects([source], target, source.parent), target, source)
        emulator = Emulator(image, target.emulator)
    with emulator.counting(*functions, cycles=cycles) as counts:
        for name in functions:
            emulator.call(name, *(np.zeros(size, np.float32) for size in sizes))
    return [counts[name][0] for name in functions]
