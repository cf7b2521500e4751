"""The one shape in which every mistake in a spec is reported."""

from __future__ import annotations

import difflib
from collections.abc import Iterable
from dataclasses import dataclass

from canspec.syntax import Span

_EXCERPT_WIDTH = 140


@dataclass(frozen=True)
class Diagnostic:
    span: Span
    cause: str
    suggestion: str
    elsewhere: tuple[str, str] | None = None  # the name and text of what `span` is in, if that is not the file

    def render(self, file: str, source: str) -> str:
        file, source = self.elsewhere or (file, source)
        span, lines = self.span, source.split("\n")
        line = lines[min(span.line, len(lines)) - 1].replace("\t", " ")
        end = span.end_column if span.end_line == span.line else len(line) + 1
        skipped = max(0, span.column - _EXCERPT_WIDTH + 20)
        marks = " " * (span.column - 1) + "^" * max(1, end - span.column)
        line, marks = (text[skipped : skipped + _EXCERPT_WIDTH] for text in (line, marks))
        margin = " " * len(str(span.line))
        return (
            f"{file}:{span.line}:{span.column}: error: {self.cause}\n"
            f" {span.line} | {''.join(c if c.isprintable() else '?' for c in line)}\n"
            f" {margin} | {marks}\n"
            f" {margin} = {self.suggestion}"
        )


def suggest(wrong: str, choices: Iterable[str]) -> str:
    """Name the choice that `wrong` probably meant, or else list them all."""
    by_lowercase = {choice.lower(): choice for choice in choices}
    if close := difflib.get_close_matches(wrong.lower(), by_lowercase, n=1):
        return f"did you mean `{by_lowercase[close[0]]}`?"
    return f"choose from {', '.join(by_lowercase.values())}" if by_lowercase else "remove it"
