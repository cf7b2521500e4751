"""Text to syntax tree. After a mistake it resumes at the next entry, so one run reports them all."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from lark import Lark, Token, Transformer, UnexpectedToken, v_args
from lark.parsers.lalr_interactive_parser import InteractiveParser
from lark.tree import Meta

from canspec import syntax
from canspec.diagnostics import Diagnostic
from canspec.syntax import Span

MAX_NESTING = 32
MAX_MISTAKES = 50
_MAX_DIGITS = 40

_CLOSERS = {"LPAR": "RPAR", "LSQB": "RSQB"}
_DESCRIPTIONS = {
    "NAME": "a name",
    "NUMBER": "a number",
    "TEXT": "a string in double quotes",
    "COMPARISON": "a comparison",
    "_NEWLINE": "the end of the line",
}


def parse(source: str) -> tuple[syntax.Document, list[Diagnostic]]:
    """The tree of everything that parsed, and a diagnostic for each line that did not."""
    parser = _grammar().parse_interactive()
    diagnostics: list[Diagnostic] = []
    unparsed: list[Token] = []
    open_brace: Token | None = None
    for line in logical_lines(source):
        if open_brace and starts_item(line):
            diagnostics.append(_close_block(parser, open_brace))
            open_brace = None
        checkpoint = _checkpoint(parser)
        if mistake := _bracket_mistake(line) or _feed(parser, line):
            diagnostics.append(mistake)
            unparsed += line
            parser = checkpoint
            line = _braces_alone(line, inside_block=open_brace is not None)
            _feed(parser, line)
        for token in line:
            if token.type in ("LBRACE", "RBRACE"):
                open_brace = token if token.type == "LBRACE" else None
        if len(diagnostics) >= MAX_MISTAKES:
            break
    if open_brace:
        diagnostics.append(_close_block(parser, open_brace))
    items = _TreeBuilder().transform(parser.feed_eof())
    names = frozenset(str(token) for token in unparsed if token.type == "NAME")
    return syntax.Document(tuple(item for item in items if item), names), diagnostics


def parse_value(text: str) -> syntax.Value | Diagnostic:
    """Exactly one value on one line, with nothing that could reach past it into the text that it is put in."""
    for column, character in enumerate(text, 1):
        if not character.isprintable():
            return Diagnostic(Span(1, column, 1, column + 1), f"a value cannot hold {character!r}", "remove it")
    *tokens, end = _grammar().lex(text + "\n", dont_ignore=True)
    if comment := next((token for token in tokens if token.type == "COMMENT"), None):
        return Diagnostic(_span(comment), "a value cannot hold a comment", "put a `#` that belongs to it in quotes")
    end = Token(end.type, end, line=1, column=len(text) + 1, end_line=1, end_column=len(text) + 2)
    line = [*(_without_case(token) for token in tokens if token.type != "SPACE"), end]
    head = [Token.new_borrow_pos(kind, "", line[0]) for kind in ("NAME", "NAME", "EQUAL")]
    parser = _grammar().parse_interactive()
    mistake = _bracket_mistake(line) or _feed(parser, head + line)
    return mistake or _TreeBuilder().transform(parser.feed_eof())[0].value


def lexemes(source: str) -> Iterator[str]:
    """Every token, comment and line feed, as it is written."""
    return (str(token) for token in _grammar().lex(source, dont_ignore=True) if token.type != "SPACE")


@functools.cache
def _grammar() -> Lark:
    text = Path(__file__).with_name("canspec.lark").read_text(encoding="utf-8")
    return Lark(text, parser="lalr", lexer="basic", propagate_positions=True)


def _checkpoint(parser: InteractiveParser) -> InteractiveParser:
    copy = parser.copy(deepcopy_values=False)
    # lark extends the child list of a repetition in place.
    stack = copy.parser_state.value_stack
    stack[:] = [type(v)(v.data, list(v.children), v.meta) if hasattr(v, "children") else v for v in stack]
    return copy


def logical_lines(source: str) -> Iterator[list[Token]]:
    """Lines with their continuations joined, each ending in its newline."""
    physical: list[list[Token]] = [[]]
    for token in _grammar().lex(source + "\n"):
        physical[-1].append(_without_case(token))
        if token.type == "_NEWLINE":
            physical.append([])
    line: list[Token] = []
    depth = 0
    for tokens in (tokens for tokens in physical if len(tokens) > 1):
        piped = line and "|>" in (tokens[0], line[-2])
        inside_brackets = depth > 0 and not starts_item(tokens) and tokens[0].type != "RBRACE"
        if piped or inside_brackets:
            line[-1:] = tokens
        else:
            if line:
                yield line
            line, depth = tokens, 0
        depth += sum((token.type in _CLOSERS) - (token.type in _CLOSERS.values()) for token in tokens)
    if line:
        yield line


def _without_case(token: Token) -> Token:
    return token.update("IF" if token.lower() == "if" else "NAME", token.lower()) if token.type == "NAME" else token


def starts_item(line: list[Token]) -> bool:
    """Whether the line can only be a declaration or the head of a block."""
    kinds = [token.type for token in line[:3]]
    return kinds[0] == "NAME" and ("LBRACE" in kinds or kinds[1:] == ["NAME", "EQUAL"])


def _bracket_mistake(line: list[Token]) -> Diagnostic | None:
    opened: list[Token] = []
    for token in line:
        if token.type in _CLOSERS:
            opened.append(token)
            if len(opened) > MAX_NESTING:
                return Diagnostic(_span(token), f"brackets nest more than {MAX_NESTING} deep", "flatten the value")
        elif token.type in _CLOSERS.values() and opened:
            if _CLOSERS[opened[-1].type] != token.type:
                break
            opened.pop()
        elif token.type == "NUMBER" and len(token) > _MAX_DIGITS:
            return Diagnostic(_span(token), f"this number has more than {_MAX_DIGITS} digits", "shorten it")
        elif token.type == "STRAY":
            return _stray(token)
    return _never_closed(opened[-1], ")" if opened[-1] == "(" else "]") if opened else None


def _stray(token: Token) -> Diagnostic:
    if token == '"':
        return Diagnostic(_span(token), "this string is never closed", 'end it with " on the same line')
    if token in "'\u2018\u2019\u201c\u201d":
        return Diagnostic(_span(token), f"a string cannot start with {token}", 'use straight double quotes: "..."')
    hint = {"|": "steps are joined with `|>`", ";": "a newline or a comma ends an entry"}.get(token, "remove it")
    return Diagnostic(_span(token), f"unexpected character {str(token)!r}", hint)


def _close_block(parser: InteractiveParser, brace: Token) -> Diagnostic:
    _feed(parser, [Token.new_borrow_pos(kind, "", brace) for kind in ("RBRACE", "_NEWLINE")])
    return _never_closed(brace, "}")


def _never_closed(token: Token, closer: str) -> Diagnostic:
    return Diagnostic(_span(token), f"this `{token}` is never closed", f"add the missing `{closer}`")


def _feed(parser: InteractiveParser, tokens: list[Token]) -> Diagnostic | None:
    try:
        for token in tokens:
            parser.feed_token(token)
    except UnexpectedToken as error:
        found = "the line ends too soon" if error.token.type == "_NEWLINE" else f"unexpected `{error.token}`"
        wanted = sorted(_describe(name) for name in parser.accepts() if name not in ("$END", "STRAY"))
        hint = "a comment starts with #" if error.token == "/" else f"expected {' or '.join(wanted)}"
        return Diagnostic(_span(error.token), found, hint)
    return None


def _describe(terminal: str) -> str:
    return _DESCRIPTIONS.get(terminal) or f"`{_grammar().get_terminal(terminal).pattern.value}`"


def _braces_alone(line: list[Token], inside_block: bool) -> list[Token]:
    """What must remain of a dropped line so that the lines after it stay inside or outside their block."""
    braces = [token for token in line if token.type in ("LBRACE", "RBRACE")]
    if braces and inside_block and braces[-1].type == "RBRACE":
        return [braces[-1], line[-1]]
    if braces and not inside_block and braces[-1].type == "LBRACE":
        return [Token.new_borrow_pos("NAME", "", braces[-1]), braces[-1]]
    return []


def _span(place: Any) -> Span:
    return Span(place.line, place.column, place.end_line, place.end_column)


def _number(token: Token) -> int | float:
    if "x" in token.lower():
        return int(token, 16)
    return float(token) if set(token) & set(".eE") else int(token)


@v_args(meta=True)
class _TreeBuilder(Transformer):
    def start(self, _: Meta, items: list[Any]) -> list[Any]:
        return items

    def version(self, meta: Meta, parts: list[Any]) -> syntax.Version:
        return syntax.Version(_span(meta), parts[0].text, parts[1].value)

    def declaration(self, meta: Meta, parts: list[Any]) -> syntax.Declaration:
        return syntax.Declaration(_span(meta), *parts)

    def block(self, meta: Meta, parts: list[Any]) -> syntax.Block | None:
        kind, label, *entries = parts
        return syntax.Block(_span(meta), kind, label, tuple(entries)) if kind.text else None

    def setting(self, meta: Meta, parts: list[Any]) -> syntax.Setting:
        return syntax.Setting(_span(meta), *parts)

    def rule(self, meta: Meta, parts: list[Any]) -> syntax.Rule:
        return syntax.Rule(_span(meta), *parts)

    def test(self, _: Meta, parts: list[syntax.Name]) -> syntax.Name:
        return parts[0]

    def condition(self, meta: Meta, parts: list[Any]) -> syntax.Condition:
        return syntax.Condition(_span(meta), parts[0], str(parts[1]), parts[2])

    def pipeline(self, meta: Meta, steps: list[Any]) -> syntax.Pipeline:
        return syntax.Pipeline(_span(meta), tuple(steps))

    def call(self, meta: Meta, parts: list[Any]) -> syntax.Call:
        return syntax.Call(_span(meta), parts[0], tuple(parts[1:]))

    def items(self, meta: Meta, items: list[Any]) -> syntax.List:
        return syntax.List(_span(meta), tuple(items))

    def name(self, meta: Meta, parts: list[Any]) -> syntax.Name:
        return syntax.Name(_span(meta), str(parts[0]))

    def text(self, meta: Meta, parts: list[Any]) -> syntax.Text:
        return syntax.Text(_span(meta), syntax.unquote(parts[0]))

    def number(self, meta: Meta, parts: list[Any]) -> syntax.Number:
        return syntax.Number(_span(meta), _number(parts[0]), *parts[1:])

    bare_number = number

    def unit(self, _: Meta, parts: list[Any]) -> str:
        return "".join(parts)
