"""The limit on how deeply a request's JSON nests."""

from __future__ import annotations

from canc_fleet import messages

_SQUARE = bytes.maketrans(b"{}", b"[]")
_NOT_BRACKETS = bytes(set(range(256)) - set(b"[]{}"))


def nests_too_deeply(json: bytes) -> bool:
    """Exact for valid JSON, in linear time and without parsing it."""
    outside_strings = b"".join(json.replace(b"\\\\", b"").replace(b'\\"', b"").split(b'"')[::2])
    brackets = outside_strings.translate(_SQUARE, _NOT_BRACKETS)
    for _ in range(messages.MAX_NESTING):
        brackets = brackets.replace(b"[]", b"")
    return b"[]" in brackets or b"[" * (messages.MAX_NESTING + 1) in brackets
