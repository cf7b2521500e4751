"""The words that can stand at a place, each with its documentation."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from lark import Token
from lsprotocol.types import CompletionItemKind as Kind

from canc.editing.buffer import Buffer
from canc.editing.place import BLOCK, CALL, FILE, LIST, Level, Place
from canc.language.argument_forms import Argument
from canc.language.arguments import RATE, SHARE
from canc.language.cascade import Line, default_cascade
from canc.language.checker import LANGUAGE_VERSION
from canc.language.expectations import METRICS
from canc.language.operator import Generator, Learner, Pipeline, Rules, Step, operators
from canc.language.pipelines import DECLARATIONS
from canc.language.ranges import Choice, Range
from canc.language.reference import block_entries, block_entry, operator_entries
from canc.language.types import Features, Findings, Scores, Traffic, Type
from canc.signatures.reader import FORMAT_VERSION, SignatureBlock
from canc_targets.target import target_names
from canspec import syntax

CURSOR = "$0"  # in an offer's tail, as a snippet has it

_KNOBS = (Range.keyword, Choice.keyword)
_SIGNATURE_BLOCKS = {"signature": block_entry("signature", SignatureBlock, "NAME")}
_UNSUITED: dict[str, tuple[type[Step], ...]] = {
    "detector": (Generator,),
    "encoding": (Generator, Learner, Rules),
    "generator": (Learner, Rules),
}


@dataclass(frozen=True)
class Offer:
    label: str
    kind: Kind
    detail: str = ""
    doc: str = ""
    tail: str = ""  # what usually comes after it
    fits: bool = True  # if not, it is only explained and never proposed
    start: int | None = None  # of the text that it replaces, where that is not the word at the cursor


class Offers:
    def __init__(self, buffer: Buffer, place: Place) -> None:
        self._buffer, self._place, self._levels = buffer, place, place.levels

    def __iter__(self) -> Iterator[Offer]:
        level = self._levels[-1]
        if level.bracket == FILE and "=" not in level.entry:
            return self._items(level)
        if level.bracket == BLOCK and level.owner == "cascade":
            return self._cascade_lines(level.entry)
        if level.bracket == BLOCK and level.owner == "expect":
            return self._measures(level.entry)
        if level.bracket == BLOCK and not level.entry:
            return self._names(level)
        return self._values()

    def _items(self, file: Level) -> Iterator[Offer]:
        signatures = self._buffer.holds_signatures
        if file.entry == ["target"]:
            yield from (Offer(name, Kind.EnumMember, "target") for name in target_names())
        if file.entry:
            return
        version = f"cansig {FORMAT_VERSION}" if signatures else f"canspec {LANGUAGE_VERSION}"
        yield Offer(version, Kind.Keyword, doc="The version of the language.", fits=not file.position)
        for name, entry in (_SIGNATURE_BLOCKS if signatures else block_entries()).items():
            yield Offer(name, Kind.Module, "block", entry.markdown(), " " if entry.label else f" {{ {CURSOR} }}")
        for name, kind in () if signatures else DECLARATIONS.items():
            yield Offer(name, Kind.Keyword, "declaration", kind.meaning, " ")

    def _cascade_lines(self, written: list[Token]) -> Iterator[Offer]:
        """What is left of each line that a detector can have."""
        for stage in self._declared((Findings, Scores)):
            lines = default_cascade([stage])
            if isinstance(stage.type, Findings):
                lines.append(Line(stage.name, "pass"))
            elif not stage.judges_late:
                lines.append(Line(stage.name, "pass", "<", 0.1))
            for line in lines:
                words = str(line).replace(":", " :").split()
                if words[: len(written)] == written and words[len(written) :]:
                    rest = " ".join(words[len(written) :]).replace(" :", ":")
                    doc = block_entries()["cascade"].markdown() if written else describe(stage)
                    yield Offer(rest, Kind.Keyword if written else Kind.Variable, str(stage.type), doc)

    def _measures(self, written: list[Token]) -> Iterator[Offer]:
        if not written:
            for name, metric in METRICS.items():
                yield Offer(name, Kind.Property, metric.dimension.name, metric.meaning)
        elif written[0] in METRICS:
            bound = next((written[at + 1 :] for at, token in enumerate(written) if token.type == "COMPARISON"), [])
            yield from self._units(bound, METRICS[written[0]].dimension.units)

    def _names(self, level: Level) -> Iterator[Offer]:
        arguments = _arguments(level)
        taken = level.named | self._set_in_block() if level.bracket == BLOCK else level.named
        by_position = level.position - len(level.named) if level.bracket == CALL else 0
        for place, argument in enumerate(arguments):
            fits = argument.name not in taken and place >= by_position
            yield Offer(argument.name, Kind.Field, argument.kind, argument.markdown(), " = ", fits)

    def _set_in_block(self) -> set[str]:
        """Below the cursor too, but for the name under it."""
        return {
            entry.name.text
            for block in self._buffer.analysis.document.items
            if isinstance(block, syntax.Block) and block.span.line == self._place.line
            for entry in block.entries
            if isinstance(entry, syntax.Setting) and self._buffer.offsets(entry.span)[0] != self._place.start
        }

    def _values(self) -> Iterator[Offer]:
        level = self._levels[-1]
        if level.bracket == CALL and not level.entry:
            yield from self._names(level)
        # A list, a range or a choice holds what could stand in its place.
        holder = next(each for each in reversed(self._levels) if each.bracket != LIST and each.owner not in _KNOBS)
        written = level.steps[-1]
        if holder.bracket == FILE:
            yield from () if written else self._steps(holder)
        elif holder.bracket == CALL and self._levels[1].owner == "expect":
            yield from self._measure_arguments(holder, written)
        elif argument := _argument(holder):
            if written:
                yield from self._units(written, argument.units)
            elif level.owner != Range.keyword:
                yield from self._fillers(argument)
        if level.owner == Range.keyword and level.setting and not written and (argument := _argument(level)):
            yield from self._fillers(argument)
        # Searching is rare, so these are explained and not proposed.
        yield from (_call(name, fits=False) for name in _KNOBS)

    def _measure_arguments(self, call: Level, written: list[Token]) -> Iterator[Offer]:
        metric = METRICS.get(call.owner)
        if metric and metric.dimension is RATE and not call.entry:
            yield Offer("confidence", Kind.Field, SHARE.name, metric.meaning, " = ")
        if call.setting:
            yield from self._units(written, SHARE.units)

    def _fillers(self, argument: Argument) -> Iterator[Offer]:
        yield from (Offer(word, Kind.EnumMember, argument.name, argument.markdown()) for word in argument.choices)
        yield from map(_call, argument.operators)
        yield from map(_reference, self._declared(argument.refers_to))
        for block in self._buffer.analysis.document.items:  # as in `bus = powertrain`
            if isinstance(block, syntax.Block) and block.label and block.kind.text == argument.name:
                yield Offer(str(block.label), Kind.Variable, argument.name, f"```canspec\n{block}\n```")

    def _units(self, written: list[Token], units: Iterable[str]) -> Iterator[Offer]:
        if not written or written[0].type != "NUMBER" or len(written) > 3 or (written[1:] and written[-1] != "/"):
            return
        start = written[1].start_pos if written[1:] else self._place.start
        for unit in filter(None, units):
            space = " " if start == written[0].end_pos and unit[0].isalpha() else ""
            yield Offer(space + unit, Kind.Unit, "unit", start=start)

    def _steps(self, declaration: Level) -> Iterator[Offer]:
        before = next((level.steps[-2] for level in reversed(self._levels) if len(level.steps) > 1), None)
        given, keyword = self._after(before) if before else (Traffic(), None)
        unsuited = _UNSUITED.get(declaration.entry[0], ())
        for name, step in operators(Step).items():
            assert issubclass(step, Step)
            fits = (given is None or isinstance(given, step.takes)) and step.follows in (None, keyword)
            yield _call(name, fits and not issubclass(step, unsuited))
        if not before:
            yield from map(_reference, self._declared((Features,)))

    def _after(self, step: list[Token]) -> tuple[Type | None, str]:
        """What a step gives, or None if it has a mistake, and the operator that it ends in."""
        start, end = step[0].start_pos or 0, step[-1].end_pos or 0
        analysis = self._buffer.analysis_until(end)  # cut off here, the pipeline parses
        types = ((self._buffer.offsets(span)[0], type) for span, type in analysis.step_types.items())
        own = [type for first, type in types if first >= start]  # several, for a choice of pipelines
        named = analysis.declared.get(step[0]) if len(step) == 1 else None
        return own[-1] if own else None, named.steps[-1].keyword if named else str(step[0])

    def _declared(self, types: tuple[type[Type], ...]) -> Iterator[Pipeline]:
        """Those above the cursor."""
        analysis = self._buffer.analysis
        declarations = (item for item in analysis.document.items if isinstance(item, syntax.Declaration))
        above = {item.name.text for item in declarations if item.span.line < self._place.line}
        return (each for name, each in analysis.declared.items() if name in above and isinstance(each.type, types))


def describe(pipeline: Pipeline) -> str:
    rows = (f"| `{step.keyword}` | `{type}` |" for step, type in zip(pipeline.steps, pipeline.types, strict=True))
    return "\n".join([f"`{pipeline.kind} {pipeline.name}`", "", "| Step | Gives |", "|---|---|", *rows])


def _arguments(level: Level) -> tuple[Argument, ...]:
    entry = (block_entries() | _SIGNATURE_BLOCKS if level.bracket == BLOCK else operator_entries()).get(level.owner)
    return entry.arguments if entry else ()


def _argument(level: Level) -> Argument | None:
    """The one whose value is being written."""
    arguments = _arguments(level)
    if level.setting:
        return next((argument for argument in arguments if argument.name == level.setting), None)
    by_position = level.bracket == CALL and not level.named and level.position < len(arguments)
    return arguments[level.position] if by_position else None


def _call(name: str, fits: bool = True) -> Offer:
    entry = operator_entries()[name]
    detail = f"{entry.takes} to {entry.gives}" if entry.takes else entry.group
    return Offer(name, Kind.Function, detail, entry.markdown(), f"({CURSOR})" if entry.arguments else "()", fits)


def _reference(pipeline: Pipeline) -> Offer:
    return Offer(pipeline.name, Kind.Variable, str(pipeline.type), describe(pipeline))
