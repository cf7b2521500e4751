"""`canc eval`: a compiled detector and the baseline, measured on the same logs."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from canc.evaluate.baseline import BASELINE_FILE, BASELINE_STAGES, Baseline
from canc.evaluate.scorecard import Scorecard
from canc.evaluate.seen import SEEN_FILE, Seen
from canc.evaluate.tables import TableEvaluation, evaluate_tables
from canc.evaluate.text import render
from canc.inspection.watch import watch_clock
from canc.traffic.capture import Capture
from canc_runtime.artifact import Artifact, load
from canc_runtime.buses import Channels, without_channels
from canc_runtime.errors import ArtifactError, CancError, Note
from canc_runtime.files import StrPath, path_list
from canc_runtime.frames import SECOND, Frames
from canc_runtime.logs import ReadOptions, read_chunks
from canc_runtime.table_inputs import Keep

ReadingProgress = Callable[[Path], AbstractContextManager[Callable[[float], None]]]


@dataclass(frozen=True)
class EvaluatedLog:
    name: str
    frames: int
    seconds: float
    attack_frames: int
    trained_on: bool


@dataclass(frozen=True)
class Evaluation:
    target: str
    logs: list[EvaluatedLog]
    detector: Scorecard
    baseline: Scorecard

    def to_json(self) -> dict[str, Any]:
        return {
            "target": self.target,
            "logs": [dict(vars(log)) for log in self.logs],
            "detector": self.detector.to_json(),
            "baseline": self.baseline.to_json(),
        }

    def __str__(self) -> str:
        return render(self.to_json())


def eval(
    artifact: StrPath | Artifact,
    logs: StrPath | Iterable[StrPath],
    *,
    channels: Channels | None = None,
    options: ReadOptions | None = None,
    keep: Keep | None = None,
    progress: ReadingProgress = lambda _: nullcontext(lambda _: None),
) -> Evaluation | TableEvaluation:
    """Run each log from a fresh state. `channels` gives a log channel's bus, or None to leave it out."""
    artifact, paths = artifact if isinstance(artifact, Artifact) else load(artifact), path_list(logs)
    manifest = artifact.manifest
    if "table" in manifest:
        return evaluate_tables(artifact, paths, keep or {})
    if keep:
        raise CancError(f"`keep` picks rows for a model trained on tables, and {artifact.folder} is not one")
    if not paths:
        raise CancError("name at least one log to evaluate on")
    if BASELINE_FILE not in manifest["files"]:
        reason = "has no baseline" if manifest["kind"] == "detector" else "holds a bare model, which takes no frames"
        raise ArtifactError(f"{artifact.folder} {reason}; `canc build` writes a detector that can be evaluated")
    baseline = Baseline.model_validate_json((artifact.folder / BASELINE_FILE).read_bytes())
    seen = Seen.model_validate_json((artifact.folder / SEEN_FILE).read_bytes())
    dropped = [name for name, bus in {**manifest["channels"], **(channels or {})}.items() if bus is None]

    evaluation = Evaluation(manifest["target"], [], Scorecard(manifest["stages"]), Scorecard(BASELINE_STAGES))
    for path in paths:
        with progress(path) as report:
            chunks = (without_channels(chunk, dropped) for chunk in read_chunks(path, options, progress=report))
            frames = Frames.concatenate(list(watch_clock(chunks, str(path))))
        if not len(frames):
            raise CancError(f"every frame of {path} is on a dropped channel")
        result = artifact.run(Capture(str(path), frames).with_steady_clock().frames, channels)
        capture = Capture(str(path), result.frames)  # with the detector's buses
        evaluation.logs.append(_describe(capture, seen))
        evaluation.detector.add(capture, result)
        evaluation.baseline.add(capture, baseline.run(capture.frames))
    return evaluation


def _describe(capture: Capture, seen: Seen) -> EvaluatedLog:
    name, frames = capture.name, capture.frames
    attacks, learned = int(frames.is_attack.sum()), seen.overlapping(frames)
    if learned:
        message = f"{name} holds frames of {learned[0]}, which the detector was trained on, so its figures flatter"
        warnings.warn(message, Note, stacklevel=3)
    if not attacks:
        message = f"{name} has no attack labels, so every frame is taken as normal and every alarm as false"
        warnings.warn(message, Note, stacklevel=3)
    return EvaluatedLog(name, len(frames), frames.duration_us / SECOND, attacks, bool(learned))
