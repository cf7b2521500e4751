"""An estimate of the processor's load when every bus is saturated. docs/bounds.md has the method."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

from canc.detector import Detector
from canc.emit.window import ring_capacity
from canc.language.blocks import Budget, Bus
from canc.package.budgets import step_blame
from canc.package.cost import Cost
from canc_runtime.errors import BudgetError
from canc_runtime.frames import SECOND

CYCLES_PER_INSTRUCTION = 2.0
# Frames with an 11-bit ID, no data and no stuffing, and the gap after them.
_CLASSIC_BITS, _FD_NOMINAL_BITS, _FD_DATA_BITS = 47, 30, 32
_SCANS_A_SECOND = 10  # CANC_SCAN_INTERVAL


@dataclass(frozen=True)
class Ring:
    """The rows that step keeps for a window model."""

    size: int
    stride: int
    capacity: int
    period_us: int  # between rows, or 0 if each frame gives one

    @property
    def spare_rows(self) -> int:
        return self.capacity - 2 - self.size

    @property
    def most_inferences(self) -> int:
        """In one call of poll, which judges only the windows that were full when its round began."""
        return self.spare_rows // self.stride + 1

    def rows_a_second(self, frames: float) -> float:
        return min(frames, SECOND / self.period_us) if self.period_us else frames


@dataclass(frozen=True)
class Demand:
    buses: Mapping[str, Bus] = field(default_factory=dict)
    rings: Mapping[str, Ring] = field(default_factory=dict)  # by stage

    @staticmethod
    def of(detector: Detector, buses: Mapping[str, Bus]) -> Demand:
        """`buses` are those that the spec describes."""
        rings = {
            stage: Ring(window.size, window.step, ring_capacity(model, len(detector.buses)), model.encoding.period_us)
            for stage, model in detector.models.items()
            if (window := model.window) and any(line.stage == stage for line in detector.cascade)
        }
        return Demand({name: buses.get(name, Bus.model_construct()) for name in detector.buses}, rings)


def frames_a_second(bus: Bus) -> float:
    assert bus.bit_rate
    fd = _FD_NOMINAL_BITS / bus.bit_rate + _FD_DATA_BITS / (bus.data_bit_rate or bus.bit_rate)
    return 1 / min(_CLASSIC_BITS / bus.bit_rate, fd)


def add_load(cost: Cost, demand: Demand, budget: Budget) -> None:
    """Adds nothing if the spec gives neither a clock nor a bit rate, and what is missing if it gives only some."""
    rateless = [f"`bit_rate` in `bus {name}`" for name, bus in demand.buses.items() if not bus.bit_rate]
    if not demand.buses or (not budget.clock and len(rateless) == len(demand.buses)):
        return
    missing = [*["`clock` in the `target` block"] * (not budget.clock), *rateless]
    missing += [f"a bound on {name}" for name in ("step", "poll") if f"{name}_instructions_bound" not in cost]
    if missing or not budget.clock:
        cost["load"] = {"missing": missing}
        return
    cycles = budget.cycles_per_instruction or CYCLES_PER_INSTRUCTION
    seconds, frames = cycles / budget.clock, sum(map(frames_a_second, demand.buses.values()))
    window = {stage: cost["stages"][stage]["window_instructions_bound"] for stage in demand.rings}
    judging = sum(window[stage] * ring.most_inferences for stage, ring in demand.rings.items())
    scan = max(0, cost["poll_instructions_bound"] - judging)
    step, poll = frames * cost["step_instructions_bound"] * seconds, _SCANS_A_SECOND * scan * seconds
    # While poll scans and judges a window of each model, step takes its share and the rings fill.
    busy = (scan + sum(window.values())) * seconds / (1 - step) if step < 1 else 0
    windows = {
        stage: {
            "share": ring.rows_a_second(frames) / ring.stride * window[stage] * seconds,
            "backlog_rows": math.ceil(ring.rows_a_second(frames) * busy),
            "spare_rows": ring.spare_rows,
        }
        for stage, ring in demand.rings.items()
    }
    cost["load_share"] = round(step + poll + sum(own["share"] for own in windows.values()), 4)
    cost["load"] = {
        "allowed_share": budget.load or 1.0,
        "step_share": round(step, 4),
        "poll_share": round(poll, 4),
        "windows": {stage: own | {"share": round(own["share"], 4)} for stage, own in windows.items()},
        "frames_per_second": round(frames),
        "clock_hz": budget.clock,
        "cycles_per_instruction": cycles,
    }


def enforce_load(cost: Cost, budget: Budget, target: str) -> None:
    load = cost.get("load", {})
    if "missing" in load and budget.load:
        raise BudgetError(f"the `load` budget on {target} cannot be checked without {' and '.join(load['missing'])}")
    if "load_share" not in cost:
        return
    start = (
        f"{target} at {load['clock_hz'] / 1e6:g} MHz cannot keep up with {load['frames_per_second']:,} frames a second"
    )
    assumption = f"the estimate assumes `cycles_per_instruction = {load['cycles_per_instruction']:g}`"
    if (share := cost["load_share"]) > load["allowed_share"]:
        causes = [
            (load["step_share"], "step", f"; {step_blame(cost)}", "make the first of those smaller"),
            (load["poll_share"], "poll's search for missing frames", "", "train on fewer IDs"),
            *(
                (own["share"], f"the window model `{stage}`", "", "raise its window's `stride`, make it smaller")
                for stage, own in load["windows"].items()
            ),
        ]
        part, name, blame, remedy = max(causes)
        needed = math.ceil(load["clock_hz"] * share / load["allowed_share"] / 1e6)
        raise BudgetError(
            f"{start}: the load is about {share:.1%}, and {load['allowed_share']:.0%} is allowed\n"
            f"{name} takes {part:.1%}{blame}\n{remedy}, or use a clock of {needed:,} MHz; {assumption}"
        )
    for stage, own in load["windows"].items():
        if own["backlog_rows"] > own["spare_rows"]:
            raise BudgetError(
                f"{start}: `{stage}` would skip windows, as about {own['backlog_rows']:,} rows arrive while poll is "
                f"busy and its ring has room for {own['spare_rows']:,}\n"
                f"make the window models smaller, or use a faster clock; {assumption}"
            )
