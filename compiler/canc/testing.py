"""`canc test`: a spec's compiled code against its `expect` lines, against the host and against its record."""

from __future__ import annotations

import tempfile
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any

from canc.building import build, default_target, table_phases
from canc.evaluate.detection import Detection
from canc.evaluate.table_measures import Figures
from canc.evaluate.tables import measure_artifact
from canc.language.checker import Overrides, check
from canc.language.spec import Spec
from canc.package.folder import require_replaceable
from canc.progress import Progress, quiet
from canc.regression import EMULATED_INSTRUCTIONS
from canc.regression.agreement import Agreement
from canc.regression.expecting import judge
from canc.regression.junit import BUILD, require_junit_or_absent, write_junit
from canc.regression.pinning import Pins
from canc.regression.record import Origin, RecordedCost, cost_figures, read_record, record_path, update_record
from canc.regression.report import AGREEMENT, EXPECT, RECORD, Outcome, Report
from canc.regression.verdicts import Verdicts
from canc.tables.splits import load_table_splits
from canc.train.splits import load_splits, test_captures
from canc_runtime.artifact import Artifact
from canc_runtime.errors import CancError, Note
from canc_runtime.files import StrPath, refuse_overwriting_input
from canc_runtime.manifest import Manifest
from canc_targets.target import HOST, Target, find_target

_NOTHING_EXPECTED = Outcome(
    EXPECT,
    "the spec has no `expect` lines to check",
    "FAIL",
    "add a block like `expect { events_caught >= 95% }`, or record the verdicts with `--update`",
)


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
    spec: StrPath | Spec, target: StrPath = HOST, *, progress: Progress = quiet, cache: bool = True
) -> Measurement:
    """Build the spec for `target` and run its test data through the result."""
    bench = _Bench(check(spec), progress)
    with tempfile.TemporaryDirectory() as folder:
        artifact = bench.build(find_target(target), Path(folder, "artifact"), cache)
        return Measurement(artifact.manifest, bench.run(artifact))


def test(
    spec: StrPath | Spec,
    target: StrPath | Sequence[StrPath] | None = None,
    *,
    set: Overrides | None = None,
    update: bool = False,
    record: StrPath | None = None,
    exact: bool = False,
    junit: StrPath | None = None,
    emulate: float = EMULATED_INSTRUCTIONS,
    output: StrPath | None = None,
    progress: Progress = quiet,
    cache: bool = True,
) -> Report:
    """Test the spec on one target or several. docs/regression.md explains the checks.

    `emulate` caps the instructions run on each target, and may be `math.inf`.
    `output` keeps the artifacts, in a folder for each target.
    """
    path = spec.anchor.path if isinstance(spec, Spec) else Path(spec)
    targets = [target] if isinstance(target, str | PathLike) else target
    pinned = Path(record) if record else record_path(path)
    if junit and Path(junit).resolve() == pinned.resolve():
        raise CancError(f"{junit} is the spec's record; choose another name for the JUnit file")
    with _reported(junit, path) as outcomes, tempfile.TemporaryDirectory() as scratch:
        if not ((targets is None or targets) and emulate > 0):
            raise CancError("name at least one target, and a cap on emulation that is above zero")
        checked = check(spec, set)
        refuse_overwriting_input(pinned, *checked.files)
        old = read_record(pinned)
        if update and checked.overrides and not record:
            raise CancError(f"{pinned} is for the spec as it is written; with --set, name another with --record")
        targets = targets or [default_target(checked)]
        named = _by_name(targets)
        if not (checked.expectations or update or old.verdicts):
            outcomes.append(_NOTHING_EXPECTED)
            return Report(outcomes)

        bench = _Bench(checked, progress)
        built = {name: bench.build(given, Path(output or scratch, name), cache) for name, given in named.items()}
        host = built.get(HOST) or bench.build(find_target(HOST), Path(scratch, HOST), cache, budgeted=False)
        origin = Origin.of(checked, host.manifest)
        pins = Pins(old.verdicts, origin, host.manifest["classes"], exact)
        agreements = {name: Agreement(artifact, emulate) for name, artifact in built.items() if name != HOST}

        def observe(name: str, digest: str, verdicts: Verdicts) -> None:
            pins.add(name, digest, verdicts)
            for agreement in agreements.values():
                agreement.add(name, verdicts.inputs)

        found = bench.run(host, observe)
        costs = {
            name: RecordedCost(origin=origin, cost=cost_figures(artifact.manifest)) for name, artifact in built.items()
        }
        for name, artifact in built.items():
            own = [
                judge(line, artifact.manifest, found if pins.found.captures else None) for line in checked.expectations
            ]
            if not (update or old.verdicts) and all(outcome.status == "skip" for outcome in own):
                own.append(_NOTHING_EXPECTED)  # such a test could never fail
            if name in agreements:
                progress(f"comparing {name} with the host")
                own.append(agreements[name].outcome(host))
            own += [pins.verdicts(), pins.cost(name, old.targets.get(name), costs[name])]
            outcomes += [replace(outcome, target=name) for outcome in own]
        if update and not any(each.kind == AGREEMENT and each.status == "FAIL" for each in outcomes):
            update_record(pinned, pins.found, costs)
            outcomes[:] = [_renewed(each, pinned) if each.kind == RECORD else each for each in outcomes]
        return Report(outcomes, built if output else {})


def _by_name(targets: Sequence[StrPath]) -> dict[str, Target]:
    named: dict[str, Target] = {}
    for target in map(find_target, targets):
        if named.setdefault(target.name, target) != target:
            raise CancError(f"two different targets are called {target.name}; rename the file of one")
    return named


def _renewed(outcome: Outcome, path: Path) -> Outcome:
    """It keeps its details, which say what changed."""
    return replace(outcome, status="pass", finding=f"written to {path}")


@contextmanager
def _reported(junit: StrPath | None, spec: Path) -> Iterator[list[Outcome]]:
    """Writes the JUnit file however the run ends, or a CI server would show the last run's."""
    outcomes: list[Outcome] = []
    start = time.monotonic()
    if junit:
        require_junit_or_absent(Path(junit))
    try:
        yield outcomes
    except BaseException as error:
        first, *rest = (error.report() if isinstance(error, CancError) else repr(error)).splitlines()
        outcomes.append(Outcome(BUILD, "build and run", "FAIL", first, tuple(rest)))
        raise
    finally:
        if junit:
            write_junit(Path(junit), spec, outcomes, time.monotonic() - start)


class _Bench:
    """Builds one spec, and runs its test data."""

    def __init__(self, spec: Spec, progress: Progress) -> None:
        self._spec, self._progress = spec, progress
        self._tables = load_table_splits(spec, progress, with_test=True) if spec.data.tables else None
        self._trained = False

    def build(self, target: Target, output: Path, cache: bool, budgeted: bool = True) -> Artifact:
        """Later builds take the first one's training from the cache, and do not repeat its notes."""
        spec = self._spec if budgeted else replace(self._spec, budgets={})
        again, self._trained = self._trained, True
        require_replaceable(output)
        with warnings.catch_warnings():
            if again:
                warnings.simplefilter("ignore", Note)
            if not self._tables:
                return build(spec, target, output, progress=self._progress, cache=cache or again)
            *_, artifact = table_phases(spec, self._tables, target, output, self._progress, cache or again)
            return artifact

    def run(
        self, artifact: Artifact, observe: Callable[[str, str, Verdicts], None] | None = None
    ) -> Detection | Figures | None:
        """`observe` gets the name, the digest and the verdicts of each capture or table."""
        if self._tables:
            for part in self._tables.test:
                if observe and len(part):
                    observe(part.name, part.digest, Verdicts.of_run(artifact, part.inputs))
            return measure_artifact(artifact, self._tables.test) if self._tables.test else None
        with warnings.catch_warnings(action="ignore", category=Note):  # the build has given them
            splits = load_splits(self._spec, quiet)
        if self._spec.data.split and any(stage.judges_late for stage in self._spec.stages):
            message = "under a random split, most test frames take the verdict of a window that was learned"
            warnings.warn(f"{message}, so only the `window_` figures are of held-out data", Note, stacklevel=2)
        detection = Detection()
        for capture in test_captures(self._spec, splits, self._progress):
            detection.add(capture, result := artifact.run(capture.frames))
            if observe:
                observe(capture.name, capture.digest, Verdicts.of_result(result))
        return detection
