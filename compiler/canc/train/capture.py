"""One continuous recording, with what is known about the attacks in it."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from canc.traffic.attacks import Attack, inject
from canc_runtime.frames import SECOND, Frames

_REORDER_WINDOW = 100_000  # CANC_REORDER_WINDOW


@dataclass(frozen=True, eq=False)
class Recording:
    """A capture that has not been read yet, and may not fit in memory."""

    name: str
    chunks: Iterable[Frames]
    suppressions: tuple[Attack, ...] = ()


@dataclass(frozen=True, eq=False)
class Capture:
    name: str
    frames: Frames
    suppressions: tuple[Attack, ...] = ()  # attacks that remove frames, and so leave none to label

    @cached_property
    def digest(self) -> str:
        """A hash of the traffic, the same whatever file format it came in."""
        frames = self.frames
        digest = hashlib.sha256(repr((frames.buses, frames.classes)).encode())
        for column in (frames.time_us, frames.id, frames.bus, frames.flags, frames.length, frames.data, frames.label):
            digest.update(column.data)
        return digest.hexdigest()

    def with_steady_clock(self) -> Capture:
        """Close up the places where the logger's clock was reset, as the device does."""
        steps = np.diff(self.frames.time_us, prepend=self.frames.time_us[:1])
        resets = np.where(steps < -_REORDER_WINDOW, steps, 0)
        if not resets.any():
            return self
        return replace(self, frames=replace(self.frames, time_us=self.frames.time_us - np.cumsum(resets)))

    def part(self, start: float, end: float) -> Capture:
        """The stretch between two fractions of the capture's duration."""
        if not len(self.frames):
            return self
        times = np.maximum.accumulate(self.frames.time_us)
        start_us, end_us = (int(times[0]) + round(share * (int(times[-1] - times[0]) + 1)) for share in (start, end))
        first, last = np.searchsorted(times, [start_us, end_us])
        inside = tuple(attack for attack in self.suppressions if attack.start_us < end_us and attack.end_us > start_us)
        return Capture(self.name, self.frames[first:last], inside)

    def attacked(self, kinds: Sequence[str], seed: int, duration_us: int = 2 * SECOND) -> Capture:
        injection = inject(self.frames, kinds, seed, seconds=duration_us / SECOND)
        suppressions = tuple(attack for attack in injection.attacks if attack.kind == "suppress")
        return Capture(self.name, injection.frames, self.suppressions + suppressions)
