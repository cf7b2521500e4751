"""The bounds that an artifact states for a Cortex-M, and the check that nothing emulated went past them."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from canc.emit.sources import Sources
from canc.package.cost import Cost
from canc.package.load import Ring

if TYPE_CHECKING:
    from canc_targets.bounds.analysis import Bound

# A verdict is returned through a pointer, so the frame is step's third. Its bus, flags and length can be any byte.
_FRAME_BYTES = {(2, offset): range(256) for offset in (12, 13, 14)}
_BESIDE_STEP = ("report_overrun", "report_bus_off")
_SEEN = {
    "step_instructions_bound": ("worst_step_instructions", "worst_instructions"),
    "poll_instructions_bound": ("worst_poll_instructions",),
    "classify_instructions_bound": ("worst_classify_instructions",),
    "instructions_bound": ("worst_instructions",),
}


class BrokenBoundError(RuntimeError):
    """The emulator counted more than the analysis allows, which is a bug in canc."""


def add_bounds(cost: Cost, sources: Sources, firmware: Path, rings: Mapping[str, Ring]) -> None:
    """A function that cannot be bounded gets no figure, but a reason under `unbounded`."""
    from canc_targets.bounds.analysis import Analysis  # capstone is slow to import
    from canc_targets.bounds.image import Image, UnboundedError

    rounds = {sources.models[stage].name: ring.most_inferences + 1 for stage, ring in rings.items()}
    analysis = Analysis(Image(firmware.read_bytes()), rounds)

    def bound(key: str | None, function: str, pointers: int, fixed: Any = None) -> Bound | None:
        try:
            found = analysis.bound(function, pointers, fixed or {})
        except UnboundedError as error:
            cost.setdefault("unbounded", {})[function] = str(error)
            return None
        cost.update({key: found.instructions} if key else {})
        return found

    if len(sources.entry_points) == 1:
        (model,) = sources.models.values()
        calls = [bound("step_instructions_bound", model.name, 3)]
        calls += [bound("classify_instructions_bound", name, 3) for name in filter(None, [model.decision("classify")])]
        contexts = {"stack_bytes": calls}
    else:
        step, poll = sources.entry_points
        calls = [bound("step_instructions_bound", step, 3, _FRAME_BYTES)]
        calls += [bound(None, f"{sources.prefix}_{name}", 1) for name in _BESIDE_STEP]
        contexts = {"step_stack_bytes": calls, "poll_stack_bytes": [bound("poll_instructions_bound", poll, 1)]}

    if "unbounded" not in cost:
        stacks = {key: max(call.stack_bytes for call in own if call) for key, own in contexts.items()}
        cost |= stacks | {"stack_bytes": sum(stacks.values())}  # step can interrupt poll
        cost["ram_bytes"] = cost["static_ram_bytes"] + cost["stack_bytes"]
    for stage, model in sources.models.items():
        if longest := analysis.longest_calls[model.name]:
            cost["stages"][stage]["instructions_bound"] = longest
        if stage in rings and "poll_instructions_bound" in cost:
            cost["stages"][stage]["window_instructions_bound"] = analysis.longest_rounds[model.name]


def require_within_bounds(cost: Cost) -> None:
    for figures in (cost, *cost["stages"].values()):
        for key in _SEEN.keys() & figures.keys():
            if (seen := max(figures.get(name, 0) for name in _SEEN[key])) > figures[key]:
                raise BrokenBoundError(f"{key} is {figures[key]:,}, but the emulator counted {seen:,}")
