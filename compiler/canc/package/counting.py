"""Counting what the built code executes in the emulator."""

from __future__ import annotations

import statistics
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np

from canc.package.artifact import Contents
from canc.package.cost import Cost
from canc.package.layer_cost import add_instructions
from canc_runtime.artifact import classify, predict
from canc_runtime.emulator import Emulator
from canc_runtime.frames import Frames
from canc_runtime.replay import Replay

_INFERENCES_COUNTED = 16
_FRAMES_ESTIMATED = 2_000  # cycles take longer to follow than instructions
_INSTRUCTIONS_COUNTED = 4_000_000  # enough: only a network takes so many, and its count hardly depends on its input


def count_inference(machine: Emulator, contents: Contents, cost: Cost, stage: str, rows: Any = None) -> list[int]:
    """The instructions of each inference. The worst one goes into the stage's cost, layer by layer.

    Without `rows`, the inputs are seeded standard normal values.
    """
    entry, model = contents.models[stage], contents.sources.models[stage]
    if rows is None:
        rows = np.random.default_rng(0).standard_normal((_INFERENCES_COUNTED, *model.input_shape))
    with machine.counting(model.name) as counts, _cycles(machine, model.name) as cycles:
        totals = counts[model.name]
        for row in rows:
            if sum(totals) < _INSTRUCTIONS_COUNTED:
                predict(machine, entry, row)
    with machine.counting(*(function for layer in model.layers for function in layer.functions)) as counts:
        predict(machine, entry, rows[np.argmax(totals)])
    cost["stages"][stage]["worst_instructions"] = max(totals)
    if cycles:
        cost["stages"][stage]["worst_cycles"] = max(cycles[model.name])
    if cycles and contents.description["kind"] == "model":
        cost["cycles"] = round(statistics.fmean(cycles[model.name]))
    if "classify" in entry:
        with machine.counting(entry["classify"]) as decisions:
            classify(machine, entry, np.reshape(rows, (len(rows), *model.input_shape)))
        own = decisions[entry["classify"]]
        cost |= {"classify_instructions": round(statistics.fmean(own)), "worst_classify_instructions": max(own)}
    add_instructions(cost["stages"][stage]["layers"], model, counts, max(totals))
    return totals


def count_frames(machine: Emulator, contents: Contents, usual: Frames, attacked: list[Frames], cost: Cost) -> Cost:
    """The mean is over `usual` traffic and includes poll's share. The worst step is the worst seen on any."""
    step, poll = contents.sources.entry_points
    interface = contents.interface
    # Emulating every window would take minutes, so each is charged the inference that `cost` already holds.
    windowed = {stage: contents.models[stage]["function"] for stage in interface.get("windows", {})}
    with machine.skipping(*windowed.values()), machine.counting(step, poll) as counts:
        cycles: dict[str, list[int]] = {}

        def parts() -> Iterator[Frames]:
            early = max(0, len(usual) - _FRAMES_ESTIMATED)
            yield usual[:early]
            with _cycles(machine, step, poll) as estimated:
                cycles.update(estimated)
                yield usual[early:]

        results = Replay(machine, interface, exact_scores=False).stream(filter(len, parts()))
        judged_by = [cost["stages"][interface["stages"][n]] for part in results for n in part.windows["stage"].tolist()]

        def means(calls: dict[str, list[int]], inference: str) -> tuple[float, float]:
            settled = calls[step][len(usual) // 4 - len(usual) :]  # each ID's first frames take the long way
            inferring = sum(stage[inference] for stage in judged_by) / len(counts[step])
            return statistics.fmean(settled), sum(calls[poll]) / len(calls[step]) + inferring

        mean_step, mean_poll = means(counts, "worst_instructions")
        estimate = {"cycles": round(sum(means(cycles, "worst_cycles")))} if cycles else {}
        for frames in attacked:
            Replay(machine, interface, exact_scores=False).run(frames)
    return {
        "instructions": round(mean_step + mean_poll),
        **estimate,
        "step_instructions": round(mean_step),
        "worst_step_instructions": max(counts[step]),
        "worst_poll_instructions": max(counts[poll], default=0),  # without its inferences
        "frames_counted": len(counts[step]),
    }


def _cycles(machine: Emulator, *functions: str) -> AbstractContextManager[dict[str, list[int]]]:
    return machine.counting(*functions, cycles=True) if machine.estimates_cycles else nullcontext({})
