"""What the word under the cursor means, and where it is defined."""

from __future__ import annotations

import re
from collections.abc import Iterator

from lark import Token
from lsprotocol import types as lsp
from pydantic import TypeAdapter, ValidationError

from canc.editing.buffer import Buffer
from canc.editing.offers import Offer, Offers, describe
from canc.editing.place import place_at
from canc.language.operator import Scope
from canc.operators.sources import FilePattern
from canspec import syntax
from canspec.parser import logical_lines

_MOST_FILES = 100
_KINDS_AHEAD_OF = {"(": lsp.CompletionItemKind.Function, "=": lsp.CompletionItemKind.Field}


def hover(buffer: Buffer, offset: int) -> lsp.Hover | None:
    token = _token_at(buffer, offset)
    if token is None or token.type != "NAME":
        return None
    start, end = token.start_pos or 0, token.end_pos or 0
    parts = list(_shapes(buffer, start))
    if offer := _meaning(buffer, token):
        parts.append(offer.doc)
    elif token in buffer.analysis.declared:
        parts.append(describe(buffer.analysis.declared[token]))
    text = "\n\n".join(filter(None, parts))
    return lsp.Hover(lsp.MarkupContent(lsp.MarkupKind.Markdown, text), buffer.range(start, end)) if text else None


def definitions(buffer: Buffer, uri: str, offset: int) -> list[lsp.Location]:
    token = _token_at(buffer, offset)
    if token is None:
        return []
    if token.type == "TEXT" and (files := _files(buffer, syntax.unquote(token))):
        return files
    offer = _meaning(buffer, token) if token.type == "NAME" else None
    if offer and offer.kind != lsp.CompletionItemKind.Variable:
        return []
    name = token.strip('"')
    heads = [
        item.name if isinstance(item, syntax.Declaration) else item.label
        for item in buffer.analysis.document.items
        if isinstance(item, syntax.Declaration | syntax.Block)
    ]
    named = (head for head in heads if isinstance(head, syntax.Name | syntax.Text) and head.text == name)
    return [lsp.Location(uri, buffer.range_of(head.span)) for head in named]


def _token_at(buffer: Buffer, offset: int) -> Token | None:
    """The word or string that the cursor is in, or at the end of. None spans lines, so only its own is read."""
    start, end = buffer.source.rfind("\n", 0, offset) + 1, buffer.source.find("\n", offset)
    line = " " * start + buffer.source[start : end if end >= 0 else None]
    words = (token for tokens in logical_lines(line) for token in tokens if token.type in ("NAME", "TEXT"))
    return next((word for word in words if (word.start_pos or 0) <= offset <= (word.end_pos or 0)), None)


def _meaning(buffer: Buffer, word: Token) -> Offer | None:
    """One word can be an argument, an operator and a declared name; the sign after it tells them apart."""
    place = place_at(buffer.source, word.end_pos or 0)
    offers = [each for each in (Offers(buffer, place) if place else ()) if re.split("[ :]", each.label)[0] == word]
    sign = buffer.source[word.end_pos :].lstrip(" \t")[:1]
    if sign in _KINDS_AHEAD_OF:
        return max(offers, key=lambda offer: offer.kind == _KINDS_AHEAD_OF[sign], default=None)
    return min(offers, key=lambda offer: offer.kind in _KINDS_AHEAD_OF.values(), default=None)


def _shapes(buffer: Buffer, start: int) -> Iterator[str]:
    for span, type in buffer.analysis.step_types.items():
        if buffer.offsets(span)[0] == start:
            yield f"Here it gives `{type}`."


def _files(buffer: Buffer, pattern: str) -> list[lsp.Location]:
    try:
        files = TypeAdapter(FilePattern).validate_python(pattern, context=Scope(buffer.path.parent))
    except (ValidationError, OSError):
        return []
    top = lsp.Range(lsp.Position(0, 0), lsp.Position(0, 0))
    return [lsp.Location(path.resolve().as_uri(), top) for path in list(files.paths.values())[:_MOST_FILES]]
