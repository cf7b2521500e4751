"""Choosing the checks that find the most for the instructions and memory that they take."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from canc.plausibility.candidates import Candidate
from canc.plausibility.model import Beat, Freeze, Relation, Source
from canc.plausibility.series import Series
from canc_runtime.frames import SECOND

# Instructions on a Cortex-M7: for each frame of a source, signal or freeze, and for each turn of a relation or term.
_SOURCE, _SIGNAL, _BEAT, _FREEZE, _RELATION, _TERM = 70, 36, 60, 20, 150, 50
_SOURCE_BYTES, _SIGNAL_BYTES, _FREEZE_BYTES, _RELATION_BYTES = 16, 48, 12, 32
_MOST_BYTES = 8000
_MOST_IN_A_FRAME = 1800
_LEAST_GAIN = 0.04
_SAME_KIND, _OTHER_KIND = 0.9, 0.5  # how much of a check's catch a signal's stronger checks would also find


@dataclass(frozen=True)
class _Part:
    """Something that the device does for a source's frames. Checks that need the same part share it."""

    key: int
    source: Source
    instructions: int
    state_bytes: int
    frames: int = 1  # it is done in one of so many

    @property
    def rate(self) -> float:
        return self.instructions * SECOND / (self.source.period * self.frames)


def select(candidates: list[Candidate], found: list[Series], budget: int) -> tuple[list[Candidate], list[Series]]:
    """The checks, and the signals to follow. What the checks leave of the budget follows more, to excuse jumps."""
    account = _Account(budget)
    chosen: list[Candidate] = []
    caught: dict[Series, dict[type, float]] = defaultdict(dict)
    shares = {candidate: _share_caught(candidate) for candidate in candidates}
    parts = {candidate: _parts(candidate) for candidate in candidates}
    gains = dict(shares)
    while gains := {candidate: gain for candidate, gain in gains.items() if gain >= _LEAST_GAIN}:
        best = max(gains, key=lambda candidate: gains[candidate] / (account.price(parts[candidate]) + budget / 500))
        del gains[best]
        if account.buy(parts[best]):
            chosen.append(best)
            kinds = caught[best.series]
            before = kinds.get(type(best.check), 0)
            kinds[type(best.check)] = max(before, shares[best]) + (1 - _SAME_KIND) * min(before, shares[best])
            gains |= {other: _gain(other, shares[other], kinds) for other in gains if other.series is best.series}
    followed = {series for series in sorted(found, key=lambda s: -s.active_blocks) if account.buy(_reading(series))}
    return chosen, [series for series in found if series in followed]


def _share_caught(candidate: Candidate) -> float:
    return float(np.count_nonzero(candidate.reach > candidate.check.limit) / max(len(candidate.reach), 1))


def _gain(candidate: Candidate, share: float, caught: dict[type, float]) -> float:
    """The share of attacks on the signal that only this check would find."""
    kind = type(candidate.check)
    others = max((share for other, share in caught.items() if other is not kind), default=0)
    return (share - _SAME_KIND * min(share, caught.get(kind, 0) / _SAME_KIND)) * (1 - _OTHER_KIND * min(others, 1))


def _reading(series: Series) -> list[_Part]:
    source = series.source
    return [_Part(id(source), source, _SOURCE, _SOURCE_BYTES), _Part(id(series), source, _SIGNAL, _SIGNAL_BYTES)]


def _parts(candidate: Candidate) -> list[_Part]:
    check, source = candidate.check, candidate.series.source
    parts = [part for series in candidate.involved for part in _reading(series)]
    if isinstance(check, Beat):
        parts.append(_Part(id(check), source, _BEAT, 0, check.frames))
    elif isinstance(check, Freeze):
        parts.append(_Part(id(check), source, _FREEZE, _FREEZE_BYTES))
    elif isinstance(check, Relation):
        instructions = _RELATION + _TERM * len(check.weights)
        parts.append(_Part(id(check), source, instructions, _RELATION_BYTES, source.frames_a_turn))
    return list({part.key: part for part in parts}.values())


class _Account:
    def __init__(self, budget: int) -> None:
        self._rate_left, self._bytes_left = float(budget), _MOST_BYTES
        self._in_a_frame: Counter[int] = Counter()  # by slot
        self._bought: set[int] = set()

    def price(self, parts: Iterable[_Part]) -> float:
        return sum(part.rate for part in parts if part.key not in self._bought)

    def buy(self, parts: Iterable[_Part]) -> bool:
        """Buys them all, if they fit."""
        new = [part for part in parts if part.key not in self._bought]
        in_a_frame = self._in_a_frame.copy()
        for part in new:
            in_a_frame[part.source.slot] += part.instructions
        rate_left = self._rate_left - self.price(new)
        bytes_left = self._bytes_left - sum(part.state_bytes for part in new)
        if min(rate_left, bytes_left) < 0 or max(in_a_frame.values(), default=0) > _MOST_IN_A_FRAME:
            return False
        self._rate_left, self._bytes_left, self._in_a_frame = rate_left, bytes_left, in_a_frame
        self._bought.update(part.key for part in new)
        return True
