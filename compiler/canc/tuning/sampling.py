"""Picking points, in rounds. Each depends only on the seed and on earlier rounds, not on workers or on resuming."""

from __future__ import annotations

import itertools
from collections.abc import Iterator

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution

from canc.language.ranges import Choice, Knob
from canc.language.space import Point, Space
from canc.train.augmentation import derive_seed
from canc.tuning.trial import Trial, ranked

_RANDOM_TRIALS = 8
_GUIDED_DRAWS, _RANDOM_DRAWS = 6, 30
_FAILURE = {"failure": 1e6}  # Optuna ignores a failed trial, and would draw its neighbours again


def next_points(space: Space, trials: list[Trial], metric: str, seed: int, batch: int) -> Iterator[Point]:
    """The rest of the current round, or as much of it as has points left.

    The defaults come first and alone, so the winner is never worse than they are. The random trials are one round.
    """
    if len(trials) < _RANDOM_TRIALS:
        start, end = (1, _RANDOM_TRIALS) if trials else (0, 1)
    else:
        start = len(trials) - (len(trials) - _RANDOM_TRIALS) % batch
        end = start + batch
    tried = [trial.point for trial in trials]
    while len(tried) < end:
        draws = _draws(space, trials[:start], tried[start:], metric, seed)
        candidates = itertools.chain([space.point()], draws, space.points())
        if (point := next((point for point in candidates if point not in tried), None)) is None:
            return
        tried.append(point)
        yield point


def as_optuna(
    trial: Trial, space: Space, value: float | None, constraints: dict[str, float]
) -> optuna.trial.FrozenTrial:
    return optuna.trial.create_trial(
        state=optuna.trial.TrialState.FAIL if value is None else optuna.trial.TrialState.COMPLETE,
        value=value,
        params=trial.point,
        distributions=_distributions(space, trial.point),
        constraints=constraints,
    )


def _draws(space: Space, trials: list[Trial], running: list[Point], metric: str, seed: int) -> Iterator[Point]:
    # TPE reads only the order of the values, and giving it ranks lets cost break its ties too.
    ranks = {trial.number: rank for rank, trial in enumerate(ranked(trials, metric))}
    study = optuna.create_study(direction="minimize")
    for trial in trials:
        study.add_trial(as_optuna(trial, space, ranks[trial.number], _FAILURE if trial.failure else trial.constraints))
    for point in running:  # TPE keeps away from these
        state, distributions = optuna.trial.TrialState.RUNNING, _distributions(space, point)
        study.add_trial(optuna.trial.create_trial(state=state, params=point, distributions=distributions))
    for draw in range(_GUIDED_DRAWS + _RANDOM_DRAWS):
        own_seed = derive_seed(seed, len(trials) + len(running), draw)
        study.sampler = (
            optuna.samplers.TPESampler(seed=own_seed, n_startup_trials=_RANDOM_TRIALS)
            if draw < _GUIDED_DRAWS
            else optuna.samplers.RandomSampler(own_seed)
        )
        yield _ask(study, space)


def _ask(study: optuna.Study, space: Space) -> Point:
    asked = study.ask()

    def pick(knob: Knob) -> float:
        if isinstance(knob, Choice):
            return asked.suggest_categorical(knob.name, knob.extremes)
        if knob.whole:
            return asked.suggest_int(knob.name, int(knob.low), int(knob.high), step=int(knob.step or 1), log=knob.log)
        return knob.nearest(asked.suggest_float(knob.name, knob.low, knob.high, step=knob.step, log=knob.log))

    return space.point(pick)


def _distributions(space: Space, point: Point) -> dict[str, BaseDistribution]:
    return {knob.name: _distribution(knob) for knob in space.knobs if knob.name in point}


def _distribution(knob: Knob) -> BaseDistribution:
    if isinstance(knob, Choice):
        return CategoricalDistribution(knob.extremes)
    if knob.whole:
        return IntDistribution(int(knob.low), int(knob.high), knob.log, int(knob.step or 1))
    return FloatDistribution(knob.low, knob.high, knob.log, knob.step)
