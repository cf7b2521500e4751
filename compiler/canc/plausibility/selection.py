"""Choosing the checks that find the most for the instructions and memory that they take."""

from __future__ import annotations

from collections import defaultdict

import numpy as np

from canc.plausibility.candidates import Candidate
from canc.plausibility.model import Freeze, Jump, Relation
from canc.plausibility.series import Series
from canc_runtime.frames import SECOND

# Instructions on a Cortex-M7: for each frame of a source, signal or freeze, and for each turn of a relation or term.
_SOURCE, _SIGNAL, _FREEZE, _RELATION, _TERM = 50, 45, 15, 90, 25
# Bytes of state.
_SOURCE_BYTES, _SIGNAL_BYTES, _FREEZE_BYTES, _RELATION_BYTES = 12, 36, 12, 32
_MOST_BYTES = 8000
_MOST_IN_A_FRAME = 2200
_LEAST_GAIN = 0.03
_OVERLAP = 0.5  # of two checks of one kind on a signal, the weaker mostly finds what the stronger does


def select(candidates: list[Candidate], budget: int) -> list[Candidate]:
    plan = _Plan()
    shares = {c: float(np.mean(c.reach > c.check.limit)) for c in candidates if len(c.reach)}
    while shares := {c: share for c, share in shares.items() if plan.gain(c, share) >= _LEAST_GAIN}:
        best = max(shares, key=lambda c: plan.gain(c, shares[c]) / (plan.cost(c)[0] + budget / 1000))
        plan.add_if_it_fits(best, shares.pop(best), budget)
    return plan.chosen


class _Plan:
    def __init__(self) -> None:
        self.chosen: list[Candidate] = []
        self._followed: set[int] = set()  # the `id` of each source and signal that the device reads
        self._caught: dict[tuple[str, type], float] = defaultdict(float)
        self._in_a_frame: dict[int, int] = defaultdict(int)
        self._instructions, self._bytes = 0.0, 0

    def gain(self, candidate: Candidate, share: float) -> float:
        """The share of attacks on the signal that only this check would find."""
        name, kind = candidate.series.signal.name, type(candidate.check)
        same = self._caught[name, kind]
        others = max(self._caught[name, other] for other in (Jump, Freeze, Relation) if other is not kind)
        return (max(share - same, 0) + min(share, same) * (1 - same) * _OVERLAP**2) * (1 - _OVERLAP * others)

    def cost(self, candidate: Candidate) -> tuple[float, int, dict[int, int], set[int]]:
        """Instructions a second, bytes, instructions in the worst frame of each slot, and what must now be read."""
        check, source = candidate.check, candidate.series.source
        items: list[tuple[Series, int, int, int]] = []  # whose frames, one in how many, instructions, bytes
        new: set[int] = set()
        for series in candidate.involved:
            for part, work, size in ((series.source, _SOURCE, _SOURCE_BYTES), (series, _SIGNAL, _SIGNAL_BYTES)):
                if id(part) not in self._followed and id(part) not in new:
                    new.add(id(part))
                    items.append((series, 1, work, size))
        if isinstance(check, Freeze):
            items.append((candidate.series, 1, _FREEZE, _FREEZE_BYTES))
        elif isinstance(check, Relation):
            work = _RELATION + _TERM * len(check.weights)
            items.append((candidate.series, source.frames_a_turn, work, _RELATION_BYTES))
        in_a_frame: dict[int, int] = defaultdict(int)
        for series, _, work, _ in items:
            in_a_frame[series.source.slot] += work
        rate = sum(work * SECOND / (series.source.period * frames) for series, frames, work, _ in items)
        return rate, sum(size for *_, size in items), in_a_frame, new

    def add_if_it_fits(self, candidate: Candidate, share: float, budget: int) -> None:
        rate, size, in_a_frame, new = self.cost(candidate)
        too_slow = any(self._in_a_frame[slot] + work > _MOST_IN_A_FRAME for slot, work in in_a_frame.items())
        if too_slow or self._instructions + rate > budget or self._bytes + size > _MOST_BYTES:
            return
        self._instructions += rate
        self._bytes += size
        self._followed |= new
        for slot, work in in_a_frame.items():
            self._in_a_frame[slot] += work
        key = candidate.series.signal.name, type(candidate.check)
        same = self._caught[key]
        self._caught[key] = max(share, same) + min(share, same) * (1 - max(share, same)) * _OVERLAP
        self.chosen.append(candidate)
