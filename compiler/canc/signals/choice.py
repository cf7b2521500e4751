"""Choosing the signals that vouch for each other. A false value shows only against what other signals say."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from canc.signals.recorded import Recorded

_ROWS = 20  # in a stretch
_MOST_STRETCHES = 1000
_LEAST_TRAVEL = 0.02  # of its range, for a signal to be moving in a stretch
_FEWEST_MOVES = 3
_PARTNERS = 3
_REWEIGHTINGS = 4
_NEGLIGIBLE = 0.001  # of a signal's range


def choose(signals: list[Recorded], count: int, least_explained: float) -> list[Recorded]:
    """At most `count`. The worst explained goes first, and those that leaned on it are judged again."""
    if not signals:
        return []
    stretches = np.stack([_stretches(signal) for signal in signals])
    if not stretches.size:
        return []
    moving = np.ptp(stretches, axis=2) > _LEAST_TRAVEL
    shapes = (stretches / (np.abs(stretches).mean(axis=2, keepdims=True) + _NEGLIGIBLE)).reshape(len(signals), -1)
    shapes /= np.linalg.norm(shapes, axis=1, keepdims=True) + _NEGLIGIBLE
    likeness = np.abs(shapes @ shapes.T)

    kept = np.flatnonzero(moving.sum(axis=1) >= _FEWEST_MOVES).tolist()
    partners: dict[int, list[int]] = {}
    explained: dict[int, float] = {}
    while kept:
        for signal in set(kept) - explained.keys():
            others = (other for other in kept if other != signal)
            partners[signal] = sorted(others, key=likeness[signal].__getitem__, reverse=True)[:_PARTNERS]
            explained[signal] = _explained(stretches[signal], stretches[partners[signal]], moving[signal])
        worst = min(kept, key=explained.__getitem__)
        if len(kept) <= count and max(explained[worst], 0) >= least_explained:
            break
        kept.remove(worst)
        explained = {signal: explained[signal] for signal in kept if worst not in partners[signal]}
    return [signals[signal] for signal in kept]


def _stretches(signal: Recorded) -> NDArray[np.float64]:
    """Each about its own mean, as a share of the signal's range. Signals that only rose together then look unlike."""
    parts = [rows[: len(rows) // _ROWS * _ROWS].reshape(-1, _ROWS) for rows in signal.sampled()]
    stretches = np.concatenate(parts)
    stretches = stretches[:: len(stretches) // _MOST_STRETCHES + 1]
    return (stretches - stretches.mean(axis=1, keepdims=True)) / np.ptp(signal.values)


def _explained(own: NDArray[np.float64], partners: NDArray[np.float64], moving: NDArray[np.bool_]) -> float:
    """The median share of its movement that a weighted sum of its partners gives, with outliers weighed down."""
    movement = np.abs(own).mean(axis=1)
    products, targets = np.einsum("isr,jsr->ijs", partners, partners), np.einsum("isr,sr->is", partners, own)
    errors = movement
    for _ in range(_REWEIGHTINGS):
        weights = 1 / (errors + _NEGLIGIBLE)
        factors = np.linalg.solve(products @ weights + _NEGLIGIBLE * np.eye(len(partners)), targets @ weights)
        errors = np.abs(own - np.tensordot(factors, partners, 1)).mean(axis=1)
    return 1 - float(np.median(errors[moving] / movement[moving]))
