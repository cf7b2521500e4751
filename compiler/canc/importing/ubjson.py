"""Universal Binary JSON, as XGBoost writes it. XGBoost's own reader trusts the lengths in a file."""

from __future__ import annotations

from typing import Any

import numpy as np

_NUMBERS = {b"i": ">i1", b"U": ">u1", b"I": ">i2", b"l": ">i4", b"L": ">i8", b"d": ">f4", b"D": ">f8"}
_WORDS = {b"T": True, b"F": False, b"Z": None}


def read_ubjson(data: bytes) -> Any:
    """Raises ValueError for a damaged file, and RecursionError for one that nests without end."""
    return _Reader(data).value()


class _Reader:
    def __init__(self, data: bytes) -> None:
        self._data, self._at = data, 0

    def value(self) -> Any:
        mark = self._take(1)
        if mark in _NUMBERS:
            return self._numbers(mark, 1)[0]
        if mark in _WORDS:
            return _WORDS[mark]
        if mark == b"S":
            return self._text()
        if mark == b"[":
            return self._array()
        if mark == b"{":
            return {self._text(): self.value() for _ in iter(lambda: self._skips(b"}"), True)}
        raise ValueError(f"byte {self._at} starts no value")

    def _array(self) -> list[Any]:
        mark = self._take(1) if self._skips(b"$") else None
        if not self._skips(b"#"):
            return [self.value() for _ in iter(lambda: self._skips(b"]"), True)]
        count = self._count()
        return self._numbers(mark, count) if mark else [self.value() for _ in range(count)]

    def _text(self) -> str:
        return self._take(self._count()).decode(errors="replace")

    def _count(self) -> int:
        count = self.value()
        if type(count) is not int or count < 0:
            raise ValueError(f"the length before byte {self._at} is wrong")
        return count

    def _numbers(self, mark: bytes, count: int) -> list[Any]:
        kind = np.dtype(_NUMBERS.get(mark, "u1"))
        return list(np.frombuffer(self._take(count * kind.itemsize), kind).tolist())

    def _skips(self, mark: bytes) -> bool:
        found = self._data.startswith(mark, self._at)
        self._at += found
        return found

    def _take(self, size: int) -> bytes:
        self._at += size
        if self._at > len(self._data):
            raise ValueError("it is cut short")
        return self._data[self._at - size : self._at]
