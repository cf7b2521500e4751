"""Every setting and argument that a spec has or could be given, and the names that pick one out."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from canc.language.argument_forms import Argument
from canc.language.arguments import Mistake
from canc.language.binding import Binder
from canc.language.block_kinds import BLOCKS
from canc.language.operator import Scope
from canc.language.reference import block_entries, operator_entries
from canc.language.space import find_space
from canc_targets.target import target_names
from canspec import syntax
from canspec.diagnostics import suggest
from canspec.rewriting import descendants

_MOST_LISTED = 8


@dataclass(frozen=True)
class Slot:
    """A value goes between `before` and `after`, in the place of `span` or else at the end of the file."""

    path: tuple[str, ...]  # such as trees, xgboost, depth
    span: syntax.Span | None
    before: str = ""
    after: str = ""

    def answers_to(self, parts: Sequence[str]) -> bool:
        """Any part but the last may be left out, and so may the `#2` of an operator."""
        owners = iter(self.path[:-1])
        return parts[-1] == self.path[-1] and all(
            any(part in (owner, owner.partition("#")[0]) for owner in owners) for part in parts[:-1]
        )


def find_slot(name: str, document: syntax.Document) -> Slot:
    """Raises Mistake unless the name fits exactly one."""
    parts = [_plain(part) for part in name.strip().lower().split(".")]
    knobs = find_space(document, Binder(Scope(Path()), [])).knobs
    ranges = [Slot(tuple(knob.name.split(".")), knob.span) for knob in knobs]  # by the names that `canc tune` prints
    slots = [*(slot for item in document.items for slot in _of_item(item)), *_of_absent_blocks(document, parts)]
    exact = [slot for slot in (*ranges, *slots) if list(slot.path) == parts]
    found = exact[:1] or [slot for slot in slots if slot.answers_to(parts)]
    if len(found) == 1:
        return found[0]
    if found:
        names = [".".join(slot.path) for slot in found]
        listed = ", ".join(names[:_MOST_LISTED]) + ", ..." * (len(names) > _MOST_LISTED)
        raise Mistake(f"`{name}` fits {len(found)} places", f"write one of {listed}")
    raise Mistake(f"the spec has no setting or argument `{name}`", _suggestion(parts, [*ranges, *slots]))


def _suggestion(parts: list[str], slots: list[Slot]) -> str:
    owned = [slot for slot in slots if len(parts) > 1 and slot.answers_to([*parts[:-1], slot.path[-1]])]
    if owned or len(parts) == 1:
        hint = suggest(parts[-1], (slot.path[-1] for slot in owned or slots))
    else:
        hint = suggest(".".join(parts), (f"{owner}.{slot.path[-1]}" for slot in slots for owner in slot.path[:-1]))
    return hint if owned or hint.endswith("?") else "name a block or a declaration first, as in `alarm.false_alarms`"


def _plain(part: str) -> str:
    """A message's ID is the same however it is spelled."""
    try:
        return hex(int(part, 0))
    except ValueError:
        return part


def _of_item(item: syntax.Item) -> Iterator[Slot]:
    if isinstance(item, syntax.Declaration):
        owner: tuple[str, ...] = (item.name.text,)
    elif isinstance(item, syntax.Block) and item.kind.text in BLOCKS:
        owner = (item.kind.text, *(_plain(item.name.lower()).split(".") if item.label else ()))
        settings = [entry for entry in item.entries if isinstance(entry, syntax.Setting)]
        yield from _of_arguments(owner, block_entries()[item.kind.text].arguments, settings, item.span)
        for rule in item.entries:
            if isinstance(rule, syntax.Rule) and isinstance(rule.test, syntax.Condition):
                yield Slot((*owner, rule.stage.text, rule.action.text), rule.test.right.span)
    else:
        return
    yield from _of_operators(item, owner)


def _of_operators(item: syntax.Item, owner: tuple[str, ...]) -> Iterator[Slot]:
    entries = operator_entries()
    calls = [node for node in descendants(item) if isinstance(node, syntax.Call) and node.name.text in entries]
    bare = [name for call in calls for name in _bare_operators(call)]
    uses: list[syntax.Call | syntax.Name] = [*calls, *bare]
    uses.sort(key=lambda node: (node.span.line, node.span.column))
    keywords = [node.text if isinstance(node, syntax.Name) else node.name.text for node in uses]
    totals, seen = Counter(keywords), Counter[str]()
    for node, keyword in zip(uses, keywords, strict=True):
        seen[keyword] += 1
        path, arguments = (*owner, keyword + f"#{seen[keyword]}" * (totals[keyword] > 1)), entries[keyword].arguments
        if isinstance(node, syntax.Name):
            yield from (Slot((*path, each.name), node.span, f"{node}({each.name} = ", ")") for each in arguments)
        else:
            yield from _of_arguments(path, arguments, node.arguments, node.span)


def _bare_operators(call: syntax.Call) -> Iterator[syntax.Name]:
    """Those among its arguments that have dropped their parentheses."""
    allowed = {keyword for argument in operator_entries()[call.name.text].arguments for keyword in argument.operators}
    for argument in call.arguments:
        value = argument.value if isinstance(argument, syntax.Setting) else argument
        items = value.items if isinstance(value, syntax.List) else (value,)
        yield from (item for item in items if isinstance(item, syntax.Name) and item.text in allowed)


def _of_arguments(
    path: tuple[str, ...],
    wanted: Sequence[Argument],
    given: Sequence[syntax.Value | syntax.Setting],
    whole: syntax.Span,
) -> Iterator[Slot]:
    names = [argument.name for argument in wanted]
    written = Binder(Scope(Path()), []).by_name(names, syntax.Name(whole, path[-1]), given)
    line, column = (
        (given[-1].span.end_line, given[-1].span.end_column) if given else (whole.end_line, whole.end_column - 1)
    )
    for name in names:
        if name in written:
            yield Slot((*path, name), written[name].span)
        else:
            yield Slot((*path, name), syntax.Span(line, column, line, column), ", " * bool(given) + f"{name} = ")


def _of_absent_blocks(document: syntax.Document, parts: list[str]) -> Iterator[Slot]:
    """Those that take no name, and that of a target that `parts` names."""
    blocks = [item for item in document.items if isinstance(item, syntax.Block)]
    present = {(block.kind.text, block.name) for block in blocks}
    heads = [(kind, "") for kind in BLOCKS if not BLOCKS[kind].label]
    labelled = parts[1:2] if len(parts) == 3 and parts[0] == "target" else []  # checking will say if it is unknown
    heads += [("target", name) for name in dict.fromkeys([*target_names(), *labelled]) if name in parts]
    for head in heads:
        path = tuple(filter(None, head))
        for setting in () if head in present else block_entries()[head[0]].arguments:
            yield Slot((*path, setting.name), None, f"\n{' '.join(path)} {{ {setting.name} = ", " }\n")
