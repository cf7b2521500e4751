"""One layout for specs and signature files.

It sets spacing and indentation, and breaks lines that are too long. It joins no lines, and respells no token.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import groupby, pairwise

from canspec.diagnostics import Diagnostic
from canspec.parser import lexemes, parse

WIDTH = 120
_INDENT = 2
_DEEPEST_ALIGNMENT = WIDTH // 2
_OPENERS, _CLOSERS = ("(", "["), (")", "]")
_TIGHT_AFTER, _TIGHT_BEFORE = (*_OPENERS, "/"), (*_CLOSERS, "(", ",", ":", "%", "/")


class UnparsedError(ValueError):
    """Text with syntax errors has no layout."""

    def __init__(self, diagnostics: list[Diagnostic]) -> None:
        super().__init__(diagnostics[0].cause)
        self.diagnostics = diagnostics


@dataclass
class _Line:
    words: list[str] = field(default_factory=list)
    comment: str = ""
    in_block: bool = False
    continues: bool = False  # whether its entry or declaration began on an earlier line

    def __bool__(self) -> bool:
        return bool(self.words or self.comment)


@dataclass
class _Bracket:
    """The columns of the lines that start inside it, and of one that starts by closing it."""

    inside: int
    closing: int


def format_source(source: str) -> str:
    """Both texts end their lines with a line feed. Raises UnparsedError."""
    document, mistakes = parse(source)
    if mistakes:
        raise UnparsedError(mistakes)
    lines = list(_without_spare_blanks(list(_with_blocks_shaped(_read_lines(source)))))
    _align_settings(lines)
    formatted = "".join(f"{text.rstrip()}\n" for text in _render(lines))
    again, mistakes = parse(formatted)
    assert (str(again), mistakes) == (str(document), []), "formatting would change the meaning"
    return formatted


def _read_lines(source: str) -> list[_Line]:
    """A comma moves to the end of the line that it follows, and `|>` to the start of the one that it leads to."""
    lines, depth, piping, blank = [_Line()], 0, False, True
    last = lines[0]
    for word in lexemes(source):
        line = lines[-1]
        if word == "\n":
            lines[-1:] = [line, _Line()] if line or blank else [_Line()]
        elif word.startswith("#"):
            line.comment = word
        elif word == "|>":
            piping = True
        elif word == "," and depth:
            last.words.append(word)
        else:
            line.continues |= not line.words and (piping or depth > 0)
            line.words += ["|>", word] if piping else [word]
            depth += _nesting(word)
            last, piping = line, False
        blank = word == "\n"
    return lines


def _nesting(word: str) -> int:
    return (word in _OPENERS) - (word in _CLOSERS)


def _with_blocks_shaped(lines: list[_Line]) -> Iterator[_Line]:
    """A block stays on one line if it is on one and fits there. Any other has a line for each brace and entry."""
    depth, in_block = 0, False
    for line in lines:
        if "{" in line.words and "}" in line.words:
            line.words = [word for word, after in pairwise([*line.words, ""]) if word != "," or after not in (",", "}")]
            line.words = [word for before, word in pairwise(["", *line.words]) if (before, word) != ("{", ",")]
            if len(_spell(line.words)) <= WIDTH:
                yield line
                continue
        parts = [_Line(in_block=in_block, continues=line.continues)]
        for word in line.words:
            depth += _nesting(word)
            if word == "}" or (word == "," and not depth):
                in_block = word != "}"
                parts.append(_Line([] if in_block else [word], in_block=in_block))
                continue
            parts[-1].words.append(word)
            if word == "{":
                in_block = True
                parts.append(_Line(in_block=True))
        parts = [part for part in parts if part] or parts[:1]
        parts[-1].comment = line.comment
        if parts[-1] or not line:
            yield from parts


def _without_spare_blanks(lines: list[_Line]) -> Iterator[_Line]:
    """At most one in a row, none just inside a bracket or a brace, and always one after a block of several lines."""
    before, gap = None, False
    for line in lines:
        if not line:
            gap = True
            continue
        if before is not None:
            opens = before.words[-1:] and before.words[-1] in (*_OPENERS, "{")
            closes = line.words[:1] and line.words[0] in (*_CLOSERS, "}")
            if before.words == ["}"] or (gap and not opens and not closes):
                yield _Line()
        yield line
        before, gap = line, False


def _align_settings(lines: list[_Line]) -> None:
    """Pads the names of settings that follow one another. A blank line or a closing bracket's ends such a run."""

    def in_run(line: _Line) -> bool:
        return bool(line) and line.in_block and not (line.words and line.words[0] in _CLOSERS)

    for aligned, run in groupby(lines, in_run):
        settings = [line.words for line in run if aligned and line.words[1:2] == ["="] and not line.continues]
        width = max((len(words[0]) for words in settings), default=0)
        for words in settings:
            words[0] = words[0].ljust(width)


def _render(lines: list[_Line]) -> Iterator[str]:
    brackets: list[_Bracket] = []
    waiting: list[_Line] = []  # comments and blanks, which are indented as the code after them
    for line in lines:
        if not line.words:
            waiting.append(line)
            continue
        for note in waiting:
            yield " " * _column(note, brackets, "|>" if line.words[0] == "|>" else "") + note.comment
        waiting = []
        start = 0
        while start < len(line.words):
            column = _column(line, brackets, line.words[start])
            end = _break(line.words, start, column)
            text = _place(line.words[start:end], column, brackets)
            yield f"{text}  {line.comment}" if end == len(line.words) else text
            start = end
    yield from (note.comment for note in waiting)


def _column(line: _Line, brackets: list[_Bracket], first: str) -> int:
    if first in _CLOSERS:
        return brackets[-1].closing
    return (brackets[-1].inside if brackets else _INDENT * line.in_block) + _INDENT * (first == "|>")


def _break(words: list[str], start: int, column: int) -> int:
    """Where the line that begins at `start` ends: at the last of the least nested places that let it fit."""
    places: list[tuple[int, int]] = []
    depth = 0
    for index in range(start, len(words)):
        word, before = words[index], words[index - 1] if index > start else ""
        if before and (word == "|>" or (before == "," and word not in _CLOSERS)):
            places.append((-depth, index))
        column += len(_space(before, word) + word)
        depth += _nesting(word)
        if column > WIDTH and places:
            return max(places)[1]
    return len(words)


def _place(words: list[str], column: int, brackets: list[_Bracket]) -> str:
    """The line's text. What follows in a bracket lines up with its first item, or hangs if the line ends by opening."""
    text = " " * column
    for before, word in pairwise(["", *words]):
        text += _space(before, word) + word
        if word in _OPENERS:
            hangs = words[-1] in _OPENERS or len(text) > _DEEPEST_ALIGNMENT
            brackets.append(_Bracket(column + _INDENT if hangs else len(text), column))
        elif word in _CLOSERS:
            brackets.pop()
    return text


def _spell(words: list[str]) -> str:
    return "".join(_space(before, word) + word for before, word in pairwise(["", *words]))


def _space(before: str, word: str) -> str:
    tight = not before or before in _TIGHT_AFTER or word in _TIGHT_BEFORE or (before, word) == ("{", "}")
    return "" if tight else " "
