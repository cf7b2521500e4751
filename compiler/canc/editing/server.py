"""The protocol's requests and notifications, each handed to the module that answers it."""

from __future__ import annotations

import asyncio
from pathlib import Path
from typing import BinaryIO

from lsprotocol import types as lsp
from pygls.capabilities import get_capability
from pygls.lsp.server import LanguageServer

from canc.editing.buffer import Buffer
from canc.editing.completion import complete
from canc.editing.lookup import definitions, hover
from canc.editing.outline import outline
from canc.versions import __version__
from canspec.formatting import UnparsedError, format_source

_PAUSE_SECONDS = 0.1  # in the typing, before the text is checked
_TRIGGERS = ["(", "[", ",", "=", ">", ":", " "]


class _Server(LanguageServer):
    def __init__(self) -> None:
        # Whole texts, as pygls would apply an edit to the wrong line after a form feed or a U+2028.
        super().__init__("canc", __version__, lsp.TextDocumentSyncKind.Full)
        self.buffers: dict[str, Buffer] = {}
        self.checks: dict[str, asyncio.TimerHandle] = {}
        self.was_shut_down = False

    def renew(self, uri: str, pause: float = 0) -> None:
        self.forget(uri)
        document, width = self.workspace.get_text_document(uri), self.workspace.position_codec.client_num_units
        self.buffers[uri] = Buffer(Path(document.path), document.source, width)
        self.checks[uri] = asyncio.get_running_loop().call_later(pause, self._publish, uri, document.version)

    def forget(self, uri: str) -> None:
        if self.buffers.pop(uri, None):
            self.checks.pop(uri).cancel()

    def readable(self, document: lsp.TextDocumentIdentifier) -> Buffer | None:
        buffer = self.buffers.get(document.uri)
        return None if buffer is None or buffer.is_too_large else buffer

    def _publish(self, uri: str, version: int | None) -> None:
        buffer = self.buffers[uri]
        diagnostics = [
            lsp.Diagnostic(
                buffer.range_of(mistake.span),
                f"{mistake.cause}\n{mistake.suggestion}".strip(),
                lsp.DiagnosticSeverity.Error,
                source="canc",
            )
            for mistake in buffer.diagnostics()
        ]
        self.text_document_publish_diagnostics(lsp.PublishDiagnosticsParams(uri, diagnostics, version))


def serve(requests: BinaryIO, replies: BinaryIO) -> bool:
    """Until the editor leaves. Returns whether it asked to shut down first."""
    server = _Server()
    server.feature(lsp.TEXT_DOCUMENT_DID_OPEN)(_opened)
    server.feature(lsp.TEXT_DOCUMENT_DID_CHANGE)(_changed)
    server.feature(lsp.TEXT_DOCUMENT_DID_SAVE)(_saved)
    server.feature(lsp.TEXT_DOCUMENT_DID_CLOSE)(_closed)
    server.feature(lsp.TEXT_DOCUMENT_COMPLETION, lsp.CompletionOptions(trigger_characters=_TRIGGERS))(_complete)
    server.feature(lsp.TEXT_DOCUMENT_HOVER)(_hover)
    server.feature(lsp.TEXT_DOCUMENT_DEFINITION)(_define)
    server.feature(lsp.TEXT_DOCUMENT_FORMATTING)(_format)
    server.feature(lsp.TEXT_DOCUMENT_DOCUMENT_SYMBOL)(_outline)
    server.feature(lsp.SHUTDOWN)(_shut_down)
    server.start_io(requests, replies)
    return server.was_shut_down


def _opened(ls: _Server, params: lsp.DidOpenTextDocumentParams) -> None:
    ls.renew(params.text_document.uri)


def _changed(ls: _Server, params: lsp.DidChangeTextDocumentParams) -> None:
    ls.renew(params.text_document.uri, _PAUSE_SECONDS)


def _saved(ls: _Server, _: lsp.DidSaveTextDocumentParams) -> None:
    for uri in list(ls.buffers):  # any of them may name the saved file
        ls.renew(uri)


def _closed(ls: _Server, params: lsp.DidCloseTextDocumentParams) -> None:
    ls.forget(params.text_document.uri)
    ls.text_document_publish_diagnostics(lsp.PublishDiagnosticsParams(params.text_document.uri, []))


def _complete(ls: _Server, params: lsp.CompletionParams) -> list[lsp.CompletionItem] | None:
    buffer = ls.readable(params.text_document)
    snippets = get_capability(ls.client_capabilities, "text_document.completion.completion_item.snippet_support", False)
    return complete(buffer, buffer.offset_at(params.position), bool(snippets)) if buffer else None


def _hover(ls: _Server, params: lsp.HoverParams) -> lsp.Hover | None:
    buffer = ls.readable(params.text_document)
    return hover(buffer, buffer.offset_at(params.position)) if buffer else None


def _define(ls: _Server, params: lsp.DefinitionParams) -> list[lsp.Location] | None:
    buffer = ls.readable(params.text_document)
    return definitions(buffer, params.text_document.uri, buffer.offset_at(params.position)) if buffer else None


def _outline(ls: _Server, params: lsp.DocumentSymbolParams) -> list[lsp.DocumentSymbol] | None:
    buffer = ls.readable(params.text_document)
    return list(outline(buffer)) if buffer else None


def _format(ls: _Server, params: lsp.DocumentFormattingParams) -> list[lsp.TextEdit] | None:
    if not (buffer := ls.readable(params.text_document)):
        return None
    try:
        text = format_source(buffer.source)
    except UnparsedError:  # the diagnostics say why
        return None
    if text == buffer.source:
        return []
    ending = "\r\n" if "\r\n" in buffer.text else "\n"
    return [lsp.TextEdit(buffer.range(0, len(buffer.source)), text.replace("\n", ending))]


def _shut_down(ls: _Server, _: None) -> None:
    ls.was_shut_down = True
    for uri in list(ls.buffers):
        ls.forget(uri)
