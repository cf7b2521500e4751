"""Checking a whole spec. It reads no log and trains nothing."""

from __future__ import annotations

import re
import warnings
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

from canc.language.arguments import AlreadyReported, Arguments
from canc.language.binding import Binder
from canc.language.blocks import MAX_BUSES, Alarm, Budget, Build, Bus, Data
from canc.language.cascade import check_cascade, default_cascade
from canc.language.expectations import check_expectations
from canc.language.messages import MAX_MODES, NORMAL_MODE, MessageBlock, ModeBlock, check_message_buses, message_key
from canc.language.operator import Scope
from canc.language.pipelines import check_declaration
from canc.language.ranges import Knob
from canc.language.space import Point, Space, find_space
from canc.language.spec import Spec
from canc.language.updates import Updates, require_updatable
from canc_runtime.errors import CancError, Note
from canc_runtime.files import read_within
from canc_runtime.text import decode
from canc_targets.target import FOLDER_VARIABLE, find_target, target_names
from canspec import syntax
from canspec.diagnostics import Diagnostic, suggest
from canspec.parser import parse

LANGUAGE_VERSION = 1
MAX_SPEC_BYTES = 1 << 20

_SETTINGS: dict[str, type[Arguments]] = {
    "data": Data,
    "alarm": Alarm,
    "build": Build,
    "target": Budget,
    "bus": Bus,
    "message": MessageBlock,
    "mode": ModeBlock,
    "updates": Updates,
}
_NAMED = ("target", "bus", "message", "mode")
_BLOCKS = (*_SETTINGS, "cascade", "expect")
_START = syntax.Span(1, 1, 1, 1)


class SpecError(CancError):
    """Every mistake in a spec, in the order of the file."""

    def __init__(self, path: Path, source: str, diagnostics: list[Diagnostic]) -> None:
        self.diagnostics = sorted(diagnostics, key=lambda mistake: (mistake.span.line, mistake.span.column))
        super().__init__("\n".join(mistake.render(str(path), source) for mistake in self.diagnostics))

    def report(self) -> str:
        return str(self)


def check(path: str | PathLike[str]) -> Spec:
    """Parse and check a spec. Raises SpecError with all of its mistakes. Its ranges take their default values."""
    path = Path(path)
    space, (spec, *_) = check_space(path, decode(read_spec(path)))
    if space.knobs:
        values = ", ".join(f"{name} = {value}" for name, value in space.describe(space.point()).items())
        warnings.warn(f"until `canc tune` has searched its ranges, {path} builds with {values}", Note, stacklevel=2)
    return spec


def read_spec(path: Path) -> bytes:
    return read_within(path, MAX_SPEC_BYTES, "the limit for a spec")


def check_space(path: Path, source: str) -> tuple[Space, list[Spec]]:
    """The spec's ranges, and the spec at their defaults and then with each in turn at each of its extremes."""
    document, diagnostics = parse(source)
    binder, parsed_whole = Binder(Scope(path.parent), diagnostics), not diagnostics
    if not _check_version(document, binder):
        raise SpecError(path, source, diagnostics[-1:])
    space = find_space(document, binder)
    specs: list[Spec] = []
    found: dict[Diagnostic, Diagnostic] = {}
    for point, varied in space.extremes():
        try:
            specs.append(_check_document(path, source, space.document_at(point), parsed_whole))
        except SpecError as error:
            for mistake in error.diagnostics:
                found.setdefault(mistake, _with_cause(mistake, varied, point) if varied else mistake)
    diagnostics += [mistake for mistake in found.values() if not _is_noise(mistake, found, space)]
    if diagnostics:
        raise SpecError(path, source, diagnostics)
    return space, specs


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


def _check_document(path: Path, source: str, document: syntax.Document, parsed_whole: bool) -> Spec:
    diagnostics: list[Diagnostic] = []
    scope = Scope(path.parent, broken=set(document.unparsed_names))
    scope.later = {item.name.text for item in document.items if isinstance(item, syntax.Declaration)}
    binder = Binder(scope, diagnostics)
    blocks: dict[tuple[str, str], Any] = {}
    for item in document.items:
        if isinstance(item, syntax.Declaration):
            check_declaration(item, binder)
        elif isinstance(item, syntax.Block):
            with suppress(AlreadyReported):
                _check_block(item, binder, blocks)

    detectors = [pipeline for pipeline in scope.declared.values() if pipeline.kind == "detector"]
    if parsed_whole and ("data", "") not in blocks and all(kind in _BLOCKS for kind, _ in blocks):
        binder.report(_START, "the spec has no `data` block", 'add `data { train = "logs/*.log" }`')
    if parsed_whole and not detectors and not scope.broken:
        binder.report(_START, "the spec declares no detector", "add `detector rules = profile()`")
    check_message_buses(document, binder, [label for kind, label in blocks if kind == "bus"])
    if diagnostics or not parsed_whole:
        raise SpecError(path, source, diagnostics)
    spec = Spec(
        path=path,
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
    )
    if spec.updates:
        (block,) = (item for item in document.items if isinstance(item, syntax.Block) and item.kind.text == "updates")
        with suppress(AlreadyReported), binder.at(block.kind.span):
            require_updatable(spec.updates, spec.stages, spec.cascade)
    if diagnostics:
        raise SpecError(path, source, diagnostics)
    return spec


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


def _check_block(block: syntax.Block, binder: Binder, blocks: dict[tuple[str, str], Any]) -> None:
    kind, label = block.kind.text, str(block.label or "").strip('"')
    key = (kind, label if kind in _NAMED else "")
    if kind == "message":
        key = (kind, message_key(block, binder))
    if key in blocks:
        raise binder.report(block.kind.span, f"there are two `{' '.join(key).strip()}` blocks", "merge them")
    blocks[key] = None
    if kind not in _BLOCKS:
        raise binder.report(block.kind.span, f"there is no `{kind}` block", suggest(kind, _BLOCKS))
    if kind == "target" and label not in target_names():
        cause = f"there is no target `{label}`" if label else "this block must name its target"
        own = f"your own target files go in the folder that {FOLDER_VARIABLE} names"
        binder.report((block.label or block.kind).span, cause, f"{suggest(label, target_names())} ({own})")
    elif kind == "target":
        find_target(label)  # a user's file may be wrong
    elif kind == "bus" and not re.fullmatch(r"[\w.:-]{1,64}", label):
        binder.report((block.label or block.kind).span, "a bus needs a name", "write it like `bus powertrain {`")
    elif kind == "mode" and (label == NORMAL_MODE or not isinstance(block.label, syntax.Name)):
        hint = f"write it like `mode workshop {{`; `{NORMAL_MODE}` is the mode in which every rule applies"
        binder.report((block.label or block.kind).span, "a mode needs a name of its own", hint)
    elif kind == "mode" and sum(other == kind for other, _ in blocks) == MAX_MODES + 1:
        binder.report(block.kind.span, f"a spec holds at most {MAX_MODES} modes", "merge some")
    elif kind not in _NAMED and block.label:
        binder.report(block.label.span, f"`{kind}` takes no name", f"write `{kind} {{`")

    if kind == "cascade":
        blocks[key] = check_cascade(block, binder)
    elif kind == "expect":
        blocks[key] = check_expectations(block, binder)
    else:
        settings = [entry for entry in block.entries if isinstance(entry, syntax.Setting)]
        for entry in block.entries:
            if not isinstance(entry, syntax.Setting):
                binder.report(entry.span, f"`{kind}` holds only settings", "write `name = value`")
        if kind == "message" and isinstance(block.label, syntax.Number):
            settings.append(syntax.Setting(block.label.span, syntax.Name(block.label.span, "id"), block.label))
        blocks[key] = binder.bind(_SETTINGS[kind], block.kind, settings)
        _check_channels(block, binder, blocks)


def _check_channels(block: syntax.Block, binder: Binder, blocks: dict[tuple[str, str], Any]) -> None:
    if block.kind.text not in ("bus", "data"):
        return
    buses = [(name, bus) for (kind, name), bus in blocks.items() if kind == "bus" and bus]
    claims = [channel for name, bus in buses for channel in {name, *bus.channel}]
    claims += set(blocks["data", ""].drop_channels) if blocks.get(("data", "")) else []
    if twice := [channel for channel in claims if claims.count(channel) > 1]:
        blocks[block.kind.text, str(block.label or "").strip('"')] = None
        binder.report(block.kind.span, f"channel {twice[0]} is claimed twice", "give it to one bus, or drop it")
    if len(buses) == MAX_BUSES + 1:
        binder.report(block.kind.span, f"a detector watches at most {MAX_BUSES} buses", "split it in two")
