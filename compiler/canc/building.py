"""`canc build`: a spec to an artifact, phase by phase."""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from canc.language.blocks import Budget
from canc.language.checker import check
from canc.language.spec import Spec
from canc.package.folder import require_replaceable
from canc.phases import PHASES
from canc.progress import Progress, quiet
from canc_runtime.errors import CancError, Note
from canc_runtime.files import StrPath
from canc_targets.target import HOST, Target, find_target

if TYPE_CHECKING:
    from canc.tables.splits import TableSplits
    from canc_runtime.artifact import Artifact


def build(
    spec: StrPath | Spec,
    target: StrPath | Target | None = None,
    output: StrPath | None = None,
    *,
    progress: Progress = quiet,
    cache: bool = True,
) -> Artifact:
    """Train the spec's detector, compile it for `target` and write it to `output`."""
    return build_until("compile", spec, target, output, progress=progress, cache=cache)


def build_until(
    phase: str,
    spec: StrPath | Spec,
    target: StrPath | Target | None = None,
    output: StrPath | None = None,
    *,
    progress: Progress = quiet,
    cache: bool = True,
) -> Any:
    """Stop after one of PHASES and return its result, which prints readably. Only the last writes to `output`."""
    if phase not in PHASES:
        raise CancError(f"there is no phase {phase!r}; choose from {', '.join(PHASES)}")
    checked = check(spec)
    processor = find_target(default_target(checked) if target is None else target)
    folder = Path(output or Path("build", f"{checked.path.stem}-{processor.name}"))
    if phase == PHASES[-1]:
        require_replaceable(folder)
    results = _phases(checked, processor, folder, progress, cache)
    return next(result for name, result in zip(PHASES, results, strict=True) if name == phase)


def default_target(spec: Spec) -> str:
    """The host, with a note if the spec's budgets are all for other targets."""
    if spec.budgets and HOST not in spec.budgets:
        unchecked = f"the spec's budget for {' and '.join(spec.budgets)} is not checked"
        warnings.warn(f"with no --target, canc builds for {HOST}, so {unchecked}", Note, stacklevel=3)
    return HOST


def _phases(spec: Spec, target: Target, output: Path, progress: Progress, cache: bool) -> Iterator[object]:
    yield spec.document
    yield spec
    if spec.data.tables:
        from canc.tables.splits import load_table_splits

        yield from table_phases(spec, load_table_splits(spec, progress), target, output, progress, cache)
    else:
        yield from _frame_phases(spec, target, output, progress, cache)


def table_phases(
    spec: Spec, splits: TableSplits, target: Target, output: Path, progress: Progress, cache: bool
) -> Iterator[Any]:
    """The phases from training on, for tables that have been read."""
    from canc.contents.table import table_contents, table_sources
    from canc.package.artifact import write_artifact
    from canc.train.tables import train_on_tables

    model = train_on_tables(spec, splits, progress, cache)
    yield model
    yield _OnnxModels({model.name: model.onnx})
    progress(f"lowering for {target.name}")
    sources = table_sources(model, spec.build.prefix, target)
    yield sources
    progress(f"compiling for {target.name} and measuring it on validation data")
    yield write_artifact(table_contents(spec, model, sources), target, spec.budgets.get(target.name, Budget()), output)


def _frame_phases(spec: Spec, target: Target, output: Path, progress: Progress, cache: bool) -> Iterator[object]:
    from canc.contents.detector import detector_contents
    from canc.emit.detector import detector_sources
    from canc.package.artifact import write_artifact
    from canc.package.load import Demand
    from canc.train.training import train

    trained = train(spec, progress, reuse=cache)
    yield trained
    yield _OnnxModels({stage: model.onnx for stage, model in trained.detector.models.items()})
    progress(f"lowering for {target.name}")
    sources = detector_sources(trained.detector, target)
    yield sources
    progress(f"compiling for {target.name} and measuring the cost")
    contents, budget = detector_contents(spec, trained, sources), spec.budgets.get(target.name, Budget())
    yield write_artifact(contents, target, budget, output, Demand.of(trained.detector, spec.buses))


class _OnnxModels(dict[str, bytes]):
    """Each model stage's serialised ONNX."""

    def __str__(self) -> str:
        import onnx

        texts = (f"# {stage}\n{onnx.printer.to_text(onnx.load_from_string(model))}" for stage, model in self.items())
        return "\n".join(texts) or "# this detector has no model stage"
