"""Fitting a pipeline's transforms and learner to examples, whether those come from frames or from a table."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from canc.cache import Arrays
from canc.export.graph import Graph
from canc.language.operator import Learner, Pipeline, Step, Transform
from canc.language.types import Features
from canc.operators.transforms import Clean, channels, listed
from canc.operators.trees import DeepForest, TreeLearner
from canc.operators.windows import Window
from canc.package.compiled import compile_for_host
from canc.train.balancing import balanced
from canc.train.examples import Examples, Session
from canc_runtime.errors import ModelError

_SAMPLE_ROWS_A_CLASS = 16
_SAMPLE_FLOATS = 1 << 15  # large inputs mean large models, which are slow to emulate


def fit_steps(
    pipeline: Pipeline,
    train: Examples,
    validation: Examples,
    session: Session,
    names: Sequence[str] = (),
    binary: bool = False,
) -> Arrays:
    """Fit every step after the encoder. With a `window`, the rows are already windows of the encoder's rows.

    `names` are those of the encoder's features, for progress lines and errors. `binary` says that each is a bit.
    """
    _, *steps, learner = pipeline.steps
    features = pipeline.types[-2]
    assert isinstance(learner, Learner)
    assert isinstance(features, Features)
    sample = _sample(train)
    raw_sample = train.rows[sample]
    graph = Graph(train.rows.shape[1:], names)
    if binary and not isinstance(learner, TreeLearner):
        graph.mark_as_bits()
    curves: list[dict[str, object]] = []

    def session_of(step: Step) -> Session:
        return replace(session, record=lambda curve: curves.append({"step": step.keyword, **curve}))

    whole = (train, validation)
    per_row = pipeline.window is not None and steps[0] is not pipeline.window
    if per_row:
        graph.reshape(train.rows.shape[2:])
        train, validation = _row_by_row(train), _row_by_row(validation)
    for step in [*steps, *learner.preparation(features)]:
        if isinstance(step, Transform):
            _require_finite(step, (train, validation), graph)
            before = graph.value
            with graph.layer(step.keyword):
                step.fit(train, validation, graph, session_of(step))
            train, validation = (part.with_rows(graph.evaluate(part.rows, before)) for part in (train, validation))
        elif isinstance(step, Window) and per_row:
            shape = (step.size, *train.rows.shape[1:])
            graph.reshape(shape)
            train, validation = (
                windows.with_rows(part.rows.reshape(-1, *shape))
                for windows, part in zip(whole, (train, validation), strict=True)
            )
    if isinstance(learner, TreeLearner) and not graph.is_exact:
        # A tree turns on the last bit of a value, so it learns from the bits that the device will compute. The steps
        # are compiled together, as lowering folds neighbours into one.
        compiled = compile_for_host(graph.model(train.rows.shape[1:]))
        train, validation = (part.with_rows(compiled(part.rows)) for part in whole)
    noun = "windows" if pipeline.window else "rows"
    subject = {"classes": ", ".join(train.classes), "normal": "what is normal", "values": "values"}[learner.learns]
    session.progress(f"learning {subject} from {len(train.rows):,} {noun}")
    _require_finite(learner, (train, validation), graph)
    # A deep forest balances each of its folds by itself.
    balancers = [] if isinstance(learner, DeepForest) else getattr(learner, "balance", [])
    with graph.layer(learner.keyword):
        learned = balanced(balancers, train, session.seed, session.progress)
        predictor = learner.fit(learned, validation, graph, session_of(learner))
    expected = predictor(train.rows[sample])
    # A predictor masks a row whose result hangs on how a float was rounded.
    checked = ~np.ma.getmaskarray(expected).reshape(len(sample), -1).any(axis=1)
    checked |= not checked.any()
    return {
        "onnx": np.frombuffer(graph.model([len(train.classes) or 1]).SerializeToString(), np.uint8),
        "classes": np.array(train.classes),
        "curves": np.frombuffer(json.dumps(curves).encode(), np.uint8),
        "sample_rows": raw_sample[checked],
        "sample_probabilities": np.asarray(expected, np.float32)[checked],
    }


def _require_finite(step: Step, parts: Sequence[Examples], graph: Graph) -> None:
    for part in parts:
        if not isinstance(step, Clean) and np.isinf(part.rows).any():
            every = graph.names(part.rows.shape[-1])
            names = listed(every[column] for column in np.flatnonzero(np.isinf(channels(part)).any(axis=0)))
            raise ModelError(f"`{step.keyword}` cannot take the infinite values in {names}; put `clean() |>` in front")


def _sample(train: Examples) -> NDArray[np.intp]:
    """The rows on which each build checks the compiled model."""
    labels = train.strata
    present = np.unique(labels)
    each = int(np.clip(_SAMPLE_FLOATS // (len(present) * train.rows[0].size), 2, _SAMPLE_ROWS_A_CLASS))
    return np.concatenate([np.flatnonzero(labels == label)[-each:] for label in present])


def _row_by_row(windows: Examples) -> Examples:
    size = windows.rows.shape[1]
    rows = windows.rows.reshape(-1, *windows.rows.shape[2:])
    return replace(windows, rows=rows, labels=np.repeat(windows.labels, size), weights=None)
