"""Fitting a learned generator to the attacks in training data, and running it."""

from __future__ import annotations

import functools
import warnings
from dataclasses import dataclass
from itertools import groupby

import numpy as np
from numpy.typing import NDArray

from canc.cache import Arrays, cached
from canc.generation.bits import BitReader, decode
from canc.generation.weaving import Weaver, bursts
from canc.language.operator import Pipeline
from canc.operators.encoders import Bits
from canc.operators.generators import LearnedGenerator
from canc.progress import Progress
from canc.traffic.capture import Capture
from canc_runtime.errors import ModelError, Note
from canc_runtime.frames import ERROR, NORMAL, Frames

Parameters = list[tuple[NDArray[np.float32], ...]]  # of each layer

_LEAST_FRAMES, _MOST_FRAMES = 10, 20_000  # of a class, to learn from


def labelled(capture: Capture, name: str) -> NDArray[np.bool_]:
    """The frames of a class that may be learned from or measured."""
    frames = capture.frames
    of_class = np.array([other == name for other in frames.classes])[frames.label]
    return of_class & capture.counted & (frames.flags & ERROR == 0)


def attack_classes(captures: list[Capture]) -> dict[str, int]:
    """How many frames each has."""
    names = sorted({name for capture in captures for name in capture.frames.classes} - {NORMAL})
    counts = {name: sum(int(labelled(capture, name).sum()) for capture in captures) for name in names}
    return {name: count for name, count in counts.items() if count}


@dataclass(frozen=True, eq=False)
class Model:
    """Of one class."""

    rows: NDArray[np.uint8]  # the bits that it has learned from
    parameters: Parameters

    def to_arrays(self) -> Arrays:
        layers = enumerate(self.parameters)
        named = {f"{depth}.{index}": array for depth, layer in layers for index, array in enumerate(layer)}
        return {"rows": self.rows} | named

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Model:
        layers = groupby(sorted(arrays.keys() - {"rows"}), lambda key: key.partition(".")[0])
        return cls(arrays["rows"], [tuple(arrays[key] for key in keys) for _, keys in layers])


@dataclass(frozen=True, eq=False)
class Fitted:
    name: str
    encoder: Bits
    generator: LearnedGenerator
    examples: list[Capture]  # what it has learned from
    models: dict[str, Model]  # by class

    def generate(self, hosts: list[Capture], seed: int) -> list[Capture]:
        weaver, random = Weaver(hosts), np.random.default_rng(seed)
        # A random split counts only its share of the new frames, as it does of the real ones.
        share = hosts[0].share.width if hosts[0].share else 1.0
        wanted = round(self.generator.frames / share)
        generated = []
        for name, model in self.models.items():
            real = [capture.frames[labelled(capture, name)] for capture in self.examples]
            bits = self.generator.sample(model, wanted, random)
            decoded = decode(self.encoder, bits, Frames.concatenate(real), random)
            paces = [burst for frames in real for burst in bursts(frames.time_us, share)]
            woven = weaver.weave(decoded, paces, random)
            if (made := sum(int(capture.frames.is_attack.sum()) for capture in woven)) < 0.9 * wanted:
                message = f"`{self.name}` found room for only {made:,} of {wanted:,} `{name}` frames at their real pace"
                warnings.warn(message, Note, stacklevel=2)
            generated += woven
        return generated


def fit_generator(pipeline: Pipeline, examples: list[Capture], seed: int, progress: Progress, reuse: bool) -> Fitted:
    encoder, generator = pipeline.steps
    assert isinstance(generator, LearnedGenerator)
    assert isinstance(encoder, Bits)
    classes = _chosen_classes(pipeline.name, generator, attack_classes(examples))

    reader = functools.cache(lambda: BitReader(encoder, examples[0].frames.buses))

    def train(name: str) -> Arrays:
        random = np.random.default_rng(seed)
        rows = reader().read((capture.frames, labelled(capture, name)) for capture in examples)
        rows = random.permutation(rows)[:_MOST_FRAMES]
        progress(f"learning {name} from {len(rows):,} frames")
        return Model(rows, generator.train(rows, random, lambda message: progress(f"{name}, {message}"))).to_arrays()

    models = {}
    for name in classes:
        inputs = (pipeline, name, [capture.digest for capture in examples], seed)
        arrays, reused = cached(inputs, functools.partial(train, name), reuse)
        if reused:
            progress(f"{name} is unchanged, taken from the cache")
        models[name] = Model.from_arrays(arrays)
    return Fitted(pipeline.name, encoder, generator, examples, models)


def _chosen_classes(name: str, generator: LearnedGenerator, counts: dict[str, int]) -> list[str]:
    enough = [label for label, count in counts.items() if count >= _LEAST_FRAMES]
    found = ", ".join(f"{count:,} of {label}" for label, count in counts.items())
    if not counts:
        raise ModelError(
            "the generators in `learn_from` added no frames: `suppress` leaves none, and others need longer captures"
            if generator.learn_from
            else "the training data has no labelled attack to learn from; add some before the held-out tail, "
            "or add `learn_from = ...` with the name of an `inject` generator"
        )
    if not enough or set(generator.classes) - set(enough):
        lacking = next(label for label in generator.classes or counts if label not in enough)
        raise ModelError(f"it needs {_LEAST_FRAMES} frames of `{lacking}` to learn from, and there are {found}")
    if not generator.classes and (few := [label for label in counts if label not in enough]):
        message = f"`{name}` leaves out {', '.join(few)}: a class needs {_LEAST_FRAMES} frames to learn from"
        warnings.warn(message, Note, stacklevel=2)
    return list(dict.fromkeys(generator.classes)) or enough
