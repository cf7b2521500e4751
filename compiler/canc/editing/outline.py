"""A file's declarations and blocks, for an editor's outline."""

from __future__ import annotations

from collections.abc import Iterator

from lsprotocol.types import DocumentSymbol, SymbolKind

from canc.editing.buffer import Buffer
from canspec import syntax


def outline(buffer: Buffer) -> Iterator[DocumentSymbol]:
    place = buffer.range_of
    for item in buffer.analysis.document.items:
        if isinstance(item, syntax.Declaration):
            checked = buffer.analysis.declared.get(item.name.text)
            detail = f"{item.kind}: {checked.type}" if checked else item.kind.text
            yield DocumentSymbol(item.name.text, SymbolKind.Function, place(item.span), place(item.name.span), detail)
        elif isinstance(item, syntax.Block):
            start, end = buffer.offsets(item.kind.span)[0], buffer.offsets((item.label or item.kind).span)[1]
            entries = [_entry(entry, buffer) for entry in item.entries]
            # A block that is never closed has the span of its head alone.
            last = max(end, *(buffer.offsets(node.span)[1] for node in (item, *item.entries)))
            name = " ".join(buffer.source[start:end].split())  # so that an ID stays in hex
            whole, head = buffer.range(start, last), buffer.range(start, end)
            yield DocumentSymbol(name, SymbolKind.Module, whole, head, children=entries)


def _entry(entry: syntax.Entry, buffer: Buffer) -> DocumentSymbol:
    name = entry.name.text if isinstance(entry, syntax.Setting) else str(entry)
    return DocumentSymbol(name, SymbolKind.Property, buffer.range_of(entry.span), buffer.range_of(entry.span))
