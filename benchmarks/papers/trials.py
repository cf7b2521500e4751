"""One build of a shipped spec on real data, and what its compiled x86-64 code scores on the test side."""

from __future__ import annotations

import itertools
import shutil
import statistics
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path

import canc
from benchmarks.papers.signal_attacks import signal_attacks
from canc.evaluate.detection import Detection, measure
from canc.language.cascade import Line
from canc.language.spec import Spec
from canc.progress import quiet
from canc.traffic.capture import Capture
from canc.traffic.truth import window_classes
from canc.train.splits import load_splits, test_captures
from canc_runtime import Artifact
from canspec import syntax

SPECS = Path(__file__).parents[2] / "specs" / "papers"
FOUR_ATTACKS = ("flood", "fuzz", "spoof", "replay")

Figures = dict[str, float | None]


@dataclass(frozen=True)
class Trial:
    spec: str
    title: tuple[str, ...]  # its first cells in the table
    data: str  # the settings of its `data` block
    judge: Callable[[Trial, Spec, Path], Figures]
    stage: str | None = None  # takes the place of the cascade's last
    part: str = ""  # tells apart trials whose figures are averaged into one row
    training_logs: list[Path] = field(default_factory=list)  # if given, the default detector stands in for the spec

    def run(self, seed: int, work: Path) -> Figures:
        shutil.copytree(SPECS, work, dirs_exist_ok=True)
        path = work / f"{self.spec}.canspec"
        path.write_text(_with_data(canc.check(path), self.data))
        spec = _seeded(canc.check(path), seed)
        if self.stage:
            # The papers take the likeliest class, so a spec that calibrates its threshold gets a half instead.
            threshold = spec.cascade[-1].threshold or 0.5
            spec = _with_last_line(spec, Line(self.stage, "alert", ">", threshold))
        return self.judge(self, spec, work)

    def build(self, spec: Spec, work: Path) -> Artifact:
        if self.training_logs:
            spec = _seeded(canc.check(canc.init(self.training_logs, work / "default.canspec")), spec.build.seed)
        return canc.build(spec, output=work / "artifact")


def on_recorded_attacks(trial: Trial, spec: Spec, work: Path) -> Figures:
    tests = _test_captures(spec)
    figures = _figures(measure(trial.build(spec, work).run, tests))
    if not spec.data.split:
        calibrated = _with_last_line(spec, replace(spec.cascade[-1], threshold=None, auto=True))
        auto = _figures(measure(trial.build(calibrated, work).run, tests)) if trial.stage else figures
        figures = figures | {f"auto {name}": value for name, value in auto.items()}
    return figures


def on_attack_combinations(trial: Trial, spec: Spec, work: Path) -> Figures:
    """The recorded attacks, and then each set of the four kinds, injected into the longest test drive's own frames."""
    figures = on_recorded_attacks(trial, spec, work)
    artifact, tests = trial.build(spec, work), _test_captures(spec)
    added_only = (capture.frames for capture in tests if "masquerade" not in capture.frames.classes)
    drive = max((frames[~frames.is_attack] for frames in added_only), key=len)
    for kinds in combinations():
        windows = measure(artifact.run, [Capture("combined", drive).attacked(kinds, spec.build.seed)]).last_windows
        name = " + ".join(kinds)
        figures |= {f"{name} accuracy": windows.accuracy, f"{name} f1": windows.any_attack.f1}
    return figures


def combinations() -> Iterable[tuple[str, ...]]:
    return (kinds for size in range(len(FOUR_ATTACKS)) for kinds in itertools.combinations(FOUR_ATTACKS, size + 1))


def on_signal_attacks(trial: Trial, spec: Spec, work: Path) -> Figures:
    artifact = trial.build(spec, work)
    aimed, anywhere = (signal_attacks(spec, spec.build.seed, aimed=aimed) for aimed in (True, False))
    found = measure(artifact.run, aimed.captures)
    if not found.windows:  # the default detector judges frames, which do not compare with windows
        return {"caught": found.share_caught(), "false_alarms": found.false_alarms_per_hour}
    figures = _figures(found) | {"watched": aimed.watched, "physical": aimed.physical}
    figures |= {f"{kind} recall": own.recall for kind, own in found.last_windows.by_class.items()}
    return figures | {"anywhere recall": _recall_on_any_signal(artifact, anywhere.captures)}


def _recall_on_any_signal(artifact: Artifact, captures: list[Capture]) -> float:
    """`canc eval` takes a window as attacked only on the IDs that its model reads. Here any attack counts."""
    alerted = []
    for capture in captures:
        windows = artifact.run(capture.frames).windows
        truth, _ = window_classes(capture, windows["first"], windows["stop"], streams=None)
        alerted += (windows["label"][truth != 0] != 0).tolist()
    return statistics.fmean(alerted)


def on_tables(trial: Trial, spec: Spec, work: Path) -> Figures:
    figures = canc.measure(spec).figures
    baseline = {"baseline mae": figures["baseline"]["mae"]} if "mae" in figures else {}
    return baseline | {name: figures[name] for name in ("accuracy", "macro_f1", "mae") if name in figures}


def fidelity(trial: Trial, spec: Spec, work: Path) -> Figures:
    (generator,) = (own for own in spec.pipelines("generator") if len(own.steps) > 1)
    # ROAD's own spoofed frames, and none of those that the spec injects for logs that have no attacks.
    steps = (generator.steps[0], generator.steps[1].model_copy(update={"learn_from": [], "classes": ["spoof"]}))
    spec = replace(spec, declared={generator.name: replace(generator, steps=steps)})
    found = canc.generate(spec, generator.name, against="test").classes["spoof"]
    sides = {"": found.generated, "real ": found.real}
    return {
        f"{side}{name}": getattr(own, name) for side, own in sides.items() for name in ("cosine", "pearson", "copies")
    }


def _figures(found: Detection) -> Figures:
    """Of windows where the detector has a window model, and else of frames."""
    units = found.last_windows if found.windows else found.classification
    attacks = units.any_attack
    return {
        "accuracy": units.accuracy,
        "precision": attacks.precision,
        "recall": attacks.recall,
        "f1": attacks.f1,
        "flagged": None if attacks.specificity is None else 1 - attacks.specificity,
        "attacked": attacks.frames / sum(sum(row.values()) for row in units.confusion.values()),
        "caught": found.share_caught(),
        "false_alarms": found.false_alarms_per_hour,
    }


def _test_captures(spec: Spec) -> list[Capture]:
    return list(test_captures(spec, load_splits(spec, quiet), quiet))


def _with_last_line(spec: Spec, line: Line) -> Spec:
    return replace(spec, cascade=[*spec.cascade[:-1], line])


def _seeded(spec: Spec, seed: int) -> Spec:
    return replace(spec, build=spec.build.model_copy(update={"seed": seed}))


def _with_data(spec: Spec, data: str) -> str:
    (span,) = (item.span for item in spec.document.items if isinstance(item, syntax.Block) and str(item.kind) == "data")
    lines = spec.source.splitlines()
    return "\n".join([*lines[: span.line - 1], f"data {{ {data} }}", *lines[span.end_line :], ""])
