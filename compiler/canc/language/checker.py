"""Checking a whole spec. It reads no log and trains nothing."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from canc.language.arguments import AlreadyReported
from canc.language.binding import Binder
from canc.language.block_kinds import BLOCKS, Blocks, check_block
from canc.language.blocks import Alarm, Build
from canc.language.cascade import default_cascade
from canc.language.expectations import require_measurable
from canc.language.messages import check_message_buses
from canc.language.operator import Pipeline, Scope
from canc.language.overrides import override
from canc.language.pipelines import check_declaration
from canc.language.ranges import Knob
from canc.language.space import Point, Space, find_space
from canc.language.spec import Spec
from canc.language.types import Type
from canc.language.updates import require_updatable
from canc_runtime.anchored import Anchored
from canc_runtime.errors import CancError, Note
from canc_runtime.files import StrPath, read_within
from canc_runtime.text import decode
from canspec import syntax
from canspec.diagnostics import Diagnostic
from canspec.parser import parse

LANGUAGE_VERSION = 1
_LOG_ENDINGS = (".log", ".csv", ".gz", ".asc", ".blf", ".trc", ".mf4", ".parquet")
MAX_SPEC_BYTES = 1 << 20

_START = syntax.Span(1, 1, 1, 1)

# By name. A string is a value as a spec writes it.
Overrides = Mapping[str, str | int | float]


class SpecError(CancError):
    """Every mistake in a spec, those of overrides first and then in the order of the file."""

    def __init__(self, path: Path, source: str, diagnostics: list[Diagnostic]) -> None:
        self.diagnostics = sorted(
            diagnostics, key=lambda mistake: (0, 0) if mistake.elsewhere else (mistake.span.line, mistake.span.column)
        )
        super().__init__("\n".join(mistake.render(str(path), source) for mistake in self.diagnostics))

    def report(self) -> str:
        return str(self)


@dataclass(frozen=True)
class Analysis:
    """What is known of a spec, whatever its mistakes. Types are those at its ranges' defaults."""

    document: syntax.Document
    diagnostics: list[Diagnostic]
    declared: dict[str, Pipeline]  # the declarations that are sound
    step_types: dict[syntax.Span, Type]
    space: Space
    specs: list[Spec]


def check(spec: StrPath | Spec, set: Overrides | None = None) -> Spec:
    """Parse and check a spec. Raises SpecError with all of its mistakes. Its ranges take their default values.

    `set` overrides settings and arguments, as in `{"trees.depth": 4, "alarm.false_alarms": "2/h"}`.
    """
    if isinstance(spec, Spec) and not set and spec.anchor.path == spec.path:
        return spec
    if isinstance(spec, Spec):
        path, source, earlier = spec.anchor.path, spec.source, spec.overrides
    else:
        path, source, earlier = Path(spec), decode(read_spec(Path(spec))), {}
    space, (checked, *_) = check_space(path, source, set)
    if space.knobs:
        values = ", ".join(f"{name} = {value}" for name, value in space.describe(space.point()).items())
        warnings.warn(f"until `canc tune` has searched its ranges, {path} builds with {values}", Note, stacklevel=2)
    return replace(checked, overrides=earlier | checked.overrides)


def read_spec(path: Path) -> bytes:
    if path.suffix.lower() in _LOG_ENDINGS:
        raise CancError(f"{path} is named like a log, and a spec is needed; `canc init LOG` writes one")
    return read_within(path, MAX_SPEC_BYTES, "the limit for a spec")


def check_space(path: Path, source: str, overrides: Overrides | None = None) -> tuple[Space, list[Spec]]:
    """The spec's ranges, and the spec at their defaults and then with each in turn at each of its extremes."""
    values = {name: str(value).strip() for name, value in (overrides or {}).items()}
    analysis = _analyse_overridden(path, source, values) if values else analyse(path, source)
    if analysis.diagnostics:
        raise SpecError(path, source, analysis.diagnostics)
    return analysis.space, [replace(spec, overrides=values) for spec in analysis.specs]


def _analyse_overridden(path: Path, source: str, values: dict[str, str]) -> Analysis:
    overridden = override(source, values)
    analysis = analyse(path, overridden.source)
    mistakes = analysis.diagnostics
    if mistakes and overridden.edits:
        known = {(mistake.span, mistake.cause) for mistake in analyse(path, source).diagnostics}
        mistakes = [overridden.traced(mistake, known) for mistake in mistakes]
    return replace(analysis, diagnostics=[*overridden.mistakes, *mistakes])


def analyse(path: Path, source: str, *, extremes: bool = True) -> Analysis:
    """Check text that need not be saved, or sound. `path` is what the spec's own paths are relative to.

    Without `extremes`, ranges are checked at their defaults alone, which is enough to know the types.
    """
    document, diagnostics = parse(source)
    binder, parsed_whole = Binder(Scope(path.parent), diagnostics), not diagnostics
    if not _check_version(document, binder):
        return Analysis(document, diagnostics[-1:], {}, {}, Space(document), [])
    space = find_space(document, binder)
    specs: list[Spec] = []
    scopes: list[Scope] = []
    found: dict[Diagnostic, Diagnostic] = {}
    for point, varied in space.extremes() if extremes else [(space.point(), None)]:
        scopes.append(Scope(path.parent))
        own = Binder(scopes[-1], [])
        with suppress(AlreadyReported):
            specs.append(_check_document(path, source, space.document_at(point), own, parsed_whole))
        for mistake in own.diagnostics:
            found.setdefault(mistake, _with_cause(mistake, varied, point) if varied else mistake)
    diagnostics += [mistake for mistake in found.values() if not _is_noise(mistake, found, space)]
    return Analysis(document, diagnostics, scopes[0].declared, scopes[0].step_types, space, specs)


def _with_cause(mistake: Diagnostic, varied: Knob, point: Point) -> Diagnostic:
    if mistake.span in varied.span:
        return mistake
    value = varied.value(point[varied.name])
    return replace(mistake, cause=f"{mistake.cause}, when the {varied.keyword} on line {varied.span.line} is `{value}`")


def _is_noise(mistake: Diagnostic, others: Iterable[Diagnostic], space: Space) -> bool:
    """Whether it is about a range that has been reported, or about the middle of one with a wrong end."""
    if any(knob.span == mistake.span for knob in space.knobs):
        return any(other.span in mistake.span and other.span != mistake.span for other in others)
    return any(mistake.span in span for span in space.refused)


def _check_document(path: Path, source: str, document: syntax.Document, binder: Binder, parsed_whole: bool) -> Spec:
    scope = binder.scope
    scope.broken = set(document.unparsed_names)
    scope.later = {item.name.text for item in document.items if isinstance(item, syntax.Declaration)}
    blocks: Blocks = {}
    for item in document.items:
        if isinstance(item, syntax.Declaration):
            check_declaration(item, binder)
        elif isinstance(item, syntax.Block):
            with suppress(AlreadyReported):
                check_block(item, binder, blocks)

    detectors = [pipeline for pipeline in scope.declared.values() if pipeline.kind == "detector"]
    if parsed_whole and ("data", "") not in blocks and all(kind in BLOCKS for kind, _ in blocks):
        binder.report(_START, "the spec has no `data` block", 'add `data { train = "logs/*.log" }`')
    if parsed_whole and not detectors and not scope.broken:
        binder.report(_START, "the spec declares no detector", "add `detector rules = profile()`")
    check_message_buses(document, binder, [label for kind, label in blocks if kind == "bus"])
    if binder.diagnostics or not parsed_whole:
        raise AlreadyReported
    spec = Spec(
        path=path,
        anchor=Anchored(path),
        source=source,
        document=document,
        data=blocks["data", ""],
        buses={label: block for (kind, label), block in blocks.items() if kind == "bus"},
        messages=[block for (kind, _), block in blocks.items() if kind == "message"],
        modes={label: block for (kind, label), block in blocks.items() if kind == "mode"},
        declared=scope.declared,
        cascade=blocks.get(("cascade", "")) or default_cascade(detectors),
        alarm=blocks.get(("alarm", "")) or Alarm(),
        build=blocks.get(("build", "")) or Build(),
        budgets={label: block for (kind, label), block in blocks.items() if kind == "target"},
        expectations=blocks.get(("expect", ""), []),
        updates=blocks.get(("updates", "")),
        files=(path, *scope.files),
    )
    _check_stages(spec, binder)
    return spec


def _check_stages(spec: Spec, binder: Binder) -> None:
    """What only the whole cascade shows."""
    names = [stage.name for stage in spec.stages]
    for item in spec.document.items:
        if spec.data.tables and isinstance(item, syntax.Declaration) and item.name.text in names[1:]:
            cause = f"a spec on tables builds one model, and this one has {', '.join(names)}"
            hint = f"keep one, or choose a classifier with `cascade {{ {names[0]}: alert if score > auto }}`"
            raise binder.report(item.name.span, cause, hint)
        if spec.updates and isinstance(item, syntax.Block) and item.kind.text == "updates":
            with binder.at(item.kind.span):
                require_updatable(spec.updates, spec.stages, spec.cascade)
        if spec.data.tables and len(names) == 1 and isinstance(item, syntax.Block) and item.kind.text == "expect":
            with binder.at(item.kind.span):
                require_measurable(spec.expectations, spec.stages[0])


def _check_version(document: syntax.Document, binder: Binder) -> bool:
    """Whether the rest is in a language that this canc knows."""
    first, *rest = document.items or (None,)
    hint = f"start the file with `canspec {LANGUAGE_VERSION}`"
    for item in rest:
        if isinstance(item, syntax.Version):
            binder.report(item.span, f"unexpected `{item}`", "only the first line has this form")
    if not isinstance(first, syntax.Version) or first.keyword != "canspec":
        if "canspec" not in document.unparsed_names:
            binder.report(first.span if first else _START, "the spec does not say its language version", hint)
    elif first.number != LANGUAGE_VERSION:
        hint = "upgrade canc" if first.number > LANGUAGE_VERSION else hint
        binder.report(first.span, f"this canc reads language version {LANGUAGE_VERSION}, not {first.number}", hint)
        return False
    return True
