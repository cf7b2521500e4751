"""Training one model stage: encode, transform, learn, export."""

from __future__ import annotations

import math
from collections import Counter
from dataclasses import replace

import numpy as np

from canc.cache import Arrays
from canc.language.operator import Encoder, Learner, Pipeline
from canc.package.host_encoder import HostEncoder
from canc.rule_stage import RuleContext
from canc.train.augmentation import Augmenter, derive_seed, generate
from canc.train.class_limits import MOST_CLASSES, MOST_EXAMPLES, TRAINING_TO_VALIDATION
from canc.train.collection import Candidates, class_counts, collect
from canc.train.examples import Session
from canc.train.fitting import fit_steps
from canc.train.kept_rows import kept_rows
from canc.train.splits import Splits, non_empty
from canc_runtime.errors import ModelError
from canc_runtime.frames import NORMAL, normal_first
from canc_runtime.replay import ANOMALY

_MOST_TRAINING_FLOATS = 1 << 25
_FOLDS = 3


def fit_model(
    pipeline: Pipeline, splits: Splits, context: RuleContext, augmenter: Augmenter, session: Session
) -> Arrays:
    encoder, *_, learner = pipeline.steps
    assert isinstance(encoder, Encoder)
    assert isinstance(learner, Learner)
    encoding, window = encoder.fit(splits.train, context, pipeline.name), pipeline.window
    augment = getattr(learner, "augment", [])
    captures = splits.train + augmenter.generate(augment, derive_seed(session.seed, 0))
    held_out = splits.validation + generate(augment, splits.validation, derive_seed(session.seed, 1))

    final = HostEncoder(
        encoding, splits.buses, {stage.name: context.earlier[stage.name] for stage in encoder.profiles()}
    )
    encoded_by = [(final, captures)]
    if encoder.profiles():
        # A profile fits its own training frames too well, so each stretch is encoded by one that has not seen it.
        encoded_by = []
        for start, end in ((fold / _FOLDS, (fold + 1) / _FOLDS) for fold in range(_FOLDS)):
            rest = non_empty(
                part for capture in splits.train for part in (capture.part(0, start), capture.part(end, 1))
            )
            host = HostEncoder(encoding, splits.buses, {s.name: s.rules.fit(rest, context) for s in encoder.profiles()})
            encoded_by.append((host, non_empty(capture.part(start, end) for capture in captures)))
    candidates = [Candidates.of(host, capture, window, training=True) for host, own in encoded_by for capture in own]
    judged = [Candidates.of(final, capture, window, training=False) for capture in held_out]
    counts = class_counts(candidates)
    if window and not counts:
        raise ModelError(f"no training capture is long enough for a window of {window.size} rows")
    if NORMAL not in counts:
        noun = "windows" if window else "frames"
        raise ModelError(f"the training data has no normal {noun}, and a model learns from those")
    classes = [NORMAL] if learner.learns == "normal" else _classes(counts, bool(augment), encoding.streams is not None)

    shape = (*([window.size] if window else []), len(encoding.features))
    most = min(MOST_EXAMPLES, _MOST_TRAINING_FLOATS // math.prod(shape))
    train = collect(candidates, shape, classes, most, session)
    validation = collect(judged, shape, classes, most // TRAINING_TO_VALIDATION, session)
    if learner.learns == "normal":
        train, validation = (replace(part, classes=[NORMAL, ANOMALY]) for part in (train, validation))
    encoded = {"encoding": np.frombuffer(encoding.model_dump_json().encode(), np.uint8)}
    kept = kept_rows(train, [counts[name] for name in classes], session.seed)
    binary = all(column.bits for column in encoding.columns)
    return fit_steps(pipeline, train, validation, session, encoding.features, binary) | encoded | kept


def _classes(counts: Counter[str], augmented: bool, some_ids: bool) -> list[str]:
    classes = normal_first(counts)
    if len(classes) == 1:
        remedy = (
            "its generators added no attack frames: `suppress` leaves none, and the other kinds need longer captures"
            if augmented
            else "add labelled attacks before the held-out tail, or `augment = [...]` with an `inject` generator"
        )
        if some_ids:
            remedy = "only attacks on the IDs that it reads count, so add some, or `augment` with an aimed `inject`"
        raise ModelError(f"the training data has only one class, `{NORMAL}`, and a classifier needs two; {remedy}")
    if len(classes) > MOST_CLASSES:
        raise ModelError(f"the training data has {len(classes)} classes, and a model learns at most {MOST_CLASSES}")
    return classes
