"""Training one model stage: encode, transform, learn, export."""

from __future__ import annotations

import numpy as np

from canc.detector import Detector
from canc.language.operator import Encoder, Learner, Pipeline
from canc.package.host import HostDetector
from canc.rule_stage import Learned, RuleContext
from canc.train.augmentation import Augmenter, derive_seed, generate
from canc.train.cache import Arrays
from canc.train.capture import Capture
from canc.train.examples import Session, class_counts, collect, ordered_classes
from canc.train.fitting import fit_steps
from canc.train.splits import Splits, non_empty
from canc_runtime.errors import ModelError
from canc_runtime.frames import NORMAL

_MOST_TRAINING_ROWS = 400_000
_MOST_VALIDATION_ROWS = 100_000
_MOST_CLASSES = 100
_FOLDS = 3


def fit_model(
    pipeline: Pipeline, splits: Splits, context: RuleContext, augmenter: Augmenter, session: Session
) -> Arrays:
    encoder, *_, learner = pipeline.steps
    assert isinstance(encoder, Encoder)
    assert isinstance(learner, Learner)
    encoding = encoder.fit(splits.train, context, pipeline.name)
    captures = splits.train + augmenter.generate(learner.augment, derive_seed(session.seed, 0))
    held_out = splits.validation + generate(learner.augment, splits.validation, derive_seed(session.seed, 1))
    classes = _classes(captures, bool(learner.augment))

    def probe(fitted: dict[str, Learned]) -> HostDetector:
        return HostDetector(Detector(splits.buses, profiles=fitted, trace=encoding.columns))

    final = probe({stage.name: context.earlier[stage.name] for stage in encoder.profiles()})
    encoded_by = [(final, captures)]
    if encoder.profiles():
        # A profile fits its own training frames too well, so each stretch is encoded by one that has not seen it.
        encoded_by = []
        for start, end in ((fold / _FOLDS, (fold + 1) / _FOLDS) for fold in range(_FOLDS)):
            rest = non_empty(
                part for capture in splits.train for part in (capture.part(0, start), capture.part(end, 1))
            )
            fitted = {stage.name: stage.rules.fit(rest, context) for stage in encoder.profiles()}
            encoded_by.append((probe(fitted), non_empty(capture.part(start, end) for capture in captures)))
    train = collect(encoded_by, classes, _MOST_TRAINING_ROWS, session)
    validation = collect([(final, held_out)], classes, _MOST_VALIDATION_ROWS, session)

    encoded = {"encoding": np.frombuffer(encoding.model_dump_json().encode(), np.uint8)}
    return fit_steps(pipeline, train, validation, session) | encoded


def _classes(captures: list[Capture], augmented: bool) -> list[str]:
    classes = ordered_classes(class_counts(captures))
    if NORMAL not in classes:
        raise ModelError("the training data has no normal frames, and a classifier needs both those and attacks")
    if len(classes) == 1:
        remedy = (
            "its generators added no attack frames: `suppress` leaves none, and the other kinds need longer captures"
            if augmented
            else "add labelled attacks before the held-out tail, or `augment = [...]` with an `inject` generator"
        )
        raise ModelError(f"the training data has only one class, `{NORMAL}`, and a classifier needs two; {remedy}")
    if len(classes) > _MOST_CLASSES:
        raise ModelError(f"the training data has {len(classes)} classes, and a model learns at most {_MOST_CLASSES}")
    return classes
