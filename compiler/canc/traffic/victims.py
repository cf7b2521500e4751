"""What an attacker learns by listening to a capture, and the changes that an attack makes to it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from canc.payload.fields import Payloads, commonest
from canc.payload.layout import Layout, find_guards, find_layout
from canc.payload.pages import Page, Place, on_page
from canc_runtime.frames import Frames

Rows = NDArray[np.intp]

_MOST_AIMED_BITS = 56  # fit an int64 wherever they start


@dataclass(frozen=True)
class Window:
    """The time given to one attack. The end is excluded."""

    start_us: int
    end_us: int

    @property
    def length_us(self) -> int:
        return self.end_us - self.start_us

    def within(self, times: NDArray[np.int64]) -> slice:
        return slice(*np.searchsorted(times, (self.start_us, self.end_us)).tolist())


@dataclass(frozen=True)
class Edit:
    """One attack's effect. Rewriting a frame is removing it and adding another in its place."""

    stream: int | None
    added: Frames | None = None
    removed: Rows = field(default_factory=lambda: np.empty(0, np.intp))


class Victim:
    """One stream's genuine frames of its usual length. Given `aim`, they are one page's, with those signals."""

    def __init__(self, stream: int, frames: Frames, rows: Rows, aim: Sequence[Place] = ()) -> None:
        length, _ = commonest(frames.length[rows])
        self.stream = stream
        self.rows = rows[frames.length[rows] == length]
        fields = (place.field for place in aim if place.bytes_needed <= length)
        self._aim = tuple(field for field in fields if field.bits <= _MOST_AIMED_BITS)
        if aim:
            self.rows = self.rows[on_page(aim[0].page, frames.data[self.rows])] if self._aim else self.rows[:0]
        self.times = frames.time_us[self.rows]
        self.data: Payloads = frames.data[self.rows, :length]

    def latest_at(self, times: NDArray[np.int64]) -> Rows:
        return np.maximum(np.searchsorted(self.times, times, side="right") - 1, 0)

    @cached_property
    def layout(self) -> Layout:
        return replace(find_guards(self.data), signals=self._aim) if self._aim else find_layout(self.data)

    @cached_property
    def signal_ranges(self) -> list[tuple[int, int]]:
        """The lowest and highest value seen in each of the layout's signals."""
        series = (signal.read(self.data) for signal in self.layout.signals)
        return [(int(values.min()), int(values.max())) for values in series]


class Overheard:
    """A capture in time order. Attacks build only on its unlabelled data frames."""

    def __init__(self, frames: Frames, aim: Sequence[Place] = ()) -> None:
        self.frames, self.is_aimed = frames, bool(aim)
        genuine = {stream: rows[frames.label[rows] == 0] for stream, rows in frames.rows_by_stream().items()}
        self.rows_by_stream = {stream: rows for stream, rows in genuine.items() if len(rows)}
        pages: dict[tuple[int, Page | None], list[Place]] = defaultdict(list)
        for place in aim:
            pages[place.stream, place.page].append(place)
        self.victims = [
            Victim(stream, frames, self.rows_by_stream[stream], pages[stream, page])
            for stream, page in list(pages) or [(stream, None) for stream in self.rows_by_stream]
            if stream in self.rows_by_stream
        ]
        self.genuine_rows: Rows = np.sort(np.concatenate([np.empty(0, np.intp), *self.rows_by_stream.values()]))
        self.genuine_times = frames.time_us[self.genuine_rows]

    def rows_in(self, window: Window) -> Rows:
        return self.genuine_rows[window.within(self.genuine_times)]

    def victims_in(self, window: Window, frames: int, random: np.random.Generator) -> list[tuple[Victim, slice]]:
        """In random order, the streams that send at least so many frames in the window, and which frames those are."""
        shuffled = (self.victims[index] for index in random.permutation(len(self.victims)))
        spans = ((victim, window.within(victim.times)) for victim in shuffled)
        return [(victim, span) for victim, span in spans if span.stop - span.start >= frames]

    def with_payloads(self, rows: Rows, data: Payloads) -> Frames:
        frames = self.frames[rows]
        frames.data[:, : data.shape[1]] = data
        return frames
