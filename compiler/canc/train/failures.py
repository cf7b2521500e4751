"""Saying which declaration could not be trained."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from canc_runtime.errors import ModelError


class TrainingError(ModelError):
    """Its message names the declaration."""


@contextmanager
def training_of(name: str) -> Iterator[None]:
    try:
        yield
    except TrainingError:  # of a generator that this one learns from
        raise
    except ModelError as error:
        raise TrainingError(f"cannot train `{name}`: {error}") from None
