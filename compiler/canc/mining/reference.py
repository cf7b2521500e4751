"""What attack-free traffic looks like, in memory that does not grow with its length."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from canc.mining.traffic import NO_NORMAL_FRAMES, Log, steady_times
from canc.payload.fields import Payloads
from canc.payload.layout import find_guards
from canc.signatures.model import Pattern
from canc_runtime.errors import CancError
from canc_runtime.frames import FD_BYTES, SECOND, Frames, split_stream

RATE_WINDOW_US = 100_000
_LAYOUT_FRAMES = 1024
_VALUES = np.arange(256)


class Message:
    """The attack-free frames of one ID."""

    def __init__(self) -> None:
        self.frames = 0
        self.peak = 0  # the most frames within a window
        self.lengths: set[int] = set()
        self.seen = np.zeros((0, 256), np.bool_)  # by byte and value
        self.changes = np.zeros(FD_BYTES, np.int64)  # of each byte, from one frame to the next
        self._first: Payloads | None = None
        self._novelty: dict[tuple[int, int], NDArray[np.int64]] = {}

    def add(self, data: Payloads, lengths: NDArray[np.uint8]) -> None:
        self.frames += len(data)
        self.lengths.update(np.flatnonzero(np.bincount(lengths)).tolist())
        width, shortest = int(lengths.max()), lengths.min()
        if width > len(self.seen):
            self.seen = np.pad(self.seen, ((0, width - len(self.seen)), (0, 0)))
        for byte in range(width):
            self.seen[byte, data[:, byte] if byte < shortest else data[lengths > byte, byte]] = True
        self.changes[:width] += np.count_nonzero(data[1:, :width] != data[:-1, :width], axis=0)
        first = data[:0, :width] if self._first is None else self._first
        if len(first) < _LAYOUT_FRAMES:
            alike = data[lengths == first.shape[1]][: _LAYOUT_FRAMES - len(first), : first.shape[1]]
            self._first = np.vstack([first, alike]) if len(alike) else first

    @cached_property
    def carrying(self) -> NDArray[np.uint8]:
        """The mask of the bits that are in no counter or checksum."""
        bits = np.ones(8 * FD_BYTES, np.bool_)
        if self._first is not None and self._first.size:
            bits[list(find_guards(self._first).guard_bits)] = False
        return np.packbits(bits, bitorder="little")

    def novelty(self, byte: int, mask: int) -> NDArray[np.int64]:
        """For each value of this byte, how far its bits under `mask` lie from all that the byte has held.

        That is the bits by which it differs from the nearest, less one, since another drive may well set one more
        flag. It is nothing for a number that a signal would reach by moving as far again as it has.
        """
        if (byte, mask) not in self._novelty:
            distance = np.zeros(256, np.int64)
            if mask and byte < len(self.seen):
                seen, values = np.unique(np.flatnonzero(self.seen[byte]) & mask)[:, None], _VALUES & mask
                within_reach = np.abs(seen - values).min(axis=0) <= len(seen) * (mask & -mask)
                distance[~within_reach] = np.bitwise_count(seen ^ values).min(axis=0)[~within_reach] - 1
            self._novelty[byte, mask] = distance
        return self._novelty[byte, mask]

    def distance(self, value: NDArray[np.uint8], mask: NDArray[np.uint8]) -> int:
        """The novelty of a whole pattern."""
        pairs = enumerate(zip(value.tolist(), mask.tolist(), strict=True))
        return sum(int(self.novelty(byte, bits)[held]) for byte, (held, bits) in pairs)


class Reference:
    def __init__(self, logs: Iterable[Log]) -> None:
        self.messages: dict[int, Message] = defaultdict(Message)  # by stream
        self.peaks: Counter[int] = Counter()  # by bus: the most frames that any one ID sent within a window
        self.frames, self.seconds = 0, 0.0
        for log in logs:
            tail: Frames | None = None
            for chunk in log.clean_chunks():
                tail = self._add(chunk, tail)
        if not self.frames:
            raise CancError(NO_NORMAL_FRAMES)

    def _add(self, chunk: Frames, tail: Frames | None) -> Frames:
        """Returns the last window, as a burst may go on in the next chunk."""
        frames = chunk if tail is None else Frames.concatenate([tail, chunk])
        times, start = steady_times(frames.time_us), len(frames) - len(chunk)
        self.frames += len(chunk)
        self.seconds += int(times[-1] - times[max(start - 1, 0)]) / SECOND
        for stream, rows in frames.rows_by_stream().items():
            bus, message = split_stream(stream)[0], self.messages[stream]
            message.peak = max(message.peak, int(recent_counts(times[rows]).max()))
            self.peaks[bus] = max(self.peaks[bus], message.peak)
            if len(new := rows[rows >= start]):
                message.add(frames.data[new], frames.length[new])
        return frames[times >= times[-1] - RATE_WINDOW_US]

    def under(self, pattern: Pattern, bus: int | None) -> list[Message]:
        """The messages whose IDs the pattern takes."""
        return [
            message
            for (own_bus, extended, id), message in zip(
                map(split_stream, self.messages), self.messages.values(), strict=True
            )
            if id & pattern.id_mask == pattern.id and bus in (None, own_bus) and pattern.extended in (None, extended)
        ]


def recent_counts(times: NDArray[np.int64]) -> NDArray[np.intp]:
    """For each of these rising times, how many lie in the window that it ends."""
    return np.arange(1, len(times) + 1) - np.searchsorted(times, times - RATE_WINDOW_US)
