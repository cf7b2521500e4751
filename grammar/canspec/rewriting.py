"""Replacing values, in a syntax tree or in the text that it came from."""

from __future__ import annotations

import re
from bisect import bisect_right
from collections.abc import Iterator, Mapping
from dataclasses import is_dataclass, replace
from typing import Any

from canspec import syntax
from canspec.parser import parse
from canspec.syntax import Span

# By the span of the call that goes. Each is a computed number, or a part of that call, which can hold further ones.
Replacements = Mapping[Span, syntax.Value]


class Computed(syntax.Number):
    """A number that is not in the text. Its span is where a mistake in it should be shown."""


class Positions:
    """Converts between spans and offsets into a text, whatever its line endings."""

    def __init__(self, source: str) -> None:
        self._line_starts = [0, *(ending.end() for ending in re.finditer(r"\r\n?|\n", source))]

    def offsets(self, span: Span) -> tuple[int, int]:
        starts = self._line_starts
        return starts[span.line - 1] + span.column - 1, starts[span.end_line - 1] + span.end_column - 1

    def span(self, start: int, end: int) -> Span:
        line, end_line = (bisect_right(self._line_starts, offset) for offset in (start, end))
        return Span(line, start - self._line_starts[line - 1] + 1, end_line, end - self._line_starts[end_line - 1] + 1)


def children(node: object) -> Iterator[Any]:
    """The nodes directly inside `node`, in the order of the file."""
    for part in vars(node).values():
        yield from filter(_is_node, part if isinstance(part, tuple) else (part,))


def descendants(node: object) -> Iterator[Any]:
    for child in children(node):
        yield child
        yield from descendants(child)


def rewrite_tree(node: Any, replacements: Replacements) -> Any:
    """Every node keeps its place in the original text. A pipeline that replaces a step is spliced in."""
    if isinstance(node, tuple):
        return tuple(rewrite_tree(part, replacements) for part in node)
    if not _is_node(node):
        return node
    if isinstance(node, syntax.Call) and node.span in replacements:
        return rewrite_tree(replacements[node.span], replacements)
    node = replace(node, **{name: rewrite_tree(part, replacements) for name, part in vars(node).items()})
    if isinstance(node, syntax.Pipeline):
        runs = (step.steps if isinstance(step, syntax.Pipeline) else (step,) for step in node.steps)
        return replace(node, steps=tuple(step for run in runs for step in run))
    return node


def rewrite_text(source: str, replacements: Replacements) -> str:
    """Everything else stays as it is, whatever its line endings."""
    offsets = Positions(source).offsets

    def between(start: int, end: int) -> str:
        pieces = []
        for span in sorted(replacements, key=offsets):
            first, last = offsets(span)
            if start <= first and last <= end:
                pieces += [source[start:first], spelling(replacements[span])]
                start = last
        return "".join([*pieces, source[start:end]])

    def spelling(value: syntax.Value) -> str:
        if isinstance(value, Computed):
            return str(value)
        text = between(*offsets(value.span))
        # A line break that the brackets around it allowed may not be allowed without them.
        _, mistakes = parse("a b = " + re.sub(r"\r\n?", "\n", text))
        return str(rewrite_tree(value, replacements)) if mistakes else text

    return between(0, len(source))


def _is_node(part: object) -> bool:
    return is_dataclass(part) and not isinstance(part, Span)
