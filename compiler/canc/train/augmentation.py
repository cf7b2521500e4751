"""Running generators over a split."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress

import numpy as np

from canc.language.operator import Generator, Pipeline
from canc.train.capture import Capture
from canc_runtime.errors import CancError

_ATTACK_SPACING = 6_000_000


def generate(generators: Iterable[Pipeline], captures: list[Capture], seed: int) -> list[Capture]:
    generated = []
    for number, pipeline in enumerate(generators):
        (generator,) = pipeline.steps
        assert isinstance(generator, Generator)
        generated += generator.generate(captures, derive_seed(seed, number))
    return generated


def attack_captures(captures: list[Capture], kinds: list[str], duration_us: int, seed: int) -> list[Capture]:
    """Attack each capture. One too short for all kinds is copied for each, and skipped for a kind it cannot hold."""
    attacked = []
    for number, capture in enumerate(captures):
        if capture.frames.duration_us > len(kinds) * (duration_us + _ATTACK_SPACING):
            with suppress(CancError):
                attacked.append(capture.attacked(kinds, derive_seed(seed, number), duration_us))
                continue
        for index, kind in enumerate(kinds):
            with suppress(CancError):
                attacked.append(capture.attacked([kind], derive_seed(seed, number, index), duration_us))
    return attacked


def derive_seed(*parts: int) -> int:
    return int(np.random.SeedSequence(parts).generate_state(1)[0])
