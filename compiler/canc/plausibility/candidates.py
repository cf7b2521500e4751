"""Proposing checks. Their limits come later, from the device's own code."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.signal import lfilter

from canc.payload.fields import commonest
from canc.plausibility.model import Beat, Check, Freeze, Jump, LoneJump, Measure, Relation
from canc.plausibility.series import Integers, Series
from canc_runtime.frames import SECOND

Floats = NDArray[np.float64]

_TICK = 40_000
_MOST_TICKS, _STRETCHES = 30_000, 12
_MEMORIES = (SECOND // 4, 2 * SECOND, 16 * SECOND)
_CALMING = SECOND // 3
_MOST_TERMS = 3  # CANC_MOST_TERMS
_LONGEST_PATIENCE = 8  # CANC_LONGEST_PATIENCE
_LEAST_PATIENCE = 100_000
_LEAST_EXPLAINED, _LEAST_GAIN = 0.8, 0.3
_LEAST_INTEGRATED = 0.95
_WEIGHTS = (2**-12, 2**12)
_BEATS, _FEWEST_BEATS, _LEAST_ON_BEAT = range(4, 256), 200, 0.95
_WITNESSES, _LEAST_ALIKE = 2, 0.7
_SHORTEST_FREEZE = 250_000
_ATTACK_TICKS = 3 * SECOND // 2 // _TICK
_MOVING_SHARE = 0.02


@dataclass(frozen=True, eq=False)
class Candidate:
    """`reach` holds samples of the score that attacks would give, against which the limit decides its worth."""

    series: Series
    check: Check
    reach: Floats
    partners: tuple[Series, ...] = ()

    @property
    def involved(self) -> tuple[Series, ...]:
        return (self.series, *self.partners)

    @property
    def active_blocks(self) -> int:
        """Of the least seen signal. An integral is as well known as the rate that it adds up."""
        is_integral = isinstance(self.check, Relation) and self.check.integral_from is not None
        return min(series.active_blocks for series in (self.partners if is_integral else self.involved))


class _Grid:
    """Every signal sampled at the same ticks. A third of them, in stretches, is kept out of every fit."""

    def __init__(self, found: list[Series]) -> None:
        self.found = found
        end = max(int(series.times[-1]) for series in found)
        ticks = np.arange(0, end, _TICK)
        if len(ticks) > _MOST_TICKS:
            stretch = np.arange(len(ticks)) // (_MOST_TICKS // _STRETCHES // 2)
            ticks = ticks[stretch % -(-len(ticks) // _MOST_TICKS) == 0]
        self.fitted = np.arange(len(ticks)) * _STRETCHES // len(ticks) % 3 != 2
        self._rows = [np.maximum(np.searchsorted(series.times, ticks, "right") - 1, 0) for series in found]
        self._joined = np.diff(ticks, prepend=0) == _TICK
        self.steps = self.increments([series.positions for series in found])
        self.moves = self.increments([np.cumsum(series.steps != 0) for series in found])
        self.frames = self.increments([np.arange(len(series.times)) for series in found])
        self.travel = _window_sums(self.steps)
        self.spans = np.array([series.span for series in found])
        self.moving = np.abs(self.travel) >= np.maximum(_MOVING_SHARE * self.spans, 4)[:, None]

    def increments(self, totals: list[Integers]) -> Floats:
        sampled = np.array([total[rows] for total, rows in zip(totals, self._rows, strict=True)], np.float64)
        return np.diff(sampled, prepend=0) * self._joined

    def levels(self, index: int) -> Integers:
        return self.found[index].readings[self._rows[index]]


def propose(found: list[Series]) -> list[Candidate]:
    grid = _Grid(found)
    return [*_jumps(grid), *_beats(found), *_freezes(grid), *_relations(grid), *_integrals(grid)]


def _displacements(series: Series, count: int = 64) -> Floats:
    """The sizes of false offsets that are worth finding, in an order that does not follow time."""
    return np.random.default_rng(0).permutation(np.geomspace(0.02, 1, count)) * series.span


def _jumps(grid: _Grid) -> Iterator[Candidate]:
    for series in grid.found:
        yield Candidate(series, Jump(), _displacements(series))
        if not series.signal.circles or not series.accumulates:
            yield Candidate(series, LoneJump(), _displacements(series))


def _beats(found: list[Series]) -> Iterator[Candidate]:
    for series in found:
        spacings = np.diff(np.flatnonzero(series.steps))
        if len(spacings) >= _FEWEST_BEATS:
            beat, _ = commonest(spacings)
            if beat in _BEATS and np.mean(spacings % beat == 0) >= _LEAST_ON_BEAT:
                late = np.arange(beat, dtype=np.float64)
                yield Candidate(series, Beat(frames=beat), np.minimum(late, beat - late))


def _freezes(grid: _Grid) -> Iterator[Candidate]:
    """The witnesses that make the least progress while a signal stands, for the most while it moves."""
    measures: dict[Measure, Floats] = {"position": grid.steps, "moves": grid.moves, "frames": grid.frames}
    totals = {measure: np.cumsum(values, axis=1) for measure, values in measures.items()}
    windows = {measure: np.abs(_window_sums(values)) for measure, values in measures.items()}
    related = {measure: _alike(_window_sums(values)) >= _LEAST_ALIKE for measure, values in measures.items()}
    related["moves"] &= related["position"]  # being busy at the same times is too easily chance
    for index, series in enumerate(grid.found):
        moving = _sample(grid.moving[index] if grid.moving[index].any() else grid.moves[index] > 0)
        if not len(moving) or series.accumulates:
            continue
        levels, signal = grid.levels(index), series.signal
        free = (levels <= signal.low) | (levels >= signal.high) | np.isin(levels, signal.rests)
        stops = np.maximum.accumulate(np.where((grid.moves[index] > 0) | free, np.arange(len(levels)), 0))
        standing = np.flatnonzero(grid.fitted & (stops < np.arange(len(levels))) & (np.diff(stops, append=-1) != 0))
        for measure, total in totals.items():
            if measure != "position" and not series.is_noisy:  # then only a relative that moves on proves anything
                continue
            witnesses = [index]
            if measure != "frames":
                worst = np.abs(total[:, standing] - total[:, stops[standing]]).max(axis=1, initial=0)
                least = np.maximum(windows[measure][:, moving].mean(axis=1) * _SHORTEST_FREEZE / SECOND, 2)
                merits = np.log1p(windows[measure][:, moving] / np.maximum(worst, least)[:, None]).mean(axis=1)
                ranked = np.argsort(-merits, kind="stable")
                witnesses = [other for other in ranked if other != index and related[measure][index, other]][
                    :_WITNESSES
                ]
            for other in witnesses:
                freeze = Freeze(witness=grid.found[other].signal.name, measure=measure)
                yield Candidate(series, freeze, windows[measure][other, moving], (grid.found[other],))


def _relations(grid: _Grid) -> Iterator[Candidate]:
    usable = np.array([not series.accumulates for series in grid.found])
    slots = np.array([series.source.slot for series in grid.found])
    for memory in _MEMORIES:
        swings = _fading_sums(grid.steps, memory)[:, grid.fitted]
        products = swings @ swings.T
        for index in np.flatnonzero(usable).tolist():
            others = usable & (np.arange(len(slots)) != index)
            # An attacker who falsifies a whole message keeps its signals in agreement with each other.
            fits = [
                fit for allowed in (others, others & (slots != slots[index])) for fit in _fit(products, index, allowed)
            ]
            for partners, weights in dict(fits).items():
                predicted = weights @ grid.steps[list(partners)]
                yield _relation(grid, index, dict(zip(partners, weights.tolist(), strict=True)), predicted, memory)


def _fit(products: Floats, target: int, allowed: NDArray[np.bool_]) -> Iterator[tuple[tuple[int, ...], Floats]]:
    """Least squares with one more partner each time, for as long as that explains much of what was left."""
    left, chosen = products[target].copy(), list[int]()
    variances, bases = products.diagonal().copy(), list[Floats]()
    for _ in range(_MOST_TERMS):
        independent = allowed & (variances > 1e-3 * products.diagonal())
        gains = np.where(independent, left**2 / np.maximum(variances, 1e-9), 0)
        best = int(gains.argmax())
        if gains[best] <= max(_LEAST_GAIN * left[target], 1e-4 * products[target, target]):
            return
        chosen.append(best)
        bases.append((products[best] - sum(basis * basis[best] for basis in bases)) / math.sqrt(variances[best]))
        left, variances = left - bases[-1] * bases[-1][target], variances - bases[-1] ** 2
        weights = np.linalg.solve(products[np.ix_(chosen, chosen)], products[chosen, target])
        fits_device = ((np.abs(weights) > _WEIGHTS[0]) & (np.abs(weights) < _WEIGHTS[1])).all()
        if fits_device and left[target] <= (1 - _LEAST_EXPLAINED) * products[target, target]:
            yield tuple(chosen), weights.astype(np.float64)


def _integrals(grid: _Grid) -> Iterator[Candidate]:
    """A signal that only counts on, and the one that gives its speed."""
    counting = [index for index, series in enumerate(grid.found) if series.accumulates]
    rates = [index for index, series in enumerate(grid.found) if not series.accumulates]
    if not counting or not rates:
        return
    alive = _window_sums(grid.frames.sum(axis=0, keepdims=True))[0] > 0
    heights = np.array([grid.levels(index) - grid.found[index].signal.rests[0] for index in rates]) * alive
    areas = _window_sums(heights * (_TICK / SECOND))[:, grid.fitted]
    for index in counting:
        counted = grid.travel[index, grid.fitted]
        weights = areas @ counted / np.maximum((areas**2).sum(axis=1), 1e-9)
        errors = ((weights[:, None] * areas - counted) ** 2).sum(axis=1)
        best = int(errors.argmin())
        if errors[best] < (1 - _LEAST_INTEGRATED) * counted.var() * len(counted) and abs(weights[best]) < _WEIGHTS[1]:
            predicted = weights[best] * heights[best] * (_TICK / SECOND)
            zero = grid.found[rates[best]].signal.rests[0]
            yield _relation(grid, index, {rates[best]: float(weights[best])}, predicted, _MEMORIES[1], zero)


def _relation(
    grid: _Grid, index: int, weights: dict[int, float], predicted: Floats, memory: int, zero: int | None = None
) -> Candidate:
    series = grid.found[index]
    turn = series.source.period * series.source.frames_a_turn
    activity = _fading_sums(np.abs(predicted), _CALMING)
    rounding = 1 + sum(map(abs, weights.values())) * (zero is None)
    floor = float(max(2 * activity.mean(), 4 * rounding))
    slowest = max(grid.found[partner].source.period for partner in weights)
    relation = Relation(
        weights={grid.found[partner].signal.name: float(f"{weight:.5g}") for partner, weight in weights.items()},
        integral_from=zero,
        floor=round(floor, 2),
        memory=_doublings(memory / turn),
        calming=_doublings(_CALMING / turn),
        patience=min(max(2, math.ceil(max(_LEAST_PATIENCE, 2 * slowest) / turn)), _LONGEST_PATIENCE),
        held=memory == _MEMORIES[-1],
    )
    moving = _sample(grid.moving[index])
    offsets = _displacements(series, len(moving)) * math.exp(-relation.patience * turn / memory)
    if zero is not None:  # the worth of an odometer is that it gives away a false speed
        ((partner, weight),) = weights.items()
        offsets = _displacements(grid.found[partner], len(moving)) * abs(weight) * memory / SECOND
    return Candidate(series, relation, offsets / (floor + activity[moving]), tuple(grid.found[i] for i in weights))


def _alike(rows: Floats) -> Floats:
    """The size of each pair's correlation."""
    centred = rows - rows.mean(axis=1, keepdims=True)
    units = centred / np.maximum(np.linalg.norm(centred, axis=1, keepdims=True), 1e-9)
    return np.asarray(np.abs(units @ units.T))


def _doublings(turns: float) -> int:
    return max(round(math.log2(turns)), 1)


def _sample(mask: NDArray[np.bool_], most: int = 256) -> NDArray[np.intp]:
    places = np.flatnonzero(mask)
    return places[:: len(places) // most + 1]


def _fading_sums(values: Floats, memory: int) -> Floats:
    return np.asarray(lfilter([1], [1, _TICK / memory - 1], values))


def _window_sums(values: Floats) -> Floats:
    """Over the length of a short attack, up to each tick."""
    totals = np.cumsum(values, axis=1)
    totals[:, _ATTACK_TICKS:] -= totals[:, :-_ATTACK_TICKS].copy()
    return totals
