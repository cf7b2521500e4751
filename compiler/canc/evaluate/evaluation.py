"""`canc eval`: a compiled detector and the baseline, measured on the same logs."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import polars as pl

from canc.evaluate.baseline import BASELINE_STAGES
from canc.evaluate.log import EvaluatedLog, Evaluator, LogScores
from canc.evaluate.scorecard import Scorecard
from canc.evaluate.tables import TableEvaluation, evaluate_tables
from canc.evaluate.text import render
from canc.loading import artifact_of
from canc.reports.destination import destination
from canc.spreading.finding import find_logs
from canc.spreading.logs import Failure, ReadingProgress, each_log, no_progress, whole
from canc.spreading.outcome import attempt
from canc.spreading.workers import Effort
from canc_runtime.artifact import Artifact
from canc_runtime.buses import Channels
from canc_runtime.errors import CancError, Note
from canc_runtime.files import StrPath
from canc_runtime.logs import ReadOptions
from canc_runtime.table_inputs import Keep

_A_FRAME, _AN_EMULATED_FRAME = Effort(0.6e-6, 200), Effort(5e-6, 200)


@dataclass(frozen=True)
class Evaluation:
    target: str
    logs: list[EvaluatedLog]
    detector: Scorecard
    baseline: Scorecard
    failed: list[Failure]  # logs that are in no figure; empty but in a PartialError

    def to_json(self) -> dict[str, Any]:
        return {
            "target": self.target,
            "logs": [asdict(log) for log in self.logs],
            "failed": [asdict(failure) for failure in self.failed],
            "detector": self.detector.to_json(),
            "baseline": self.baseline.to_json(),
        }

    def to_polars(self) -> pl.DataFrame:
        """The detector's measures by frame, a row for each class of attack."""
        measures = self.detector.detection.classification
        shares = dict.fromkeys(asdict(measures.any_attack), pl.Float64)
        rows = [{"class": name, **asdict(own)} for name, own in measures.by_class.items()]
        return pl.DataFrame(rows, {"class": pl.String, **shares, "frames": pl.Int64})

    def __str__(self) -> str:
        return render(self.to_json())


def eval(
    artifact: StrPath | Artifact,
    logs: StrPath | Iterable[StrPath],
    *,
    channels: Channels | None = None,
    options: ReadOptions | None = None,
    report: StrPath | None = None,
    jobs: int | None = None,
    scheduler: str | None = None,
    progress: ReadingProgress = no_progress,
) -> Evaluation:
    """Run each log from a fresh state. `channels` gives a log channel's bus, or None to leave it out.

    `logs` are files, folders, patterns or URLs. If only some fail, a PartialError holds the result of the others.
    `report` names an HTML page to write too.
    """
    artifact = artifact_of(artifact)
    manifest = artifact.manifest
    if "table" in manifest:
        raise CancError(f"{artifact.folder} was trained on tables; call eval_tables")
    if not (found := find_logs(logs)):
        raise CancError("name at least one log to evaluate on")
    page = destination(report, found)
    evaluator = Evaluator(artifact, channels, options, len(found) if page else 0)
    effort = _AN_EMULATED_FRAME if manifest["emulator"] else _A_FRAME
    scores, failed, notes = each_log(evaluator, found, effort, jobs, scheduler, progress)
    for note in _copies(scores):
        warnings.warn(note, Note, stacklevel=2)
        notes.append(note)

    detector, baseline = Scorecard(manifest["stages"]), Scorecard(BASELINE_STAGES)
    for own in scores:
        detector.merge(own.detector)
        baseline.merge(own.baseline)
    evaluation = Evaluation(manifest["target"], [own.log for own in scores], detector, baseline, failed)
    if page:
        from canc.reports.evaluation import write_report

        write_report(page, evaluation.to_json(), artifact, [own.trace for own in scores if own.trace], notes)
    return whole(evaluation, len(scores), failed)


def _copies(scores: list[LogScores]) -> Iterator[str]:
    first: dict[bytes, LogScores] = {}
    for own in scores:
        if (original := first.setdefault(own.traffic, own)) is not own:
            yield f"{own.log.name} has the same frames as {original.log.name}; both count, so the bounds are too tight"


def eval_tables(
    artifact: StrPath | Artifact,
    tables: StrPath | Iterable[StrPath],
    *,
    keep: Keep | None = None,
    report: StrPath | None = None,
) -> TableEvaluation:
    """Measure a model that was trained on tables. `keep` gives the values that a row must have, by column."""
    artifact = artifact_of(artifact)
    if "table" not in artifact.manifest:
        raise CancError(f"{artifact.folder} was not trained on tables; call eval")
    paths = []
    for place in find_logs(tables):
        if not isinstance(place, Path):
            raise CancError(f"a table must be a local file; download {place} first")
        paths.append(place)
    page = destination(report, paths)
    outcome = attempt(lambda: evaluate_tables(artifact, paths, keep or {}))
    outcome.warn()
    if page:
        from canc.reports.tables import write_report

        write_report(page, outcome.result(), artifact, outcome.notes)
    return outcome.result()
