"""One continuous recording, with what is known about the attacks in it."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from canc.hashing import ODD, mixed
from canc.payload.pages import Place
from canc.traffic.attacks import Attack, inject
from canc_runtime.constants import REORDER_WINDOW_US
from canc_runtime.frames import SECOND, Frames


@dataclass(frozen=True, eq=False)
class Recording:
    """A capture that has not been read yet, and may not fit in memory."""

    name: str
    chunks: Iterable[Frames]
    suppressions: tuple[Attack, ...] = ()


@dataclass(frozen=True)
class Share:
    """The frames whose seeded hash lies in a range, so that a frame keeps its side when attacks are put around it."""

    start: float
    end: float
    seed: int

    @property
    def width(self) -> float:
        return self.end - self.start

    def holds(self, frames: Frames) -> NDArray[np.bool_]:
        place = (mixed(mixed(fingerprints(frames) + np.uint64(self.seed))) >> np.uint64(11)) / 2**53
        return (self.start <= place) & (place < self.end)


@dataclass(frozen=True, eq=False)
class Capture:
    name: str
    frames: Frames
    suppressions: tuple[Attack, ...] = ()  # attacks that remove frames, and so leave none to label
    share: Share | None = None  # under a random split, which of the frames belong to this side of it
    aims: Mapping[str, Sequence[Place]] = field(default_factory=dict)  # by the repr of the `signals` that watches them

    @cached_property
    def counted(self) -> NDArray[np.bool_]:
        """The frames that may be learned from or measured. The others are only their neighbours."""
        return self.share.holds(self.frames) if self.share else np.ones(len(self.frames), np.bool_)

    @cached_property
    def digest(self) -> str:
        """A hash of the traffic, the same whatever file format it came in."""
        frames = self.frames
        digest = hashlib.sha256(repr((frames.buses, frames.classes, self.share)).encode())
        for column in (frames.time_us, frames.id, frames.bus, frames.flags, frames.length, frames.data, frames.label):
            digest.update(column.data)
        return digest.hexdigest()

    def with_steady_clock(self) -> Capture:
        """Close up the places where the logger's clock was reset, as the device does.

        If no bus's own time was reset, the logger wrote the buses in turn, and they are merged instead.
        """
        steps = np.diff(self.frames.time_us, prepend=self.frames.time_us[:1])
        resets = np.where(steps < -REORDER_WINDOW_US, steps, 0)
        if not resets.any():
            return self
        own_steps = (np.diff(self.frames.time_us[self.frames.bus == bus]) for bus in range(len(self.frames.buses)))
        if not any((own < -REORDER_WINDOW_US).any() for own in own_steps):
            return replace(self, frames=self.frames.sorted_by_time())
        return replace(self, frames=replace(self.frames, time_us=self.frames.time_us - np.cumsum(resets)))

    def part(self, start: float, end: float) -> Capture:
        """The stretch between two fractions of the capture's duration."""
        if not len(self.frames):
            return self
        times = np.maximum.accumulate(self.frames.time_us)
        start_us, end_us = (int(times[0]) + round(share * (int(times[-1] - times[0]) + 1)) for share in (start, end))
        first, last = np.searchsorted(times, [start_us, end_us])
        inside = tuple(attack for attack in self.suppressions if attack.start_us < end_us and attack.end_us > start_us)
        return replace(self, frames=self.frames[first:last], suppressions=inside)

    def attacked(
        self, kinds: Sequence[str], seed: int, duration_us: int = 2 * SECOND, aim: Sequence[Place] = ()
    ) -> Capture:
        injection = inject(self.frames, kinds, seed, seconds=duration_us / SECOND, aim=aim)
        suppressions = tuple(attack for attack in injection.attacks if attack.kind == "suppress")
        return replace(self, frames=injection.frames, suppressions=self.suppressions + suppressions)


def fingerprints(frames: Frames) -> NDArray[np.uint64]:
    payload = np.ascontiguousarray(frames.data[:, :8]).view(np.uint64)[:, 0]
    return (frames.time_us.view(np.uint64) * ODD + frames.id) * ODD + payload
