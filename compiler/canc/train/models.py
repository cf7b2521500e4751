"""Training one model stage: encode, transform, learn, export."""

from __future__ import annotations

import numpy as np

from canc.detector import Detector
from canc.export.graph import Graph
from canc.language.operator import Encoder, Learner, Pipeline, Transform
from canc.language.types import Features
from canc.package.host import HostDetector
from canc.rule_stage import Learned, RuleContext
from canc.train.augmentation import derive_seed, generate
from canc.train.cache import Arrays
from canc.train.capture import Capture
from canc.train.examples import Session, class_counts, collect, ordered_classes
from canc.train.splits import Splits, non_empty
from canc_runtime.errors import ModelError
from canc_runtime.frames import NORMAL

_MOST_TRAINING_ROWS = 400_000
_MOST_VALIDATION_ROWS = 100_000
_MOST_CLASSES = 100
_SAMPLE_ROWS_A_CLASS = 16
_FOLDS = 3


def fit_model(pipeline: Pipeline, splits: Splits, context: RuleContext, session: Session) -> Arrays:
    encoder, *transforms, learner = pipeline.steps
    features = pipeline.types[-2]
    assert isinstance(encoder, Encoder)
    assert isinstance(learner, Learner)
    assert isinstance(features, Features)
    captures = splits.train + generate(learner.augment, splits.train, derive_seed(session.seed, 0))
    held_out = splits.validation + generate(learner.augment, splits.validation, derive_seed(session.seed, 1))
    classes = _classes(captures, bool(learner.augment))

    def probe(fitted: dict[str, Learned]) -> HostDetector:
        return HostDetector(Detector(splits.buses, profiles=fitted, trace=encoder.columns()))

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

    graph = Graph(train.rows.shape[1])
    for transform in [*transforms, *learner.preparation(features)]:
        assert isinstance(transform, Transform)
        transform.fit(graph.evaluate(train.rows), graph)
    sample = np.concatenate([np.flatnonzero(train.labels == n)[-_SAMPLE_ROWS_A_CLASS:] for n in range(len(classes))])
    prepared = train.with_rows(graph.evaluate(train.rows))
    session.progress(f"learning {', '.join(classes)} from {len(train.rows):,} rows")
    predictor = learner.fit(prepared, validation.with_rows(graph.evaluate(validation.rows)), graph, session)
    return {
        "onnx": np.frombuffer(graph.model(len(classes)).SerializeToString(), np.uint8),
        "classes": np.array(classes),
        "sample_rows": train.rows[sample],
        "sample_probabilities": np.asarray(predictor(prepared.rows[sample]), np.float32),
    }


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
