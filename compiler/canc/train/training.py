"""Training every stage of a spec, and measuring the result on validation data."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from canc.cache import Arrays
from canc.detector import Detector, Model
from canc.encoding import Encoding
from canc.evaluate.detection import Detection, measure
from canc.language.messages import MessageBlock
from canc.language.operator import Pipeline
from canc.language.spec import Spec
from canc.language.types import Findings
from canc.lower.goals import Goals
from canc.operators.generators import Inject
from canc.operators.windows import Window
from canc.package.host import HostDetector
from canc.progress import Progress
from canc.quantize.stage import StageQuantization, quantize_stage
from canc.rule_stage import Learned, RuleContext
from canc.traffic.capture import Capture
from canc.train.augmentation import Augmenter, derive_seed, generate
from canc.train.examples import Session
from canc.train.splits import Splits, load_splits, messages_by_stream
from canc.train.stage import fit_stage
from canc.train.thresholds import calibrate
from canc_runtime.errors import CancError, Note
from canc_runtime.frames import format_id


@dataclass(frozen=True)
class Trained:
    detector: Detector
    splits: Splits
    attacked: list[Capture]  # the validation captures with the spec's generators run over them
    recorded: Detection
    injected: Detection
    then_learned: bool  # whether rules went on to learn the validation data
    quantized: dict[str, StageQuantization] = field(default_factory=dict)  # each model stage, unless precision is float
    in_float: Trained | None = None  # the same detector before any layer was quantised

    @property
    def validation(self) -> dict[str, Any]:
        return {
            "recorded": self.recorded.to_json(),
            "injected": self.injected.to_json(),
            "then_learned": self.then_learned,
        }

    def __str__(self) -> str:
        detector = self.detector
        return "\n".join(
            [
                *(f"{name}: {profile.model_dump_json(indent=2)}" for name, profile in detector.rule_stages.items()),
                *(f"{name}: classes {', '.join(model.classes)}" for name, model in detector.models.items()),
                *map(str, detector.cascade),
            ]
        )


def train(spec: Spec, progress: Progress, reuse: bool) -> Trained:
    splits = load_splits(spec, progress)
    augmenter = Augmenter(splits.train, spec.build.seed, progress, reuse)
    trainer = _Trainer(spec, splits, messages_by_stream(spec, splits), augmenter, progress, reuse)
    rule_stages = trainer.rule_stages(splits.train)
    fitted = {stage.name: trainer.model(stage, rule_stages) for stage in spec.stages if stage.name not in rule_stages}
    models = {name: model for name, (model, _) in fitted.items()}
    detector = Detector(
        splits.buses,
        rule_stages,
        models,
        spec.cascade,
        spec.build.prefix,
        _message_names(splits),
        spec.modes,
        spec.alarm.events_per_second,
    )

    progress("measuring the compiled detector on validation data")
    attacked = generate(spec.pipelines("generator"), splits.validation, derive_seed(spec.build.seed, 2))
    trained = trainer.measured(detector, attacked)
    if (precision := spec.build.precision) != "float":
        results = {name: quantize_stage(name, *own, precision, progress, reuse) for name, own in fitted.items()}
        if any(own.layers["integer"] for _, own in results.values()):
            progress(f"setting the thresholds and measuring again in {precision}")
            detector = replace(detector, models={name: model for name, (model, _) in results.items()})
            trained = replace(trainer.measured(detector, attacked), in_float=trained)
        trained = replace(trained, quantized={name: own for name, (_, own) in results.items()})
    then_learned = any(stage.rules.learns_from_traffic for stage in spec.stages if stage.name in rule_stages)
    if splits.whole and then_learned:
        # Once measured, the held-out tails join the profile: an ID or a gap seen only there is normal too.
        progress("learning again, with the held-out tails")
        detector = replace(trained.detector, rule_stages=trainer.rule_stages(splits.whole))
        detector = calibrate(detector, splits.validation, spec.alarm.false_alarms)
        trained = replace(trained, detector=detector, then_learned=True)
    # Last, so that the detectors that training compiles carry no keys and no banks.
    return replace(trained, detector=replace(trained.detector, updates=spec.updates))


def _note_unlearned_kinds(stage: Pipeline, classes: list[str]) -> None:
    """`inject` skips a capture that has no room for a kind, and that can be every one."""
    generators = (pipeline.steps[-1] for pipeline in getattr(stage.steps[-1], "augment", []))
    kinds = {kind for generator in generators if isinstance(generator, Inject) for kind in generator.kinds}
    unlabelled = set() if stage.judges_late else {"suppress"}
    if lacking := sorted(kinds - unlabelled - set(classes)):
        message = f"`{stage.name}` has not learned {', '.join(lacking)}: `inject` gave it no example"
        warnings.warn(f"{message}, for want of attack-free room or of a victim that it reads", Note, stacklevel=2)


def _message_names(splits: Splits) -> dict[str, dict[str, str]]:
    return {
        bus: {format_id(*key): message.name for key, message in database.messages.items()}
        for bus, database in splits.databases.items()
    }


@dataclass(frozen=True)
class _Trainer:
    spec: Spec
    splits: Splits
    messages: dict[int, MessageBlock]
    augmenter: Augmenter
    progress: Progress
    reuse: bool

    def measured(self, detector: Detector, attacked: list[Capture]) -> Trained:
        validation = self.splits.validation
        detector = calibrate(detector, validation, self.spec.alarm.false_alarms)
        host = HostDetector(detector, self.reuse)
        recorded, injected = (measure(host.run, captures) for captures in (validation, attacked))
        return Trained(detector, self.splits, attacked, recorded, injected, then_learned=False)

    def rule_stages(self, captures: list[Capture]) -> dict[str, Learned]:
        learned: dict[str, Learned] = {}
        for stage in self.spec.stages:
            if isinstance(stage.type, Findings):
                learned[stage.name] = self._profile(stage, captures, self._context(learned))
        return learned

    def _profile(self, stage: Pipeline, captures: list[Capture], context: RuleContext) -> Learned:
        if self.spec.data.split and stage.rules.learns_from_traffic:
            raise CancError(
                f"`{stage.name}` learns from unbroken traffic, so under a random split it would see the test frames; "
                "remove `split`, or take it out of the cascade"
            )

        def fit(_: Session) -> Arrays:
            return {"json": np.frombuffer(stage.rules.fit(captures, context).model_dump_json().encode(), np.uint8)}

        return stage.rules.load(self._fit(stage, captures, fit)["json"].tobytes())

    def _context(self, earlier: dict[str, Learned]) -> RuleContext:
        return RuleContext(self.splits.databases, self.messages, earlier)

    def model(self, stage: Pipeline, rule_stages: dict[str, Learned]) -> tuple[Model, NDArray[np.float32]]:
        """With the rows that would calibrate its integers."""

        def fit(session: Session) -> Arrays:
            from canc.train.models import fit_model

            return fit_model(stage, self.splits, self._context(rule_stages), self.augmenter, session)

        arrays = self._fit(stage, self.splits.train + self.splits.validation, fit)
        encoding = Encoding.model_validate_json(arrays["encoding"].tobytes())
        samples = arrays["sample_rows"], arrays["sample_probabilities"]
        window = stage.window or (Window.model_construct(size=1) if stage.judges_late else None)
        classes = arrays["classes"].tolist()
        _note_unlearned_kinds(stage, classes)
        goals = Goals(self.spec.build.optimize, arrays["usual_rows"])
        model = Model(arrays["onnx"].tobytes(), encoding, classes, *samples, window, goals, arrays["curves"].tobytes())
        return model, arrays["calibration_rows"]

    def _fit(self, stage: Pipeline, captures: list[Capture], fit: Callable[[Session], Arrays]) -> Arrays:
        def announced(session: Session) -> Arrays:
            session.progress("training")
            return fit(session)

        data = [capture.digest for capture in captures], len(self.splits.train), self._context({})
        return fit_stage(stage, data, announced, self.spec.build.seed, self.progress, self.reuse)
