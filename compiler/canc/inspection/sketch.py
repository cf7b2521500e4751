"""What the inspection page needs of one log beyond its figures, gathered chunk by chunk in bounded memory."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from canc.inspection.followed import Followed, Series, StreamSketch
from canc.payload.database import Message
from canc.thinning import Envelope, Spans
from canc.traffic.arbitration import frame_bits
from canc_runtime.frames import ERROR, SECOND, Frames, split_stream

DETAILED_LOGS, MOST_IDS, FEWEST_FRAMES, MOST_SIGNALS_DRAWN = 8, 256, 8, 500
BATCH_FRAMES = 1 << 20

_MOST_SIGNALS_FOLLOWED = 4000
_ATTACK_SPANS = 64


@dataclass(frozen=True, eq=False)
class BusSketch:
    load: Series  # bits in a second
    attacks: Spans
    streams: list[StreamSketch]  # by ID


@dataclass(frozen=True, eq=False)
class LogSketch:
    sha256: str | None
    is_detailed: bool  # otherwise it has no streams
    buses: dict[str, BusSketch]


class Sketcher:
    """Give it a log's frames on a clock that starts at zero. Bus numbers must mean the same in every chunk."""

    def __init__(self, message_of: Callable[[int, bool, int], Message | None], place: int, logs: int) -> None:
        """`place` is the log's among the `logs` that share the page, from zero."""
        self._message_of, self._is_detailed = message_of, place < DETAILED_LOGS
        self._bins = 128 if not self._is_detailed else 1024 if logs <= 2 else 256
        self._buses: tuple[str, ...] = ()
        self._bits: defaultdict[int, Counter[int]] = defaultdict(Counter)  # by bus and second
        self._attacks: defaultdict[int, Spans] = defaultdict(lambda: Spans.of([], [], _ATTACK_SPANS, SECOND))
        self._followed: dict[int, Followed] = {}
        self._waiting: list[Frames] = []

    def add(self, frames: Frames) -> None:
        self._buses = frames.buses
        bits = np.where(frames.flags & ERROR, 0, frame_bits(frames))
        for bus in np.unique(frames.bus).tolist():
            own = frames.bus == bus
            seconds, second = np.unique(frames.time_us[own].clip(min=0) // SECOND, return_inverse=True)
            totals = np.bincount(second, bits[own]).astype(np.int64)
            self._bits[bus].update(dict(zip(seconds.tolist(), totals.tolist(), strict=True)))
            self._attacks[bus] = self._attacks[bus].with_moments(frames.time_us[own & frames.is_attack], _ATTACK_SPANS)
        if self._is_detailed:
            self._waiting.append(frames)
        # Batches of one size, so that the signals found do not depend on where chunks end.
        while sum(map(len, self._waiting)) >= BATCH_FRAMES:
            waiting = Frames.concatenate(self._waiting)
            self._follow(waiting[:BATCH_FRAMES])
            self._waiting = [waiting[BATCH_FRAMES:]]

    def finish(self, sha256: str | None) -> LogSketch:
        if self._waiting:
            self._follow(Frames.concatenate(self._waiting))
        streams, room = {}, MOST_SIGNALS_DRAWN
        for stream, sketch in sorted(
            ((stream, own.sketch()) for stream, own in self._followed.items()), key=lambda pair: not pair[1].attacks
        ):
            drawn = sketch.signals[:room]
            streams[stream] = replace(sketch, signals=drawn, left_out=sketch.left_out + len(sketch.signals[room:]))
            room -= len(drawn)
        buses = {
            self._buses[bus]: BusSketch(
                self._load(bits), self._attacks[bus], [streams[key] for key in sorted(streams) if key >> 32 == bus]
            )
            for bus, bits in self._bits.items()
        }
        return LogSketch(sha256, self._is_detailed, buses)

    def _follow(self, frames: Frames) -> None:
        def rank(rows: NDArray[np.intp]) -> tuple[bool, int]:
            """A real sender under attack goes first, and the IDs that only a fuzzer sends go last."""
            normal = int(np.count_nonzero(frames.label[rows] == 0))
            return not 0 < len(rows) - normal < len(rows) - FEWEST_FRAMES, -normal

        busy = {
            key: rows
            for key, rows in frames.rows_by_stream().items()
            if len(rows) >= FEWEST_FRAMES or key in self._followed
        }
        for stream, rows in sorted(busy.items(), key=lambda pair: rank(pair[1])):
            if stream not in self._followed and len(self._followed) < MOST_IDS:
                room = _MOST_SIGNALS_FOLLOWED - sum(len(own.titles) for own in self._followed.values())
                self._followed[stream] = Followed(
                    frames[rows], self._message_of(*split_stream(stream)), room, self._bins
                )
            if stream in self._followed:
                self._followed[stream].add(frames[rows])

    def _load(self, bits: Counter[int]) -> Series:
        last = max(bits)
        if len(bits) > 1 and bits[last] < max(bits.values()):
            del bits[last]  # the log ends within it, which would look like a dip
        seconds = np.array(sorted(bits))
        beside = np.concatenate([seconds[:-1] + 1, seconds[1:] - 1])  # enough to draw a silence
        seconds = np.union1d(seconds, beside)
        envelope = Envelope(1, self._bins, SECOND)
        envelope.add(seconds * SECOND, np.array([[bits[second]] for second in seconds.tolist()], np.float64))
        return Series.of("load", "", envelope, 0)
