"""From the bytes of a binary log to frames. Places are byte offsets, where a text log has line numbers."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import DTypeLike, NDArray

from canc_runtime.frames import (
    BIT_RATE_SWITCH,
    CLASSIC_BYTES,
    ERROR,
    ERROR_PASSIVE,
    EXTENDED,
    FD,
    FD_BYTES,
    MAX_NAMES,
    REMOTE,
    Frames,
)
from canc_runtime.logs.rows import DLC_BYTES, LARGEST_SHORT_ID, channel_name, numbered
from canc_runtime.logs.source import Source

CHUNK_BYTES = 4 << 20
# No logger writes a larger block, so a size field that claims more is damage and not a reason to allocate.
LARGEST_BLOCK = 32 << 20
LARGEST_SECONDS = 1 << 41

Column = NDArray[Any]


class ByteStream:
    """The file from its start, with room to look ahead. It never seeks, so it reads pipes and gzip."""

    def __init__(self, source: Source):
        self._source, self._buffer, self._start = source, source.head, 0
        self.offset = 0

    def peek(self, size: int) -> bytes:
        missing = size - (len(self._buffer) - self._start)
        if missing > 0 and (more := self._source.read(max(missing, CHUNK_BYTES))):
            self._buffer, self._start = self._buffer[self._start :] + more, 0
        return self._buffer[self._start : self._start + size]

    def take(self, size: int) -> bytes:
        data = self.peek(size)
        self._start += len(data)
        self.offset += len(data)
        return data

    def skip_to(self, marker: bytes) -> None:
        while len(window := self.peek(1 << 12)) > len(marker) and marker not in window:
            self.take(len(window) - len(marker))
        self.take(window.find(marker) if marker in window else len(window))


class Records:
    """Reads the same field at many places of a buffer at once. Past the end, it reads zeros."""

    def __init__(self, data: bytes):
        self._size = len(data)
        self._bytes = np.frombuffer(data + bytes(2 * FD_BYTES), np.uint8)

    def bytes_at(self, places: Column, width: int) -> NDArray[np.uint8]:
        return sliding_window_view(self._bytes, width)[np.minimum(places, self._size)]

    def at(self, places: Column, dtype: DTypeLike) -> Column:
        return self.bytes_at(places, np.dtype(dtype).itemsize).view(dtype)[:, 0]

    def payloads(self, places: Column, length: Column) -> NDArray[np.uint8]:
        width = FD_BYTES if length.max(initial=0) > CLASSIC_BYTES else CLASSIC_BYTES
        return self.bytes_at(places, width) * (np.arange(width) < length[:, None])


def bit(flag: int, condition: Column) -> NDArray[np.uint8]:
    return (condition != 0) * np.uint8(flag)


def coded_length(code: Column) -> Column:
    return np.array(DLC_BYTES)[np.clip(code, 0, len(DLC_BYTES) - 1)]


def note_cut(source: Source, offset: int) -> None:
    source.note(f"the log is cut off at byte {offset}; the frames before the cut were kept")


def report_damage(source: Source, offset: int, problem: str) -> None:
    source.damage(f"at byte {offset}, {problem}")


def checked_frames(
    source: Source,
    offsets: Column,
    faults: Mapping[str, Column],
    *,
    time_us: Column,
    id: Column,
    flags: Column,
    length: Column,
    data: Column,
    channel: Column,
    name_of: Callable[[int], str] = channel_name,
) -> tuple[Frames, NDArray[np.bool_]]:
    """The sound records as frames, under the same rules as rows.py, and which those are. The rest are damage."""
    is_remote = (flags & REMOTE) != 0
    length = np.where(is_remote, np.minimum(length, CLASSIC_BYTES), length)
    sound = np.ones(len(offsets), bool)
    for problem, faulty in {f"the length is not 0 to {FD_BYTES}": (length < 0) | (length > FD_BYTES), **faults}.items():
        for offset in offsets[faulty & sound].tolist():
            report_damage(source, offset, problem)
        sound &= ~faulty
    flags = flags | bit(FD, length > CLASSIC_BYTES) | bit(EXTENDED, id > LARGEST_SHORT_ID)
    flags &= ~(bit(EXTENDED, flags & ERROR) | bit(BIT_RATE_SWITCH | ERROR_PASSIVE, (flags & FD) == 0))
    numbers = np.unique(channel[sound])
    if len(numbers) > MAX_NAMES:
        raise source.error(f"there are more than {MAX_NAMES} channels, which is canc's limit")
    codes, buses = numbered([name_of(number) for number in numbers.tolist()] or [channel_name(0)])
    bus = codes[np.searchsorted(numbers, channel) % len(codes)]
    data = data[:, : FD_BYTES if length[sound].max(initial=0) > CLASSIC_BYTES else CLASSIC_BYTES]
    data = data * (np.arange(data.shape[1]) < np.where(is_remote, 0, length)[:, None])
    frames = Frames.of(time_us, id, data, length=length, flags=flags, bus=bus, buses=buses)
    return (frames if sound.all() else frames[sound]), sound
