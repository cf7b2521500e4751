"""`canc test`: the spec's `expect` lines, checked on the compiled artifact."""

from __future__ import annotations

import tempfile
import warnings
from dataclasses import dataclass
from os import PathLike
from pathlib import Path

from canc.building import build
from canc.evaluate.detection import measure
from canc.language.arguments import RATE, SHARE, SIZE
from canc.language.checker import check
from canc.language.expectations import METRICS, Expectation
from canc.progress import Progress, quiet
from canc.train.splits import load_splits, test_captures
from canc_runtime.errors import Note
from canc_targets.target import HOST

_FORMATS = {SHARE.name: "{:.2%}", RATE.name: "{:.3g}/h", SIZE.name: "{:,} B"}


@dataclass(frozen=True)
class Outcome:
    expectation: Expectation
    measured: float | None
    note: str = ""

    @property
    def passed(self) -> bool:
        return self.expectation.holds_for(self.measured)

    def __str__(self) -> str:
        spelling = _FORMATS.get(METRICS[self.expectation.metric].dimension.name, "{:,}")
        found = "nothing to measure" if self.measured is None else f"measured {spelling.format(self.measured)}"
        return f"{'pass' if self.passed else 'FAIL'}  {self.expectation.text}  ({found}{self.note})"


@dataclass(frozen=True)
class Report:
    outcomes: list[Outcome]

    @property
    def passed(self) -> bool:
        """False when there is nothing to check: such a test could never fail."""
        return bool(self.outcomes) and all(outcome.passed for outcome in self.outcomes)

    def __str__(self) -> str:
        if not self.outcomes:
            return "FAIL  the spec has no `expect` lines; add a block like `expect { events_caught >= 95% }`"
        passed = sum(outcome.passed for outcome in self.outcomes)
        return "\n".join([*map(str, self.outcomes), f"{passed} of {len(self.outcomes)} expectations hold"])


def test(spec: str | PathLike[str], target: str = HOST, *, progress: Progress = quiet, cache: bool = True) -> Report:
    """Build the spec for `target` and run its `test` data through the result."""
    checked = check(spec)
    if not checked.expectations:
        return Report([])
    with tempfile.TemporaryDirectory() as folder:
        artifact = build(checked, target, Path(folder, "artifact"), progress=progress, cache=cache)
    manifest = artifact.manifest
    with warnings.catch_warnings(action="ignore", category=Note):  # the build has given them
        splits = load_splits(checked, quiet)
    detection = measure(artifact.run, test_captures(checked, splits, progress))

    def outcome(expectation: Expectation) -> Outcome:
        metric = METRICS[expectation.metric]
        if metric.measure is None:
            measured = manifest["cost"].get(metric.cost_key or "")
            return Outcome(expectation, measured, "" if measured else f": instructions are not counted on {target}")
        measured = metric.measure(detection, expectation.attack)
        if not (checked.data.test or checked.data.split):
            return Outcome(expectation, measured, ": the `data` block has no `test`")
        if measured is None:
            return Outcome(expectation, None, f": the test data's attacks are {', '.join(detection.events) or 'none'}")
        hours = f" in {detection.quiet_us / 3.6e9:.3g} h" if metric.dimension is RATE else ""
        return Outcome(expectation, measured, hours)

    return Report([outcome(expectation) for expectation in checked.expectations])
