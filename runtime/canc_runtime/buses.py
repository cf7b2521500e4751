"""Matching the channels of a log to the buses of a detector."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from canc_runtime.errors import LogError
from canc_runtime.frames import Frames


class BusMap:
    """Channels match buses by name. One channel and one bus match whatever they are called."""

    def __init__(self, buses: Sequence[str]) -> None:
        self._buses = tuple(buses)
        self._numbers = {name: number for number, name in enumerate(buses)}
        self._started = False

    def assign(self, frames: Frames) -> Frames:
        if not self._started and len(frames.buses) == len(self._buses) == 1:
            self._numbers = {frames.buses[0]: 0}
        self._started = True
        if strangers := [name for name in frames.buses if name not in self._numbers]:
            raise LogError(
                f"the log has frames on {', '.join(strangers)}, and the detector knows only {', '.join(self._buses)}"
            )
        numbers = np.array([self._numbers[name] for name in frames.buses], np.uint8)
        return replace(frames, bus=numbers[frames.bus], buses=self._buses)
