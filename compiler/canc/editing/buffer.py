"""One version of a file's text in an editor, and what the checker makes of it."""

from __future__ import annotations

import re
from bisect import bisect_right
from collections.abc import Callable
from functools import cached_property
from itertools import accumulate
from pathlib import Path

from lsprotocol import types as lsp

from canc.language.checker import MAX_SPEC_BYTES, Analysis, SpecError, analyse
from canc.language.space import Space
from canc.signatures.reader import parse_signatures
from canc_runtime.errors import CancError
from canspec.diagnostics import Diagnostic
from canspec.parser import parse
from canspec.syntax import Span

_TOP = Span(1, 1, 1, 1)


class Buffer:
    """Offsets count the characters of `source`. `width` gives a text's length in the editor's own units."""

    def __init__(self, path: Path, text: str, width: Callable[[str], int]) -> None:
        self.path, self.text, self._width = path, text, width
        self.mark = "\ufeff" if text.startswith("\ufeff") else ""
        # As `canc check` would read the saved file. Not pygls's lines, which also end at form feeds and the like.
        self.source = re.sub("[\ud800-\udfff]", "\ufffd", re.sub(r"\r\n?", "\n", text.removeprefix(self.mark)))
        self._lines = self.source.split("\n")
        self._starts = list(accumulate((len(line) + 1 for line in self._lines[:-1]), initial=0))
        self.is_too_large = len(self.source.encode()) > MAX_SPEC_BYTES
        self.holds_signatures = path.suffix == ".cansig" or (
            path.suffix != ".canspec" and bool(re.search(r"(?im)^[ \t]*cansig\b", self.source))
        )

    @cached_property
    def analysis(self) -> Analysis:
        """With ranges at their defaults, as each end of each costs another pass."""
        return self.analysis_until(len(self.source))

    def diagnostics(self) -> list[Diagnostic]:
        whole = self.analysis_until(len(self.source), extremes=True) if self.analysis.space.knobs else self.analysis
        return sorted(whole.diagnostics, key=lambda mistake: self.offsets(mistake.span)[0])

    def analysis_until(self, offset: int, extremes: bool = False) -> Analysis:
        if self.is_too_large:
            return _untyped("", [Diagnostic(_TOP, f"this file is larger than {MAX_SPEC_BYTES >> 20} MiB", "split it")])
        source = self.source[:offset]
        try:
            if not self.holds_signatures:
                return analyse(self.path, source, extremes=extremes)
            parse_signatures(source, self.path)
        except SpecError as error:
            return _untyped(source, error.diagnostics)
        except (CancError, OSError) as error:  # it has no place in the text, as with a wrong target file
            return _untyped(source, [Diagnostic(_TOP, str(error), "")])
        return _untyped(source, [])

    def offset_at(self, position: lsp.Position) -> int:
        if position.line >= len(self._lines):
            return len(self.source)
        line = self._lines[position.line]
        ends = accumulate(map(self._width, line))
        wanted = position.character - self._width(self._ahead_of(position.line))
        return self._starts[position.line] + bisect_right(list(ends), wanted)

    def offsets(self, span: Span) -> tuple[int, int]:
        return self._offset(span.line, span.column), self._offset(span.end_line, span.end_column)

    def range(self, start: int, end: int) -> lsp.Range:
        return lsp.Range(self._position(start), self._position(end))

    def range_of(self, span: Span) -> lsp.Range:
        return self.range(*self.offsets(span))

    def _offset(self, line: int, column: int) -> int:
        """The span of a line's end runs past it."""
        if line > len(self._lines):
            return len(self.source)
        return self._starts[line - 1] + min(column - 1, len(self._lines[line - 1]))

    def _position(self, offset: int) -> lsp.Position:
        row = bisect_right(self._starts, offset) - 1
        return lsp.Position(row, self._width(self._ahead_of(row) + self.source[self._starts[row] : offset]))

    def _ahead_of(self, row: int) -> str:
        return "" if row else self.mark


def _untyped(source: str, mistakes: list[Diagnostic]) -> Analysis:
    document, _ = parse(source)
    return Analysis(document, mistakes, {}, {}, Space(document), [])
