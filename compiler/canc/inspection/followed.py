"""One ID through a log: how often each of its bits flips, and its gaps and signals over time."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from canc.payload.checksums import find_checksum
from canc.payload.database import Message, Signal
from canc.payload.fields import bit_flips, commonest
from canc.payload.multiplexers import find_multiplexer
from canc.payload.pages import FEWEST_FRAMES, learned_pages, spare_bits
from canc.thinning import Envelope, Spans
from canc_runtime.frames import EXTENDED, FD_BYTES, SECOND, Frames

_FIRST_BIN_US = 1000
_ATTACK_SPANS = 16
_STUDIED_FOR_PAGES = 2000
_ROWS_AT_ONCE = 1 << 14  # a message can have hundreds of signals
_SELECTOR = "(multiplexer)"
_ALWAYS = (("bits that flip", "from one frame to the next"), ("gap between frames", "ms"))


@dataclass(frozen=True, eq=False)
class Series:
    name: str
    unit: str
    width_us: int
    low: NDArray[np.float64]  # in each bin; NaN where it holds no value
    high: NDArray[np.float64]

    @classmethod
    def of(cls, name: str, unit: str, envelope: Envelope, column: int) -> Series:
        low, high = (own[: envelope.used, column].copy() for own in (envelope.low, envelope.high))
        return cls(name, unit, envelope.width_us, low, high)

    @property
    def changes(self) -> bool:
        return bool(np.fmin.reduce(self.low) < np.fmax.reduce(self.high))


@dataclass(frozen=True, eq=False)
class StreamSketch:
    id: int
    extended: bool
    name: str | None  # from the DBC
    flips: NDArray[np.float32]  # for each bit, numbered like `Field.start`: the share of frames in which it flips
    attacks: Spans
    always: list[Series]  # its gaps, and how many bits flip
    signals: list[Series]  # those that change
    left_out: int


class Followed:
    def __init__(self, first: Frames, described: Message | None, most_signals: int, bins: int) -> None:
        """Without a DBC's message, the signals are those found in the `first` frames."""
        self._id, self._extended = int(first.id[0]), bool(first.flags[0] & EXTENDED)
        self._name = described.name if described else None
        self._message = described or Message(self._id, self._extended, "", 0, None, tuple(_found(first)))
        signals = [signal for signal in self._message.signals if signal.name != _SELECTOR]
        self.titles = {signal.name: signal.unit for signal in signals[:most_signals]}
        self._left_out = len(signals[most_signals:])
        self._envelope = Envelope(len(_ALWAYS) + len(self.titles), bins, _FIRST_BIN_US)
        self._attacks = Spans.of([], [], _ATTACK_SPANS, SECOND)
        self._flips = np.zeros(8 * FD_BYTES, np.int64)
        self._pairs = self._longest = 0
        self._last = first[:0]

    def add(self, frames: Frames) -> None:
        self._attacks = self._attacks.with_moments(frames.time_us[frames.is_attack], _ATTACK_SPANS)
        self._longest = max(self._longest, int(frames.length.max()))
        for piece in frames.pieces(_ROWS_AT_ONCE):
            part = Frames.concatenate([self._last, piece])
            flips = bit_flips(part.data)
            self._flips[: flips.shape[1]] += flips.sum(axis=0)
            self._pairs += len(flips)
            decoded = self._message.decode(part.data, part.length)
            always = (np.append(np.nan, own) for own in (flips.sum(axis=1), np.diff(part.time_us) / 1000))
            values = np.column_stack([*always, *(decoded[name] for name in self.titles)])
            self._envelope.add(part.time_us, np.where(np.isfinite(values), values, np.nan))
            self._last = part[-1:]

    def sketch(self) -> StreamSketch:
        titles = [*_ALWAYS, *self.titles.items()]
        series = [Series.of(*title, self._envelope, column) for column, title in enumerate(titles)]
        always, signals = series[: len(_ALWAYS)], series[len(_ALWAYS) :]
        flips = (self._flips[: 8 * self._longest] / self._pairs).astype(np.float32)
        changing = [signal for signal in signals if signal.changes]
        return StreamSketch(
            self._id, self._extended, self._name, flips, self._attacks, always, changing, self._left_out
        )


def _found(frames: Frames) -> Iterator[Signal]:
    normal = frames[~frames.is_attack]
    if len(normal) < FEWEST_FRAMES or not (length := commonest(normal.length)[0]):
        return
    data = normal.data[normal.length >= length, :length]
    checksum = find_checksum(data[:_STUDIED_FOR_PAGES])
    if selector := find_multiplexer(data, checksum.field.positions if checksum else []):
        yield Signal(_SELECTOR, selector, is_multiplexer=True)
    for page, fields in learned_pages(selector, data):
        for field in fields.values():
            # Later frames may reach bits that these never set.
            widened = field if field.signed else replace(field, bits=field.bits + spare_bits(field, data))
            name = widened.in_dbc
            if page:
                name += f" when {page.field.in_dbc} = {page.first}"
                yield Signal(
                    name, widened, multiplexer=_SELECTOR, multiplexer_values=(range(page.first, page.last + 1),)
                )
            else:
                yield Signal(name, widened)
