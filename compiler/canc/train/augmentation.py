"""Running generators over a split."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np

from canc.generation.learning import Fitted, fit_generator
from canc.language.operator import Generator, Pipeline, Step
from canc.operators.generators import LearnedGenerator
from canc.payload.pages import Place
from canc.progress import Progress
from canc.traffic.capture import Capture
from canc.train.failures import training_of
from canc_runtime.errors import CancError

_ATTACK_SPACING = 6_000_000


def generate(generators: Iterable[Pipeline], captures: list[Capture], seed: int) -> list[Capture]:
    """The attacks that need no fitting, and so can go into held-out data.

    A learned generator's frames belong in training data alone. What it has in `learn_from` stands in for it.
    """
    unlearned: dict[str, Step] = {}
    for pipeline in generators:
        last = pipeline.steps[-1]
        sources = last.learn_from if isinstance(last, LearnedGenerator) else [pipeline]
        unlearned |= {source.name: source.steps[-1] for source in sources}
    generated = []
    for number, generator in enumerate(unlearned.values()):
        assert isinstance(generator, Generator)
        generated += generator.generate(captures, derive_seed(seed, number))
    return generated


@dataclass(frozen=True)
class Augmenter:
    """Runs generators over the training split. A learned one is fitted when it is first needed, and only then."""

    train: list[Capture]
    seed: int
    progress: Progress
    reuse: bool
    _fitted: dict[str, Fitted] = field(default_factory=dict)

    def generate(self, generators: list[Pipeline], seed: int) -> list[Capture]:
        learned = {each.name: each for each in generators if isinstance(each.steps[-1], LearnedGenerator)}
        generated = generate([each for each in generators if each.name not in learned], self.train, seed)
        for number, pipeline in enumerate(learned.values()):
            with training_of(pipeline.name):
                generated += self.fitted(pipeline).generate(self.train, derive_seed(seed, number, 1))
        return generated

    def fitted(self, pipeline: Pipeline) -> Fitted:
        def progress(message: str) -> None:
            self.progress(f"{pipeline.name}: {message}")

        generator = pipeline.steps[-1]
        assert isinstance(generator, LearnedGenerator)
        if pipeline.name not in self._fitted:
            examples = generate([pipeline], self.train, self.seed) if generator.learn_from else self.train
            self._fitted[pipeline.name] = fit_generator(pipeline, examples, self.seed, progress, self.reuse)
        return self._fitted[pipeline.name]


def attack_captures(
    captures: list[Capture], kinds: list[str], duration_us: int, seed: int, aim: Sequence[Place] = ()
) -> list[Capture]:
    """Attack each capture. One too short for all kinds is copied for each, and skipped for a kind it cannot hold."""
    attacked = []
    for number, capture in enumerate(captures):
        if capture.frames.duration_us > len(kinds) * (duration_us + _ATTACK_SPACING):
            with suppress(CancError):
                attacked.append(capture.attacked(kinds, derive_seed(seed, number), duration_us, aim))
                continue
        for index, kind in enumerate(kinds):
            with suppress(CancError):
                attacked.append(capture.attacked([kind], derive_seed(seed, number, index), duration_us, aim))
    return attacked


def derive_seed(*parts: int) -> int:
    return int(np.random.SeedSequence(parts).generate_state(1)[0])
