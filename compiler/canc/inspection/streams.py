"""A tally for each ID on each bus, in tables of fixed size."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from canc.hashing import ODD
from canc.inspection.results import IdReport, Kind
from canc.inspection.signals import SignalRanges
from canc.inspection.timing import ENOUGH_GAPS, GapTable
from canc.payload.database import Message
from canc.protocols.diagnostic import SHAPES, is_diagnostic, shapes
from canc_runtime.frames import ERROR, FD, FD_BYTES, MAX_NAMES, REMOTE, Frames, split_stream

MAX_STREAMS = 16_384

_UNLISTED, _NO_STREAM = MAX_STREAMS, np.uint64(2**64 - 1)
_HASH_BITS = 18
_WORDS = FD_BYTES // 8
_WITHIN_LENGTH = (np.tri(FD_BYTES + 1, FD_BYTES, -1, np.uint8) * np.uint8(0xFF)).view(np.uint64)


class StreamRows:
    """Gives each of the first MAX_STREAMS streams a row number. Sorting 64-bit keys would take most of the time."""

    def __init__(self) -> None:
        self.count = 0
        self.streams = np.full(MAX_STREAMS + 1, _NO_STREAM)
        self._guesses = np.full(1 << _HASH_BITS, _UNLISTED, np.uint16)

    def find(self, streams: NDArray[np.uint64]) -> NDArray[np.uint16]:
        hashes = (streams * ODD >> np.uint64(64 - _HASH_BITS)).view(np.int64)
        rows = self._guesses.take(hashes)
        missed = np.flatnonzero(self.streams.take(rows) != streams)
        if len(missed):
            rows[missed] = self._search(streams[missed])
            listed = missed[rows[missed] != _UNLISTED]
            self._guesses[hashes[listed]] = rows[listed]
        return rows

    def _search(self, streams: NDArray[np.uint64]) -> NDArray[np.intp]:
        if self.count < MAX_STREAMS:
            distinct, first = np.unique(streams, return_index=True)
            new = streams[np.sort(first[~np.isin(distinct, self.streams[: self.count])])][: MAX_STREAMS - self.count]
            self.streams[self.count : self.count + len(new)] = new
            self.count += len(new)
        order = np.argsort(self.streams)
        rows = order[np.searchsorted(self.streams[order], streams)]
        return np.where(self.streams[rows] == streams, rows, _UNLISTED)


class StreamTable:
    """Bus numbers must mean the same in every chunk."""

    def __init__(self, message_of: Callable[[int, bool, int], Message | None]) -> None:
        self.unlisted = np.zeros(MAX_NAMES + 1, np.int64)  # frames, by bus
        self._message_of = message_of
        self._rows = StreamRows()
        self._gaps = GapTable(MAX_STREAMS)
        self._signals: dict[int, SignalRanges] = {}
        self._count, self._fd, self._remote, self._attacks, self._last_us = np.zeros((5, MAX_STREAMS), np.int64)
        self._last_is_normal = np.zeros(MAX_STREAMS, np.bool_)
        self._lengths = np.zeros((MAX_STREAMS, FD_BYTES + 1), np.bool_)
        self._shapes = np.zeros((MAX_STREAMS, SHAPES), np.int64)
        self._ones, self._zeros = np.zeros((2, MAX_STREAMS, _WORDS), np.uint64)

    def add(self, frames: Frames) -> None:
        if (is_error := (frames.flags & ERROR) != 0).any():
            frames = frames[~is_error]
        rows = self._find_rows(frames)
        listed = len(rows) - np.count_nonzero(rows == _UNLISTED)
        order = np.argsort(rows, kind="stable")
        self.unlisted += np.bincount(frames.bus[order[listed:]], minlength=len(self.unlisted))
        order = order[:listed]
        rows, flags = rows.take(order), frames.flags.take(order)
        is_remote = (flags & REMOTE) != 0
        self._count += np.bincount(rows, minlength=MAX_STREAMS)
        for total, chosen in (
            (self._fd, (flags & FD) != 0),
            (self._remote, is_remote),
            (self._attacks, frames.is_attack.take(order)),
        ):
            total += np.bincount(rows[chosen], minlength=MAX_STREAMS)
        if is_remote.any():
            rows, order = rows[~is_remote], order[~is_remote]
        if len(rows):
            starts = np.concatenate(([0], np.flatnonzero(rows[1:] != rows[:-1]) + 1))
            self._add_times(rows, starts, frames.time_us.take(order), frames.label.take(order) == 0)
            self._add_payloads(rows, starts, frames.data.take(order, axis=0), frames.length.take(order))

    def reports(self, bus: int, has_timing: bool, silent_us: int) -> tuple[IdReport, ...]:
        streams = self._rows.streams
        rows = np.flatnonzero(streams >> np.uint64(32) == bus)
        return tuple(self._report(row, has_timing, silent_us) for row in rows[np.argsort(streams[rows])].tolist())

    def _find_rows(self, frames: Frames) -> NDArray[np.uint16]:
        known = self._rows.count
        rows = self._rows.find(frames.stream)
        for row in range(known, self._rows.count):
            if message := self._message_of(*split_stream(int(self._rows.streams[row]))):
                self._signals[row] = SignalRanges(message)
        return rows

    def _add_times(
        self, rows: NDArray[np.uint16], starts: NDArray[np.intp], time_us: NDArray[np.int64], normal: NDArray[np.bool_]
    ) -> None:
        """A gap next to a labelled attack is not the sender's, and does not count."""
        present, ends = rows[starts], np.append(starts[1:], len(rows)) - 1
        before_us, normal_before = np.roll(time_us, 1), np.roll(normal, 1)
        before_us[starts], normal_before[starts] = self._last_us[present], self._last_is_normal[present]
        self._last_us[present], self._last_is_normal[present] = time_us[ends], normal[ends]
        gaps = time_us - before_us
        counted = normal & normal_before & (gaps >= 0)
        self._gaps.add(rows[counted], gaps[counted])

    def _add_payloads(
        self, rows: NDArray[np.uint16], starts: NDArray[np.intp], data: NDArray[np.uint8], length: NDArray[np.uint8]
    ) -> None:
        present, words, wide_rows = rows[starts], data.view(np.uint64), rows.astype(np.intp)
        width = words.shape[1]
        self._ones[present, :width] |= np.bitwise_or.reduceat(words, starts)
        self._zeros[present, :width] |= np.bitwise_or.reduceat(
            ~words & _WITHIN_LENGTH[:, :width].take(length, axis=0), starts
        )
        self._lengths.ravel()[wide_rows * (FD_BYTES + 1) + length] = True
        np.add.at(self._shapes.ravel(), wide_rows * SHAPES + shapes(data), 1)
        for row, start, end in zip(present.tolist(), starts.tolist(), [*starts[1:].tolist(), None], strict=True):
            if row in self._signals:
                self._signals[row].add(data[start:end], length[start:end])

    def _report(self, row: int, has_timing: bool, silent_us: int) -> IdReport:
        _, extended, id = split_stream(int(self._rows.streams[row]))
        can_tell = has_timing and self._gaps.count(row) >= ENOUGH_GAPS
        rhythm = self._gaps.rhythm(row, silent_us) if can_tell else None
        kind: Kind = "periodic" if rhythm else "event-driven" if can_tell else "unknown"
        if is_diagnostic(id, extended, self._shapes[row], is_periodic=rhythm is not None):
            kind = "diagnostic"
        lengths = tuple(np.flatnonzero(self._lengths[row]).tolist())
        ranges = self._signals.get(row)
        return IdReport(
            id=id,
            extended=extended,
            count=int(self._count[row]),
            kind=kind,
            period_us=round(rhythm.period_us, 1) if rhythm else None,
            jitter_us=round(rhythm.jitter_us, 1) if rhythm else None,
            lengths=lengths,
            fd_frames=int(self._fd[row]),
            remote_frames=int(self._remote[row]),
            attack_frames=int(self._attacks[row]),
            changing_bits=(self._ones[row] & self._zeros[row]).tobytes()[: max(lengths, default=0)].hex().upper(),
            name=ranges.message.name if ranges else None,
            cycle_us=ranges.message.cycle_us if ranges else None,
            signals=ranges.reports() if ranges else (),
        )
