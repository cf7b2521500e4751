"""What to propose at the cursor."""

from __future__ import annotations

import re

from lsprotocol import types as lsp

from canc.editing.buffer import Buffer
from canc.editing.offers import CURSOR, Offers
from canc.editing.place import place_at


def complete(buffer: Buffer, offset: int, snippets: bool) -> list[lsp.CompletionItem]:
    """The editor narrows these down by the letters typed. `snippets` says whether it can place the cursor."""
    place = place_at(buffer.source, offset)
    if place is None:
        return []
    has_tail = re.compile(r"[\w-]*[ \t]*[(={]").match(buffer.source, offset)
    items = []
    for rank, offer in enumerate(offer for offer in Offers(buffer, place) if offer.fits):
        tail = "" if has_tail else offer.tail if snippets else offer.tail.replace(CURSOR, "")
        replaced = buffer.range(place.start if offer.start is None else offer.start, offset)
        item = lsp.CompletionItem(
            label=offer.label.strip(),
            kind=offer.kind,
            detail=offer.detail or None,
            documentation=lsp.MarkupContent(lsp.MarkupKind.Markdown, offer.doc) if offer.doc else None,
            sort_text=f"{rank:04}",
            insert_text_format=lsp.InsertTextFormat.Snippet if CURSOR in tail else None,
            text_edit=lsp.TextEdit(replaced, offer.label + tail),
        )
        items.append(item)
    return items
