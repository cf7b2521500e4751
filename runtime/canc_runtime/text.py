"""Bytes to text, as editors and spreadsheets save it: UTF-8, UTF-16 or UTF-32, with any line ending."""

import io
import json


def encoding_of(head: bytes) -> str:
    return json.detect_encoding(head)


def decode(data: bytes) -> str:
    return io.TextIOWrapper(io.BytesIO(data), encoding_of(data), errors="replace").read()
