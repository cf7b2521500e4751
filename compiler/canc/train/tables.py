"""Training a spec's model on tables."""

from __future__ import annotations

import warnings
from dataclasses import dataclass, replace

import numpy as np
import polars as pl
from numpy.typing import NDArray

from canc.cache import Arrays
from canc.language.operator import Learner
from canc.language.spec import Spec
from canc.lower.goals import Goals
from canc.progress import Progress
from canc.quantize.stage import StageQuantization, quantize_stage
from canc.tables.labelled import noun
from canc.tables.splits import Parts, TableSplits
from canc.train.class_limits import MOST_CLASSES, MOST_EXAMPLES, TRAINING_TO_VALIDATION, sampled_down
from canc.train.examples import Examples, Session
from canc.train.kept_rows import kept_rows
from canc.train.stage import fit_stage
from canc_runtime.errors import ModelError, Note
from canc_runtime.frames import NORMAL, normal_first
from canc_runtime.replay import ANOMALY
from canc_runtime.table_inputs import input_names

_MOST_FLOATS = 1 << 27


@dataclass(frozen=True, eq=False)
class TableModel:
    name: str
    splits: TableSplits
    onnx: bytes
    classes: list[str]  # empty where it predicts a value
    # Some training inputs and the training library's outputs for them. Every build checks its code against these.
    sample_rows: NDArray[np.float32]
    sample_probabilities: NDArray[np.float32]
    goals: Goals
    curves: bytes  # see train/curves.py
    quantized: StageQuantization | None = None
    float_onnx: bytes | None = None  # where a layer was quantised

    def __str__(self) -> str:
        gives = f"classes {', '.join(self.classes)}" if self.classes else self.splits.layout["label"]
        return f"{self.name}: {gives}, from {', '.join(input_names(self.splits.layout))}"


def train_on_tables(spec: Spec, splits: TableSplits, progress: Progress, reuse: bool) -> TableModel:
    (stage,) = spec.stages
    learner = stage.steps[-1]
    assert isinstance(learner, Learner)
    _note_what_needs_frames(spec)

    def fit(session: Session) -> Arrays:
        from canc.train.fitting import fit_steps

        classes = _classes(splits, learner.learns)
        learned = [NORMAL] if learner.learns == "normal" else classes
        train = _examples(splits.train, classes, learned, MOST_EXAMPLES, session)
        validation = _examples(splits.validation, classes, learned, MOST_EXAMPLES // TRAINING_TO_VALIDATION, session)
        if not len(validation.rows):
            raise ModelError(f"the validation data has none of the classes {', '.join(learned)}")
        labels = pl.concat([part.labels for part in splits.train])
        kept = kept_rows(train, [int((labels == name).sum()) for name in learned] or [len(labels)], session.seed)
        return fit_steps(stage, train, validation, session, input_names(splits.layout)) | kept

    digests = [[part.digest for part in parts] for parts in (splits.train, splits.validation)]
    arrays = fit_stage(stage, digests, fit, spec.build.seed, progress, reuse)
    samples = arrays["sample_rows"], arrays["sample_probabilities"]
    goals = Goals(spec.build.optimize, arrays["usual_rows"])
    classes, curves = arrays["classes"].tolist(), arrays["curves"].tobytes()
    model = TableModel(stage.name, splits, arrays["onnx"].tobytes(), classes, *samples, goals, curves)
    if spec.build.precision == "float":
        return model
    rounded, how = quantize_stage(stage.name, model, arrays["calibration_rows"], spec.build.precision, progress, reuse)
    return replace(rounded, quantized=how, float_onnx=model.onnx if how.layers["integer"] else None)


def _note_what_needs_frames(spec: Spec) -> None:
    unused = [f"generator `{pipeline.name}`" for pipeline in spec.pipelines("generator")]
    unused += [f"`{kind}` blocks" for kind, blocks in (("bus", spec.buses), ("mode", spec.modes)) if blocks]
    unused += ["`message` blocks"] * bool(spec.messages)
    unused += ["the cascade's thresholds"] * any(line.threshold for line in spec.cascade)
    if unused:
        warnings.warn(f"the data is tables, so these are not used: {', '.join(unused)}", Note, stacklevel=2)


def _classes(splits: TableSplits, learns: str) -> list[str]:
    if learns == "values":
        return []
    label = splits.layout["label"]
    present = pl.concat([part.labels for part in splits.train]).unique()
    classes = normal_first(present)
    if learns == "normal":
        if NORMAL not in classes:
            raise ModelError(f'no training {noun(splits.layout)} is normal; say which label is, as `normal = "ok"`')
        return [NORMAL, ANOMALY]
    if len(classes) == 1:
        raise ModelError(f"column {label!r} has only one class, `{classes[0]}`, and a classifier needs two")
    if len(classes) > MOST_CLASSES:
        raise ModelError(
            f"column {label!r} has {len(classes):,} classes, and a model learns at most {MOST_CLASSES}; "
            "to predict a number, use `regress`"
        )
    return classes


def _examples(parts: Parts, classes: list[str], learned: list[str], most: int, session: Session) -> Examples:
    """Those of the `learned` classes. Past `most`, the largest classes are sampled down."""
    numbers = [
        part.labels.replace_strict(learned, range(len(learned)), default=-1, return_dtype=pl.Int32).to_numpy()
        if classes
        else np.zeros(len(part), np.int32)
        for part in parts
    ]
    kept = sampled_down(numbers, min(most, _MOST_FLOATS // parts[0].inputs.take([0]).size), session)
    rows = np.concatenate([part.inputs.take(own) for part, own in zip(parts, kept, strict=True)])
    labels = np.concatenate(numbers if classes else [part.labels.to_numpy() for part in parts])
    return Examples(rows, labels[np.concatenate(kept)], classes)
