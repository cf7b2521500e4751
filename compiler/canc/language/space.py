"""All the ranges and choices of a spec, and the spec at any one setting of them."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from canc.language.arguments import AlreadyReported
from canc.language.binding import Binder
from canc.language.ranges import Choice, Knob, Range, read_choice, read_range
from canspec import syntax
from canspec.rewriting import Replacements, children, descendants, rewrite_text, rewrite_tree

MAX_EXTREMES = 256

# A setting for each knob by its name, but for knobs inside an option that was not chosen.
Point = dict[str, float]

_READERS: dict[str, Callable[[syntax.Call, str, Binder], Knob]] = {"range": read_range, "choice": read_choice}
_FIXED_BLOCKS = {
    "data": "the data that trials are measured on",
    "bus": "the data that trials are measured on",
    "build": "how trials are built, and the seed of their validation data",
    "target": "the budgets that trials must meet",
    "alarm": "the budget that trials must meet",
    "expect": "what the winner is tested for",
    "mode": "rules that no trial measures",
    "updates": "settings that no trial measures",
}


@dataclass
class Space:
    document: syntax.Document
    knobs: list[Knob] = field(default_factory=list)  # in the order of the file, so a choice precedes those inside it
    needs: dict[str, Point] = field(default_factory=dict)  # the options that each knob stands in
    refused: list[syntax.Span] = field(default_factory=list)

    def point(self, pick: Callable[[Knob], float] = lambda knob: knob.default) -> Point:
        point: Point = {}
        for knob in self.knobs:
            if self.needs[knob.name].items() <= point.items():
                point[knob.name] = pick(knob)
        return point

    def point_with(self, settings: Point) -> Point:
        return self.point(lambda knob: settings.get(knob.name, knob.default))

    def extremes(self) -> Iterator[tuple[Point, Knob | None]]:
        """The defaults, and then each option of each choice and each end of each range, with the knob that moved."""
        yield self.point(), None
        for knob in self.knobs:
            for setting in knob.extremes:
                if setting != knob.default:
                    yield self.point_with({**self.needs[knob.name], knob.name: setting}), knob

    def points(self, settled: Point | None = None) -> Iterator[Point]:
        """Every point, lazily. A range without steps gives only its ends."""
        settled = settled or {}
        names = self.point_with(settled).keys() - settled.keys()
        knob = next((knob for knob in self.knobs if knob.name in names), None)
        if knob is None:
            yield settled
            return
        for setting in _settings(knob):
            yield from self.points({**settled, knob.name: setting})

    def document_at(self, point: Point) -> syntax.Document:
        return rewrite_tree(self.document, self._replacements(point)) if point else self.document

    def text_at(self, point: Point, source: str) -> str:
        return rewrite_text(source, self._replacements(point))

    def describe(self, point: Point) -> dict[str, str]:
        replacements = self._replacements(point)
        chosen = (knob for knob in self.knobs if knob.name in point)
        return {knob.name: str(rewrite_tree(replacements[knob.span], replacements)) for knob in chosen}

    def _replacements(self, point: Point) -> Replacements:
        return {knob.span: knob.value(point[knob.name]) for knob in self.knobs if knob.name in point}


def _settings(knob: Knob) -> Iterator[float]:
    if isinstance(knob, Range) and (step := knob.step):
        return (knob.nearest(knob.low + count * step) for count in range(round((knob.high - knob.low) / step) + 1))
    return iter(knob.extremes)


def find_space(document: syntax.Document, binder: Binder) -> Space:
    """A knob is named for its declaration and its argument, as in `trees.depth`."""
    space = Space(document)

    def visit(node: Any, item: syntax.Item, owner: str, role: str, needs: Point) -> None:
        if not (isinstance(node, syntax.Call) and node.name.text in _READERS):
            if isinstance(node, syntax.Rule):
                owner, role = node.stage.text, node.action.text
            elif isinstance(node, syntax.Call | syntax.Setting):
                role = node.name.text
            for child in children(node):
                visit(child, item, owner, role, needs)
            return
        try:
            _require_searchable(node, item, space, binder)
            knob = _READERS[node.name.text](node, _unused(f"{owner}.{role}", space), binder)
            if sum(len(each.extremes) for each in (*space.knobs, knob)) > MAX_EXTREMES:
                cause = f"a spec holds at most {MAX_EXTREMES} options and ends of ranges"
                raise binder.report(node.span, cause, "search fewer values at a time")
        except AlreadyReported:
            space.refused.append(node.span)
            return
        space.knobs.append(knob)
        space.needs[knob.name] = needs
        for position, option in enumerate(knob.options if isinstance(knob, Choice) else ()):
            visit(option, item, owner, role, {**needs, knob.name: position})

    for item in document.items:
        if isinstance(item, syntax.Declaration):
            visit(item, item, item.name.text, "step", {})
        elif isinstance(item, syntax.Block):
            match item.label:
                case syntax.Number(value=int(message_id)):
                    visit(item, item, hex(message_id), "", {})
                case _:
                    visit(item, item, item.kind.text, "", {})
    return space


def _unused(name: str, space: Space) -> str:
    names = (name, *(f"{name}#{number}" for number in range(2, len(space.knobs) + 2)))
    return next(name for name in names if name not in space.needs)


def _require_searchable(call: syntax.Call, item: syntax.Item, space: Space, binder: Binder) -> None:
    if isinstance(item, syntax.Block) and item.kind.text in _FIXED_BLOCKS:
        cause = f"a {call.name} cannot stand in `{item.kind}`: the search would pick {_FIXED_BLOCKS[item.kind.text]}"
        raise binder.report(call.span, cause, "write one value")
    if isinstance(item, syntax.Declaration) and item.kind.text == "generator":
        name, document = item.name.text, space.document
        others = (other.value for other in document.items if isinstance(other, syntax.Declaration) and other != item)
        used = (node.text for other in others for node in descendants(other) if isinstance(node, syntax.Name))
        if name not in document.unparsed_names and name not in used:
            cause = f"no detector learns from `{name}`, so the search would only pick attacks that are easy to catch"
            raise binder.report(call.span, cause, f"write one value, or give a learner `augment = [{name}]`")
