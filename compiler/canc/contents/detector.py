"""What goes into a detector's artifact."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from canc.detector import Model
from canc.emit.sources import GoldenSamples, Sources
from canc.evaluate.baseline import BASELINE_FILE, Baseline
from canc.evaluate.seen import SEEN_FILE, Seen
from canc.evaluate.timeline import Timeline
from canc.language.spec import Spec
from canc.package.artifact import Contents, model_entries
from canc.package.cost import Cost
from canc.package.counting import count_frames, count_inference
from canc.quantize.stage import StageQuantization, describe, require_close
from canc.train.curves import CURVES_FILE, curves_file
from canc.train.tables import TableModel
from canc.train.training import Trained
from canc_runtime.artifact import predict
from canc_runtime.emulator import Emulator
from canc_runtime.frames import Frames
from canc_runtime.machine import Machine
from canc_runtime.manifest import ModelEntry, rules_file

_FRAMES_COUNTED = 10_000
_FRAMES_AN_ATTACK = 400


def detector_contents(spec: Spec, trained: Trained, sources: Sources) -> Contents:
    detector = trained.detector
    entries = model_entries(sources)
    for stage, model in detector.models.items():
        entries[stage].update({"inputs": model.encoding.features, "classes": model.classes})
    usual, attacked = _usual_frames(trained), _attack_frames(trained)
    rows = {stage: model.sample_rows for stage, model in detector.models.items()}
    sources = replace(sources, samples=GoldenSamples(entries, rows, detector.interface, [usual, *attacked]))

    def exercise(machine: Machine, cost: Cost) -> None:
        for stage, model in detector.models.items():
            require_agreement(stage, model, entries[stage], machine, trained.quantized.get(stage))
        if isinstance(machine, Emulator):
            for stage, model in detector.models.items():
                count_inference(machine, contents, cost, stage, model.sample_rows)
            cost.update(count_frames(machine, contents, usual, attacked, cost))

    baseline = Baseline.learn(capture.frames for capture in trained.splits.whole or trained.splits.train)
    files = {
        BASELINE_FILE: baseline.model_dump_json(indent=2).encode(),
        SEEN_FILE: Seen.of(trained.splits.read).model_dump_json().encode(),
        "spec.canspec": spec.source.encode(),
        CURVES_FILE: curves_file({stage: model.curves for stage, model in detector.models.items()}),
        **{entries[stage]["onnx"]: model.onnx for stage, model in detector.models.items()},
        **{rules_file(stage): p.model_dump_json(indent=2).encode() for stage, p in detector.rule_stages.items()},
    }
    description: dict[str, Any] = {
        "kind": "detector",
        "channels": spec.channels,
        "cascade": [str(line) for line in detector.cascade],
        "unused_stages": [stage.name for stage in spec.pipelines("detector") if stage.name not in detector.stages],
        "validation": trained.validation,
        "sources": {
            **spec.origin(),
            "data": {capture.name: capture.digest for capture in trained.splits.read},
        },
    }
    if spec.build.precision != "float":
        stages = {stage: own.layers for stage, own in trained.quantized.items()}
        description["quantization"] = quantization = describe(spec.build.precision, stages)
        if before := trained.in_float:
            quantization["float_validation"] = before.validation
            quantization["float_cascade"] = [str(line) for line in before.detector.cascade]
    contents = Contents(sources, detector.interface, files, description, entries, exercise)
    return contents


def require_agreement(
    stage: str, model: Model | TableModel, entry: ModelEntry, machine: Machine, quantized: StageQuantization | None
) -> None:
    tolerance = quantized.tolerance if quantized else 0
    require_close(stage, predict(machine, entry, model.sample_rows), model.sample_probabilities, tolerance)


def _usual_frames(trained: Trained) -> Frames:
    longest = max(trained.splits.validation or trained.splits.train, key=lambda capture: len(capture.frames))
    normal = longest.frames[~longest.frames.is_attack]
    return (normal if len(normal) else longest.frames)[:_FRAMES_COUNTED]


def _attack_frames(trained: Trained) -> list[Frames]:
    """The frames around the start of one attack of each class."""
    samples: dict[str, Frames] = {}
    for capture in (*trained.splits.validation, *trained.attacked):
        for event in Timeline(capture).events:
            start = max(0, int(np.argmax(capture.frames.time_us >= event.start_us)) - _FRAMES_AN_ATTACK // 2)
            samples.setdefault(event.name, capture.frames[start : start + _FRAMES_AN_ATTACK])
    return list(samples.values())
