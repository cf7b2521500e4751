"""The quick way through `candump -L` text: a block of nothing but classic frames, `(1.500000) can0 123#AB`."""

from __future__ import annotations

import itertools
import re

import numpy as np
from numpy.typing import NDArray

from canc_runtime.frames import CLASSIC_BYTES, ERROR, EXTENDED, MAX_EXTENDED_ID, SECOND, TRANSMITTED, Frames
from canc_runtime.logs import fields
from canc_runtime.logs.fields import Bytes, Places, require
from canc_runtime.logs.rows import bus_name, numbered

ERROR_BIT = 0x20000000

_FIRST_TIME = re.compile(rb"\((\d{1,12})\.(\d{1,6})\) ")
_BUS = re.compile(rb"([\w.-]+) ")
_LONGEST_BUS = 32
_PIECE = 1 << 20  # bytes, so that the arrays stay in the cache
_MARGIN = b" " * 64  # so that a field of any line can be read at its greatest width


def classic_frames(block: bytes) -> Frames | None:
    """None unless every line is sound, and its time has as many digits as its neighbours'."""
    cuts = sorted({0, *(block.find(b"\n", at) + 1 for at in range(_PIECE, len(block), _PIECE)), len(block)})
    try:
        return Frames.concatenate([_frames(memoryview(block)[start:end]) for start, end in itertools.pairwise(cuts)])
    except fields.NotAsExpected:
        return None


def _frames(block: memoryview) -> Frames:
    if not (first := _FIRST_TIME.match(block)):
        raise fields.NotAsExpected
    text = np.frombuffer(b"".join([_MARGIN, block, _MARGIN]), np.uint8)
    ends, hashes = (np.flatnonzero(text == ord(mark)) for mark in "\n#")
    require(len(ends) == len(hashes))
    starts = np.concatenate([[len(_MARGIN)], ends[:-1] + 1])
    flags = np.zeros(len(ends), np.uint8)
    if (directed := text[ends - 2] == ord(" ")).any():
        sent = text[ends - 1] == ord("T")
        require(sent | (text[ends - 1] == ord("R")) | ~directed)
        ends, flags = ends - 2 * directed, (sent & directed) * np.uint8(TRANSMITTED)

    digits = ends - hashes - 1
    require(np.bitwise_or.reduce(digits) & 1 == 0 and 0 <= digits.min() <= digits.max() <= 2 * CLASSIC_BYTES)
    data = fields.hex_bytes(fields.characters(text, hashes + 1, 16), fields.leading(digits, 16))

    before = fields.characters(text, hashes - 8, 8)
    extended = before[:, 4] != ord(" ")
    id_digits = 3 + 5 * extended
    id = fields.hex_bytes(before, ~fields.leading(8 - id_digits, 8)).view(">u4").ravel().astype(np.uint32)
    require(id.max() <= ERROR_BIT | MAX_EXTENDED_ID)
    is_error = id >= ERROR_BIT
    flags |= is_error * np.uint8(ERROR) | (extended & ~is_error) * np.uint8(EXTENDED)

    bus, buses = _buses(text, starts + first.end(), hashes - id_digits)
    time_us = _times(text, starts, len(first[1]), len(first[2]))
    return Frames.of(time_us, id & MAX_EXTENDED_ID, data, length=digits >> 1, flags=flags, bus=bus, buses=buses)


def _times(text: Bytes, starts: Places, whole: int, decimals: int) -> NDArray[np.int64]:
    """The point is the last of 16 characters, and 8 more hold the decimals."""
    shape = f"{'(' + '0' * whole:>15}.{'0' * decimals + ') ':8}".encode()
    read = fields.characters(text, starts + whole - 14, len(shape))
    marks = [14 - whole, 15, 16 + decimals, 17 + decimals]
    require([(read[:, place] == shape[place]).all() for place in marks])
    kept = np.frombuffer(bytes(0xFF * (character == ord("0")) for character in shape) * len(read), np.uint8)
    high, low, fraction = fields.decimal_words(read, kept.reshape(read.shape)).T
    return (high * 10**8 + low) * (SECOND // 10) + fraction // (10**8 // SECOND)


def _buses(text: Bytes, starts: Places, ends: Places) -> tuple[NDArray[np.uint8], list[str]]:
    """Each name is read with the space that follows it."""
    sizes = ends - starts
    require(1 < sizes.min() <= sizes.max() <= _LONGEST_BUS)
    width = int(sizes.max()) + -int(sizes.max()) % 8
    spellings, numbers = fields.distinct(fields.characters(text, starts, width) & fields.leading(sizes, width))
    require(all(map(_BUS.fullmatch, spellings)) and text[ends - 1] == ord(" "))
    codes, names = numbered([bus_name(spelling.decode().strip()) for spelling in spellings])
    return codes[numbers], names
