"""Text from outside: read as editors and spreadsheets save it, in any UTF and line ending, and shown safely."""

import io
import json


def encoding_of(head: bytes) -> str:
    return json.detect_encoding(head)


def decode(data: bytes) -> str:
    return io.TextIOWrapper(io.BytesIO(data), encoding_of(data), errors="replace").read()


def printable(text: str) -> str:
    """One line that cannot steer a terminal emulator: control and direction codes become their escapes."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)
