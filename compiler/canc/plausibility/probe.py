"""Measuring every candidate check on normal traffic, by running the device's own code with no limits."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from canc.detector import Detector
from canc.encoding import Column
from canc.package.host import HostDetector
from canc.plausibility.code import PlausibilityCode
from canc.plausibility.model import Check, Plausibility
from canc.plausibility.series import BLOCK
from canc.rule_stage import Learned, StageCode
from canc_runtime.frames import Frames


class _ProbeCode(PlausibilityCode):
    header = "canc_plausibility_probe.h"

    def members(self) -> dict[str, str]:
        return {**super().members(), f"{self._stage}_turn": f"uint32_t {self._stage}_turn"}

    def observe(self, stage_constant: str) -> list[str]:
        return [*super().observe(stage_constant), f"state->{self._stage}_turn++;"]


class _Probed(Plausibility):
    def code(self, stage: str, prefix: str, buses: Sequence[str]) -> StageCode:
        return _ProbeCode(self, stage, prefix)


def measure_peaks(model: Plausibility, profile: Learned, captures: list[Frames]) -> dict[int, NDArray[np.float32]]:
    """Each check's highest score in each block of time, by the `id` of the check."""
    stage, signals = f"{model.profile}_probe", model.signals
    arrays: dict[str, Sequence[Check | None]] = {
        "tracks[{}].peak": [signal.jump for signal in signals],
        "tracks[{}].lone_peak": [signal.lone_jump for signal in signals],
        "tracks[{}].beat_peak": [signal.beat for signal in signals],
        "stillnesses[{}].peak": [freeze for signal in signals for freeze in signal.freezes],
        "agreements[{}].peak": [relation for signal in signals for relation in signal.relations],
    }
    arrays = {name: checks for name, checks in arrays.items() if checks}
    # A column for every check would not fit in memory, so each frame collects one peak from each array, in turn.
    turn = f"state->{stage}_turn"
    columns = [
        Column(name, f"canc_take_peak(&state->{stage}_{name.format(f'{turn} % {len(checks)}u')})")
        for name, checks in arrays.items()
    ]
    stages = {model.profile: profile, stage: _Probed(**dict(model))}
    host = HostDetector(Detector(captures[0].buses, rule_stages=stages, trace=columns))
    parts: list[list[NDArray[np.float32]]] = [[] for _ in arrays]
    for frames in captures:
        elapsed = np.maximum.accumulate(frames.time_us) - frames.time_us[0]
        blocks = np.cumsum(np.diff(elapsed // BLOCK, prepend=0) > 0)
        for part, checks, column in zip(parts, arrays.values(), host.trace(frames).T, strict=True):
            peaks = np.zeros((len(checks), blocks[-1] + 1), np.float32)
            cells = np.arange(1, len(frames) + 1) % len(checks) * peaks.shape[1] + blocks
            np.maximum.at(peaks.reshape(-1), cells, column)  # only one dimension takes numpy's quick path
            part.append(peaks)
    return {
        id(check): row
        for part, checks in zip(parts, arrays.values(), strict=True)
        for check, row in zip(checks, np.hstack(part), strict=True)
    }
