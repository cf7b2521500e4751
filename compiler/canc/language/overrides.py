"""`--set name=value`. The value is written into the spec's text, so all that is made from that text reflects it."""

from __future__ import annotations

from dataclasses import dataclass, replace

from canc.language.arguments import Mistake
from canc.language.slots import find_slot
from canspec import syntax
from canspec.diagnostics import Diagnostic
from canspec.parser import parse, parse_value
from canspec.rewriting import Positions

_OPTION = "--set"


@dataclass(frozen=True)
class Edit:
    """One override, and where it stands in the text that it led to."""

    name: str
    value: str
    start: int = 0
    value_start: int = 0
    end: int = 0
    growth: int = 0

    def __str__(self) -> str:
        return f"{self.name}={self.value}"

    def mistake(self, cause: str, suggestion: str, within_value: tuple[int, int] | None = None) -> Diagnostic:
        first, last = (len(self.name) + 1 + at for at in within_value) if within_value else (0, len(self.name))
        return Diagnostic(syntax.Span(1, first + 1, 1, last + 1), cause, suggestion, (_OPTION, str(self)))


@dataclass(frozen=True)
class Overridden:
    original: str
    source: str
    edits: list[Edit]
    mistakes: list[Diagnostic]  # of the overrides that could not be written in

    def traced(self, mistake: Diagnostic, known: set[tuple[syntax.Span, str]]) -> Diagnostic:
        """A mistake in `source`, put in its override or at its place in the original, which has those in `known`."""
        start, end = Positions(self.source).offsets(mistake.span)
        for edit in reversed(self.edits):
            if edit.start <= start < edit.end:
                first, last = start - edit.value_start, min(end - edit.value_start, len(edit.value))
                return edit.mistake(mistake.cause, mistake.suggestion, (first, last) if 0 <= first < last else None)
            start, end = (at - edit.growth * (at >= edit.end) for at in (start, end))
        span = Positions(self.original).span(start, end)
        given = "" if (span, mistake.cause) in known else f", with {' '.join(f'{_OPTION} {e}' for e in self.edits)}"
        return replace(mistake, span=span, cause=mistake.cause + given)


def override(original: str, values: dict[str, str]) -> Overridden:
    """In their order, so one can change what an earlier one brought. Text with syntax errors is left as it is."""
    source, edits, mistakes = original, [], []
    document, unparsed = parse(source)
    for edit in () if unparsed else (Edit(name, value) for name, value in values.items()):
        if wrong := _value_mistake(edit):
            mistakes.append(wrong)
            continue
        try:
            slot = find_slot(edit.name, document)
        except Mistake as mistake:
            mistakes.append(edit.mistake(mistake.cause, mistake.suggestion))
            continue
        start, end = Positions(source).offsets(slot.span) if slot.span else (len(source), len(source))
        text = slot.before + edit.value + slot.after
        changed = source[:start] + text + source[end:]
        reparsed, misfits = parse(changed)
        if misfits:
            mistakes.append(edit.mistake(misfits[0].cause, "write a plainer value here", (0, len(edit.value))))
            continue
        edits.append(
            Edit(edit.name, edit.value, start, start + len(slot.before), start + len(text), len(changed) - len(source))
        )
        source, document = changed, reparsed
    return Overridden(original, source, edits, mistakes)


def _value_mistake(edit: Edit) -> Diagnostic | None:
    if not isinstance(mistake := parse_value(edit.value), Diagnostic):
        return None
    hint = mistake.suggestion
    if '"' not in edit.value and set(edit.value) & set("/*\\.") and not edit.value[0].isdigit():
        hint = f"a string needs double quotes, which a shell removes; write {_OPTION} '{edit.name}=\"{edit.value}\"'"
    return edit.mistake(mistake.cause, hint, (mistake.span.column - 1, mistake.span.end_column - 1))
