"""Reading a signature file, which has the grammar of a spec."""

from __future__ import annotations

from contextlib import suppress
from pathlib import Path
from typing import Annotated, Self

from pydantic import Field, model_validator

from canc.language.arguments import AlreadyReported, Microseconds, Mistake
from canc.language.binding import Binder
from canc.language.checker import SpecError
from canc.language.operator import Scope, nested
from canc.operators.signatures import MAX_CLASSES, ClassName, FramePattern, PatternSettings
from canc.signatures.model import MAX_NAME, Signature
from canc_runtime.files import read_within
from canc_runtime.text import decode
from canspec import syntax
from canspec.parser import parse

FORMAT_VERSION = 1
MAX_BYTES = 1 << 20
MAX_STEPS = 8


class SignatureBlock(PatternSettings):
    """A known attack: one pattern, a rate of it, or a sequence. A setting that is left out matches anything."""

    attack: ClassName = Field(alias="class", description="the class of the frames that match")
    more_than: Annotated[int, Field(ge=1, le=1_000_000)] | None = Field(
        None, description="how many such frames may pass in the time that `within` gives"
    )
    within: Annotated[Microseconds, Field(le=1_800_000_000)] | None = Field(
        None, description="the time of a rate or a sequence"
    )
    sequence: list[Annotated[FramePattern, nested(FramePattern, "`pattern(...)`")]] | None = Field(
        None, description="patterns that must come in this order"
    )
    shadow: bool = Field(False, description="whether a match is only reported, and changes no verdict")

    @model_validator(mode="after")
    def _is_one_kind(self) -> Self:
        given = sorted(self.model_fields_set & PatternSettings.model_fields.keys() - {"bus"})
        timed = [name for name in ("more_than", "sequence") if name in self.model_fields_set]
        if len(timed) > 1:
            raise Mistake("a signature cannot have both a rate and a sequence", "split it in two")
        if timed and not self.within:
            raise Mistake(f"`{timed[0]}` needs a time", "add it like `within = 100 ms`")
        if self.within and not timed:
            raise Mistake("`within` is the time of a rate or a sequence", "add `more_than` or `sequence`, or remove it")
        if self.sequence is not None and not 2 <= len(self.sequence) <= MAX_STEPS:
            raise Mistake(f"a sequence has 2 to {MAX_STEPS} patterns", "write `[pattern(...), pattern(...)]`")
        if self.sequence and given:
            raise Mistake(f"`{given[0]}` cannot stand beside `sequence`", "move it into each `pattern(...)`")
        return self

    def signature(self, name: str) -> Signature:
        patterns = [step.pattern(self.bus) for step in self.sequence or ()] or [self.pattern(self.bus)]
        return Signature(
            name=name,
            attack=self.attack,
            patterns=patterns,
            more_than=self.more_than,
            within_us=self.within,
            shadow=self.shadow,
        )


def read_signatures(path: Path) -> list[Signature]:
    """Raises SpecError with all of the file's mistakes."""
    return parse_signatures(decode(read_signature_file(path)), path)


def read_signature_file(path: Path) -> bytes:
    return read_within(path, MAX_BYTES, "the limit for a signature file")


def parse_signatures(source: str, path: Path) -> list[Signature]:
    """Like `read_signatures`, for text. `path` only names it in the mistakes."""
    document, diagnostics = parse(source)
    binder = Binder(Scope(path.parent, broken=set(document.unparsed_names)), diagnostics)
    first, *items = document.items or [None]
    if not isinstance(first, syntax.Version) or (first.keyword, first.number) != ("cansig", FORMAT_VERSION):
        newer = isinstance(first, syntax.Version) and first.keyword == "cansig" and first.number > FORMAT_VERSION
        hint = "upgrade canc" if newer else f"start it with `cansig {FORMAT_VERSION}`"
        cause = f"this is not a signature file of version {FORMAT_VERSION}"
        binder.report(first.span if first else syntax.Span(1, 1, 1, 1), cause, hint)
        raise SpecError(path, source, diagnostics[-1:])

    signatures: list[Signature] = []
    names: set[str] = set()
    classes: set[str] = set()
    for item in filter(None, items):
        with suppress(AlreadyReported):
            signatures.append(_signature(item, binder, names))
            classes.add(signatures[-1].attack)
            if len(classes) > MAX_CLASSES:
                binder.report(item.span, f"a signature file holds at most {MAX_CLASSES} classes", "merge some")
                break
    if diagnostics:
        raise SpecError(path, source, diagnostics)
    return signatures


def _signature(block: syntax.Item, binder: Binder, names: set[str]) -> Signature:
    hint = 'write it like `signature "speed spoof" { class = spoof, id = 0x0D0 }`'
    if not isinstance(block, syntax.Block) or block.kind.text != "signature":
        raise binder.report(block.span, "a signature file holds only `signature` blocks", hint)
    label = block.label
    name = " ".join(label.text.split()) if isinstance(label, syntax.Name | syntax.Text) else ""
    span = (label or block.kind).span
    if not (name.isprintable() and 1 <= len(name) <= MAX_NAME):
        raise binder.report(span, f"a signature needs a name of 1 to {MAX_NAME} printable characters", hint)
    if name in names:
        binder.report(span, f"there are two signatures called `{name}`", "rename one of them")
    names.add(name)
    for entry in block.entries:
        if not isinstance(entry, syntax.Setting):
            raise binder.report(entry.span, "a signature holds only settings", "write `name = value`")
    settings = [entry for entry in block.entries if isinstance(entry, syntax.Setting)]
    bound = binder.bind(SignatureBlock, block.kind, settings)
    if bound.accepts_all and not bound.within and not binder.scope.broken:  # the `id` may be on a line that is broken
        raise binder.report(block.kind.span, "this signature would match every frame", "add `id` or `payload`")
    return bound.signature(name)
