"""Fitting a pipeline's transforms and learner to examples, whether those come from frames or from a table."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from canc.export.graph import Graph
from canc.language.operator import Learner, Pipeline, Transform
from canc.language.types import Features
from canc.operators.windows import Window
from canc.train.balancing import balanced
from canc.train.cache import Arrays
from canc.train.examples import Examples, Session

_SAMPLE_ROWS_A_CLASS = 16
_SAMPLE_FLOATS = 1 << 15  # large inputs mean large models, which are slow to emulate


def fit_steps(
    pipeline: Pipeline, train: Examples, validation: Examples, session: Session, names: Sequence[str] = ()
) -> Arrays:
    """Fit every step after the encoder. With a `window`, the rows are already windows of the encoder's rows.

    `names` are those of the encoder's features, for progress lines and errors.
    """
    _, *steps, learner = pipeline.steps
    features = pipeline.types[-2]
    assert isinstance(learner, Learner)
    assert isinstance(features, Features)
    sample = _sample(train)
    raw_sample = train.rows[sample]
    graph = Graph(train.rows.shape[1:], names)
    whole = (train, validation)
    per_row = pipeline.window is not None and steps[0] is not pipeline.window
    if per_row:
        graph.reshape(train.rows.shape[2:])
        train, validation = _row_by_row(train), _row_by_row(validation)
    for step in [*steps, *learner.preparation(features)]:
        if isinstance(step, Transform):
            before = graph.value
            with graph.layer(step.keyword):
                step.fit(train, validation, graph, session)
            train, validation = (part.with_rows(graph.evaluate(part.rows, before)) for part in (train, validation))
        elif isinstance(step, Window) and per_row:
            shape = (step.size, *train.rows.shape[1:])
            graph.reshape(shape)
            train, validation = (
                windows.with_rows(part.rows.reshape(-1, *shape))
                for windows, part in zip(whole, (train, validation), strict=True)
            )
    noun = "windows" if pipeline.window else "rows"
    subject = {"classes": ", ".join(train.classes), "normal": "what is normal", "values": "values"}[learner.learns]
    session.progress(f"learning {subject} from {len(train.rows):,} {noun}")
    with graph.layer(learner.keyword):
        predictor = learner.fit(balanced(getattr(learner, "balance", []), train, session), validation, graph, session)
    return {
        "onnx": np.frombuffer(graph.model([len(train.classes) or 1]).SerializeToString(), np.uint8),
        "classes": np.array(train.classes),
        "sample_rows": raw_sample,
        "sample_probabilities": np.asarray(predictor(train.rows[sample]), np.float32),
    }


def _sample(train: Examples) -> NDArray[np.intp]:
    """The rows on which each build checks the compiled model."""
    labels = train.labels if train.classes else np.zeros(len(train.rows), np.int32)
    present = np.unique(labels)
    each = int(np.clip(_SAMPLE_FLOATS // (len(present) * train.rows[0].size), 2, _SAMPLE_ROWS_A_CLASS))
    return np.concatenate([np.flatnonzero(labels == label)[-each:] for label in present])


def _row_by_row(windows: Examples) -> Examples:
    size = windows.rows.shape[1]
    rows = windows.rows.reshape(-1, *windows.rows.shape[2:])
    return replace(windows, rows=rows, labels=np.repeat(windows.labels, size), weights=None)
