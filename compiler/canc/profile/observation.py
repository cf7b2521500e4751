"""What the training captures show of each bus and ID, with attack frames left out."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from canc.payload.fields import Payloads, commonest
from canc.profile.model import LONGEST_WAIT, BusLimits, Format
from canc_runtime.frames import ERROR, FD, REMOTE, SECOND, Frames

FOLDS = 3

_SHORTEST_STALL = 20_000
_LEAST_BURST = 20


@dataclass(frozen=True, eq=False)
class Stretch:
    """One ID's normal data frames in one capture."""

    capture: int
    rows: NDArray[np.intp]
    times: NDArray[np.int64]
    lengths: NDArray[np.uint8]
    data: Payloads
    folds: NDArray[np.int64]  # which third of all training time each frame lies in
    # For each frame, whether the gap before it is the sender's own: no attack frame or stalled bus lies in it.
    own_gap: NDArray[np.bool_]


@dataclass
class Observed:
    formats: set[Format] = field(default_factory=set)
    stretches: list[Stretch] = field(default_factory=list)
    recorded_us: int = 0  # the length of all the captures

    def column(self, name: str) -> NDArray[np.int64]:
        return np.concatenate([getattr(stretch, name) for stretch in self.stretches] or [np.empty(0, np.int64)])

    @cached_property
    def own_gap(self) -> NDArray[np.bool_]:
        return self.column("own_gap").astype(np.bool_)

    @cached_property
    def gaps(self) -> NDArray[np.int64]:
        return np.diff(self.column("times"), prepend=0)[self.own_gap]

    @cached_property
    def payloads(self) -> Payloads:
        """The frames of the usual length, exactly that wide."""
        if not self.stretches:
            return np.empty((0, 0), np.uint8)
        length = commonest(self.column("lengths"))[0]
        return np.concatenate(
            [s.data[s.lengths == length, :length] for s in self.stretches if s.data.shape[1] >= length]
        )


def bus_limits(captures: list[Frames], bus: int, margin: float) -> BusLimits:
    gaps = np.concatenate([np.diff(frames.time_us[frames.bus == bus]) for frames in captures])
    usual = int(np.quantile(gaps, 0.999, method="lower")) if len(gaps) else LONGEST_WAIT

    def burst(flag: int) -> int:
        times = (f.time_us[(f.bus == bus) & ((f.flags & flag) != 0) & ~f.is_attack] for f in captures)
        return min(max(_LEAST_BURST, round(2 * margin * max(map(busiest_second, times)))), 50_000)

    return BusLimits(
        stall=int(np.clip(2 * usual, _SHORTEST_STALL, LONGEST_WAIT)),
        silence=int(np.clip(4 * usual, SECOND // 2, LONGEST_WAIT)),
        error_burst=burst(ERROR),
        remote_burst=burst(REMOTE),
    )


def busiest_second(times: NDArray[np.int64]) -> int:
    ordered = np.sort(times)
    return int((np.searchsorted(ordered, ordered + SECOND) - np.arange(len(ordered))).max(initial=0))


def observe(captures: list[Frames], limits: list[BusLimits]) -> dict[int, Observed]:
    recorded_us = sum(frames.duration_us for frames in captures)
    observed: dict[int, Observed] = defaultdict(lambda: Observed(recorded_us=recorded_us))
    total, before = sum(map(len, captures)), 0
    for number, frames in enumerate(captures):
        is_attack = frames.is_attack
        for stream in np.unique(frames.stream[((frames.flags & (REMOTE | ERROR)) == REMOTE) & ~is_attack]).tolist():
            observed[stream].formats.add("remote")
        stalls = np.zeros(len(frames), np.int64)
        for bus, limit in enumerate(limits):
            on_bus = np.flatnonzero(frames.bus == bus)
            stalls[on_bus[1:]] = np.cumsum(np.diff(frames.time_us[on_bus]) > limit.stall)
        for stream, rows in frames.rows_by_stream().items():
            places = np.flatnonzero(~is_attack[rows])
            if not len(places):
                continue
            own = rows[places]
            own_gap = np.concatenate([[False], (np.diff(places) == 1) & (np.diff(stalls[own]) == 0)])
            times = np.maximum.accumulate(frames.time_us[own])
            folds = (before + own) * FOLDS // total
            observed[stream].stretches.append(
                Stretch(number, own, times, frames.length[own], frames.data[own], folds, own_gap)
            )
            observed[stream].formats.update("fd" if fd else "classic" for fd in np.unique(frames.flags[own] & FD))
        before += len(frames)
    return dict(observed)


def holds_on_held_out_time(values: NDArray[np.number], folds: NDArray[np.int64], margin: float, floor: float) -> bool:
    """Whether a limit of `margin` times the worst value in the other folds, or `floor`, covers each fold."""
    worst = sorted(float(values[folds == fold].max(initial=0)) for fold in range(FOLDS))
    return worst[-1] <= max(margin * worst[-2], floor)
