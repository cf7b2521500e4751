"""`canc test`: the spec's `expect` lines, checked on the compiled artifact."""

from __future__ import annotations

import tempfile
import warnings
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

from canc.building import build, table_phases
from canc.evaluate import detection
from canc.evaluate.detection import Detection
from canc.language.arguments import RATE, SHARE, SIZE
from canc.language.checker import check
from canc.language.expectations import AMOUNT, METRICS, Expectation
from canc.language.spec import Spec
from canc.progress import Progress, quiet
from canc.tables.evaluation import measure_artifact
from canc.tables.measures import Figures
from canc.tables.splits import load_table_splits
from canc.train.splits import load_splits, test_captures
from canc_runtime.errors import Note
from canc_runtime.manifest import Manifest
from canc_targets.target import HOST, find_target

_FORMATS = {SHARE.name: "{:.2%}", RATE.name: "{:.3g}/h", SIZE.name: "{:,} B", AMOUNT.name: "{:.4g}"}


@dataclass(frozen=True)
class Outcome:
    expectation: Expectation
    measured: float | None
    note: str = ""
    skipped: bool = False  # it means nothing on this kind of data

    @property
    def passed(self) -> bool:
        return self.expectation.holds_for(self.measured)

    def __str__(self) -> str:
        spelling = _FORMATS.get(METRICS[self.expectation.metric].dimension.name, "{:,}")
        found = "nothing to measure" if self.measured is None else f"measured {spelling.format(self.measured)}"
        verdict = "skip" if self.skipped else "pass" if self.passed else "FAIL"
        return f"{verdict}  {self.expectation.text}  ({found}{self.note})"


@dataclass(frozen=True)
class Report:
    outcomes: list[Outcome]

    @property
    def passed(self) -> bool:
        """False when there is nothing to check: such a test could never fail."""
        return bool(self._checked) and all(outcome.passed for outcome in self._checked)

    @property
    def _checked(self) -> list[Outcome]:
        return [outcome for outcome in self.outcomes if not outcome.skipped]

    def __str__(self) -> str:
        if not self.outcomes:
            return "FAIL  the spec has no `expect` lines; add a block like `expect { events_caught >= 95% }`"
        passed = sum(outcome.passed for outcome in self.outcomes)
        return "\n".join([*map(str, self.outcomes), f"{passed} of {len(self._checked)} expectations hold"])


@dataclass(frozen=True)
class Measurement:
    """A spec's compiled code on its test data."""

    manifest: Manifest
    found: Detection | Figures | None  # None for tables without test data

    @property
    def figures(self) -> dict[str, Any]:
        return self.found.to_json() if isinstance(self.found, Detection) else self.found or {}

    @property
    def cost(self) -> dict[str, Any]:
        return self.manifest["cost"]


def measure(
    spec: str | PathLike[str] | Spec, target: str = HOST, *, progress: Progress = quiet, cache: bool = True
) -> Measurement:
    """Build the spec for `target` and run its test data through the result."""
    checked = spec if isinstance(spec, Spec) else check(spec)
    with tempfile.TemporaryDirectory() as folder:
        output = Path(folder, "artifact")
        if checked.data.tables:
            processor, tables = find_target(target), load_table_splits(checked, progress, with_test=True)
            *_, artifact = table_phases(checked, tables, processor, output, progress, cache)
            return Measurement(artifact.manifest, measure_artifact(artifact, tables.test) if tables.test else None)
        artifact = build(checked, target, output, progress=progress, cache=cache)
    with warnings.catch_warnings(action="ignore", category=Note):  # the build has given them
        splits = load_splits(checked, quiet)
    if checked.data.split and any(stage.judges_late for stage in checked.stages):
        message = "under a random split, most test frames take the verdict of a window that was learned"
        warnings.warn(f"{message}, so only the `window_` figures are of held-out data", Note, stacklevel=2)
    return Measurement(artifact.manifest, detection.measure(artifact.run, test_captures(checked, splits, progress)))


def test(spec: str | PathLike[str], target: str = HOST, *, progress: Progress = quiet, cache: bool = True) -> Report:
    """Check the spec's `expect` lines against what `measure` finds."""
    checked = check(spec)
    if not checked.expectations:
        return Report([])
    measurement = measure(checked, target, progress=progress, cache=cache)

    def outcome(expectation: Expectation) -> Outcome:
        if key := METRICS[expectation.metric].cost_key:
            measured = measurement.cost.get(key)
            return Outcome(expectation, measured, "" if measured else f": instructions are not counted on {target}")
        if not (checked.data.test or checked.data.split):
            return Outcome(expectation, None, ": the `data` block has no `test`")
        if isinstance(measurement.found, Detection):
            return _on_frames(expectation, measurement.found)
        return _on_tables(expectation, measurement.figures)

    return Report([outcome(expectation) for expectation in checked.expectations])


def _on_frames(expectation: Expectation, found: Detection) -> Outcome:
    metric = METRICS[expectation.metric]
    if metric.measure is None:
        return Outcome(expectation, None, ": it is measured only on tables")
    measured = metric.measure(found, expectation.attack)
    if measured is None:
        return Outcome(expectation, None, f": the test data's attacks are {', '.join(found.events) or 'none'}")
    return Outcome(expectation, measured, f" in {found.quiet_us / 3.6e9:.3g} h" if metric.dimension is RATE else "")


def _on_tables(expectation: Expectation, figures: Figures) -> Outcome:
    read = METRICS[expectation.metric].on_tables
    if read is None:
        return Outcome(expectation, None, ": it is measured only on frames", skipped=True)
    measured = read(figures, expectation.attack)
    if measured is None and "classes" in figures:
        return Outcome(expectation, None, f": the test data's classes are {', '.join(figures['confusion'])}")
    if measured is None:
        return Outcome(expectation, None, ": the model predicts a value, which `mae` measures")
    baseline = f"; the training mean gives {figures['baseline']['mae']:.4g}" if "mae" in figures else ""
    return Outcome(expectation, measured, baseline)
