"""Putting generated frames into normal traffic, at their own gaps and a real attack's pace. No normal frame moves."""

from __future__ import annotations

from dataclasses import dataclass, replace
from itertools import count

import numpy as np
from numpy.typing import NDArray

from canc.generation.bits import Decoded
from canc.traffic.capture import Capture
from canc.traffic.placement import Bus, buses_of
from canc_runtime.errors import ModelError
from canc_runtime.frames import SECOND, Frames

MOST_HOST_FRAMES = 1_000_000
_LEAST_HOST_FRAMES = 256
_LONGEST_PAUSE_US = 2 * SECOND  # a longer one ends a burst
_MARGIN = 0.1  # of a stretch, left normal at each end and between bursts
_LONGEST_MARGIN_US = SECOND // 2

Burst = NDArray[np.int64]  # the times of one attack's frames, from 0


@dataclass(frozen=True, eq=False)
class _Host:
    capture: Capture
    buses: dict[int, Bus]


def bursts(times: NDArray[np.int64], share: float) -> list[Burst]:
    """The attacks in one capture. `times` holds only `share` of their frames, so the real pace is faster."""
    times = np.sort(times)
    runs = np.split(times, np.flatnonzero(np.diff(times) > _LONGEST_PAUSE_US) + 1)
    return [((run - run[0]) * share).astype(np.int64) for run in runs if len(run)]


class Weaver:
    def __init__(self, captures: list[Capture]) -> None:
        self._hosts = []
        for capture in captures:
            buses = buses_of(capture.frames)
            self._hosts += [_Host(stretch, buses) for stretch in _normal_stretches(capture)]
        if not self._hosts:
            raise ModelError(
                f"the training data has no {_LEAST_HOST_FRAMES} normal frames in a row to put generated ones among; "
                "add a capture with some attack-free traffic"
            )

    def weave(self, decoded: Decoded, paces: list[Burst], random: np.random.Generator) -> list[Capture]:
        """Copies of normal stretches that hold the frames, or as many as MOST_HOST_FRAMES of traffic have room for."""
        sizes = np.array([len(host.capture.frames) for host in self._hosts])
        woven: list[Capture] = []
        done = hosted = 0
        for number in count(1):
            if done == len(decoded.frames) or hosted >= MOST_HOST_FRAMES:
                break
            host = self._hosts[random.choice(len(sizes), p=sizes / sizes.sum())]
            normal = host.capture.frames
            margin = min(int(normal.duration_us * _MARGIN), _LONGEST_MARGIN_US)
            due = _schedule(normal, margin, paces, random)[: len(decoded.frames) - done]
            rows = slice(done, done + len(due))
            gaps = None if decoded.gaps_us is None else decoded.gaps_us[rows]
            added = _place(host, replace(decoded.frames[rows], time_us=due), gaps)
            end = added.time_us.max(initial=due[-1]) + margin
            frames = Frames.concatenate([normal[normal.time_us <= end], added]).sorted_by_time()
            woven.append(replace(host.capture, name=f"{host.capture.name}, copy {number}", frames=frames))
            done, hosted = done + len(due), hosted + len(frames)
        return woven


def _normal_stretches(capture: Capture) -> list[Capture]:
    frames = capture.frames.sorted_by_time()
    attacked = frames.is_attack
    for suppression in capture.suppressions:
        attacked |= (suppression.start_us <= frames.time_us) & (frames.time_us < suppression.end_us)
    edges = np.flatnonzero(np.diff(attacked, prepend=True, append=True)).reshape(-1, 2)
    return [
        replace(capture, frames=frames[first:end], suppressions=())
        for first, end in edges[edges[:, 1] - edges[:, 0] >= _LEAST_HOST_FRAMES]
    ]


def _schedule(normal: Frames, margin: int, paces: list[Burst], random: np.random.Generator) -> NDArray[np.int64]:
    """When frames are due: real bursts, one after another."""
    start, end = int(normal.time_us[0]) + margin, int(normal.time_us[-1]) - margin
    start += int(random.integers(margin + 1))
    times: list[Burst] = []
    while start <= end:
        times.append(start + paces[random.integers(len(paces))])
        start = int(times[-1][-1]) + margin + 1
    due = np.concatenate(times)
    return due[due <= end]


def _place(host: _Host, due: Frames, gaps_us: NDArray[np.int64] | None) -> Frames:
    placed = [due[:0]]
    for number, bus in host.buses.items():
        own = due.bus == number
        placed.append(bus.place_after_gaps(due[own], None if gaps_us is None else gaps_us[own]))
    return Frames.concatenate(placed)
