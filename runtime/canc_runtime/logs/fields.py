"""Reading fields at known places in a block of text, for all lines at once. Several times as fast as splitting it."""

from __future__ import annotations

import functools

import numpy as np
from numpy.typing import NDArray

Bytes = NDArray[np.uint8]  # [line, character]
Places = NDArray[np.intp]

_MOST_DISTINCT = 32


class NotAsExpected(Exception):
    """The block needs a reader that can say what is wrong with it."""


def require(condition: object) -> None:
    if not np.all(condition):  # type: ignore[call-overload]
        raise NotAsExpected


def characters(text: Bytes, starts: Places, width: int) -> Bytes:
    """`width` characters from each start. The text must reach that far."""
    windows: NDArray[np.void] = np.ndarray(len(text) - width + 1, f"V{width}", text, strides=1)
    return windows[starts].view(np.uint8).reshape(-1, width)


def leading(counts: Places, width: int) -> Bytes:
    """A mask that keeps the first characters of each line."""
    return _masks(width).take(counts, axis=0)


def hex_bytes(digits: Bytes, kept: Bytes) -> Bytes:
    """Each pair of digits as a byte. Those that the mask does not keep count as zeros."""
    digit, letter = digits - np.uint8(ord("0")), (digits | np.uint8(0x20)) - np.uint8(ord("a"))
    require((digit < 10) | (letter < 6) | (kept == 0))
    pairs = (np.minimum(digit, letter + np.uint8(10)) & kept).view("<u2")
    return (pairs * np.uint16(0x1001) >> np.uint16(8)).astype(np.uint8)


def decimal_words(digits: Bytes, kept: Bytes) -> NDArray[np.int64]:
    """Each eight digits as a number. Those that the mask does not keep count as zeros."""
    values = (digits - np.uint8(ord("0"))) & kept
    require(values.max() < 10)
    # Each step joins neighbours: one multiplication adds the first, times its weight, to the second.
    for size, weight in ((2, 10), (4, 100), (8, 10_000)):
        values = values.view(f"<u{size}")
        values *= values.dtype.type(weight << 4 * size | 1)
        values >>= values.dtype.type(4 * size)
    return values.view(np.int64)


def distinct(words: Bytes) -> tuple[list[bytes], Places]:
    """The different lines, in order of appearance and without trailing zeros, and which one each line is."""
    columns, numbers = words.view(np.uint64).T, np.zeros(len(words), np.intp)
    unknown = np.ones(len(words), np.bool_)
    found: list[bytes] = []
    while unknown[first := unknown.argmax()]:
        require(len(found) < _MOST_DISTINCT)
        same = functools.reduce(np.logical_and, (column == column[first] for column in columns))
        numbers += same * len(found)
        unknown ^= same
        found.append(words[first].tobytes().rstrip(b"\0"))
    return found, numbers


@functools.cache
def _masks(width: int) -> Bytes:
    return np.tri(width + 1, width, -1, np.uint8) * np.uint8(0xFF)
