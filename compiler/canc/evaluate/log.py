"""The detector and the baseline on one log. This is what a worker is sent, and what it sends back."""

from __future__ import annotations

import hashlib
import tempfile
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from canc.evaluate.baseline import BASELINE_FILE, BASELINE_STAGES, Baseline
from canc.evaluate.scorecard import Scorecard
from canc.evaluate.seen import SEEN_FILE, Seen
from canc.evaluate.timeline import LONGEST_SILENCE_US, unrecorded
from canc.evaluate.trace import LogTrace, trace_log
from canc.inspection.watch import watch_clock
from canc.traffic.capture import Capture, fingerprints
from canc.wording import counted, duration
from canc_runtime.artifact import Artifact, load
from canc_runtime.buses import BusMap, Channels, without_channels
from canc_runtime.errors import ArtifactError, CancError, Note
from canc_runtime.frames import SECOND, Frames
from canc_runtime.logs import ReadOptions, read_chunks
from canc_runtime.logs.places import Place, file_digest
from canc_runtime.manifest import MANIFEST


@dataclass(frozen=True)
class EvaluatedLog:
    name: str
    frames: int
    seconds: float
    attack_frames: int
    trained_on: bool


@dataclass(frozen=True)
class LogScores:
    log: EvaluatedLog
    detector: Scorecard
    baseline: Scorecard
    trace: LogTrace | None
    traffic: bytes  # a hash that is the same whatever the format or the labels


class Evaluator:
    def __init__(self, artifact: Artifact, channels: Channels | None, options: ReadOptions | None, traced: int) -> None:
        """`traced` is how many logs share a report, or 0 without one."""
        manifest = artifact.manifest
        if BASELINE_FILE not in manifest["files"]:
            is_detector = manifest["kind"] == "detector"
            reason = "has no baseline" if is_detector else "holds a bare model, which takes no frames"
            raise ArtifactError(f"{artifact.folder} {reason}; `canc build` writes a detector that can be evaluated")
        self._artifact, self._options, self._traced = artifact, options, traced
        self._channels = {**manifest["channels"], **(channels or {})}
        BusMap(manifest["buses"], self._channels)  # a wrong bus is refused before any log is read
        self._baseline = Baseline.model_validate_json((artifact.folder / BASELINE_FILE).read_bytes())
        self._seen = Seen.model_validate_json((artifact.folder / SEEN_FILE).read_bytes())

    def __call__(self, log: Place, index: int, advance: Callable[[float], None]) -> LogScores:
        result = self._artifact.run(self._read(log, advance), self._channels)
        capture = Capture(str(log), result.frames)  # with the detector's buses
        manifest, baseline, trace = self._artifact.manifest, self._baseline.run(capture.frames), None
        if self._traced:
            trace = trace_log(capture, result, baseline, manifest, logs=self._traced, sha256=file_digest(log))
        traffic = hashlib.sha256(fingerprints(capture.frames).data).digest()
        cards = Scorecard(manifest["stages"]), Scorecard(BASELINE_STAGES)
        scores = LogScores(self._describe(capture), *cards, trace, traffic)
        scores.detector.add(capture, result)
        scores.baseline.add(capture, baseline)
        return scores

    def __getstate__(self) -> dict[str, Any]:
        """The artifact travels as its files, so a worker needs no shared disk."""
        names = MANIFEST, *self._artifact.manifest["files"]
        return vars(self) | {"_artifact": {name: (self._artifact.folder / name).read_bytes() for name in names}}

    def __setstate__(self, state: dict[str, Any]) -> None:
        folder = Path(tempfile.mkdtemp())  # it goes with the worker's temporary folder
        for name, content in state["_artifact"].items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(content)
        vars(self).update(state, _artifact=load(folder))

    def _read(self, log: Place, advance: Callable[[float], None]) -> Frames:
        dropped = [name for name, bus in self._channels.items() if bus is None]
        chunks = (without_channels(chunk, dropped) for chunk in read_chunks(log, self._options, progress=advance))
        frames = Frames.concatenate(list(watch_clock(chunks, str(log))))
        if not len(frames):
            raise CancError(f"every frame of {log} is on a dropped channel")
        return Capture(str(log), frames).with_steady_clock().frames

    def _describe(self, capture: Capture) -> EvaluatedLog:
        name, frames = capture.name, capture.frames
        attacks, learned = int(frames.is_attack.sum()), self._seen.overlapping(frames)
        if learned:
            message = f"{name} holds frames of {learned[0]}, which the detector was trained on, so its figures flatter"
            warnings.warn(message, Note, stacklevel=3)
        if not attacks:
            message = f"{name} has no attack labels, so every frame is taken as normal and every alarm as false"
            warnings.warn(message, Note, stacklevel=3)
        if pauses := unrecorded(np.sort(frames.time_us, kind="stable")):
            message = (
                f"{name} has {counted(len(pauses), 'silence')} of over {duration(LONGEST_SILENCE_US)}; the "
                f"{duration(sum(end - start for start, end in pauses))} past that count towards no rate"
            )
            warnings.warn(message, Note, stacklevel=3)
        return EvaluatedLog(name, len(frames), frames.duration_us / SECOND, attacks, bool(learned))
