"""Fitting one stage, or taking it from the cache, whether its data is frames or tables."""

from __future__ import annotations

from collections.abc import Callable

from canc.cache import Arrays, cached
from canc.language.operator import Pipeline
from canc.progress import Progress
from canc.train.examples import Session
from canc.train.failures import training_of


def fit_stage(
    stage: Pipeline, data: object, fit: Callable[[Session], Arrays], seed: int, progress: Progress, reuse: bool
) -> Arrays:
    """`data` stands for all that the result depends on, beside the stage and the seed."""
    session = Session(seed, lambda message: progress(f"{stage.name}: {message}"))
    with training_of(stage.name):
        arrays, reused = cached((stage, data, seed), lambda: fit(session), reuse)
    if reused:
        session.progress("unchanged, taken from the cache")
    return arrays
