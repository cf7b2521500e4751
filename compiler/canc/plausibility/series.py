"""Finding the signals in training captures, and their values over time."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from canc.payload.fields import Field, Payloads
from canc.payload.pages import FEWEST_FRAMES, Page, described_pages, learned_pages, on_page, spare_bits
from canc.plausibility.code import RESTS
from canc.plausibility.model import Signal, Source
from canc.profile.model import Message, Profile
from canc.rule_stage import RuleContext
from canc_runtime.frames import SECOND, Frames, split_stream

Integers = NDArray[np.int64]

BLOCK = 2 * SECOND
_CAPTURE_GAP = 10 * SECOND  # between captures, when they are laid end to end
_FEWEST_VALUES = 12
_LONGEST_PERIOD = 1_100_000
_WARM_UP = SECOND  # CANC_WARM_UP
_NOISY_TURNS = 0.2
_SHORTEST_TURN = 36_000
_MOST_BITS, _MOST_STEP_BITS = 20, 16
_SHORTEST_REST, _FEWEST_STANDS = SECOND, 3
_MOMENT, _MOST_STIRRED = 200_000, 0.25
_STIR_SHARES = np.geomspace(0.1, 0.001, 14)
_ACTIVE_COUNTS, _ACTIVE_SHARE, _SLOW_BLOCKS_FOR_ONE = 4, 0.05, 8


@dataclass(frozen=True, eq=False)
class Series:
    """One signal through all the captures."""

    source: Source
    signal: Signal
    waived: Sequence[str]
    times: Integers
    readings: Integers
    steps: Integers  # into each reading; 0 after a gap

    @cached_property
    def positions(self) -> Integers:
        return np.cumsum(self.steps)

    @cached_property
    def accumulates(self) -> bool:
        """True of odometers and clocks."""
        return bool(abs(self.steps.sum()) > 0.9 * np.abs(self.steps).sum())

    @cached_property
    def span(self) -> int:
        return self.signal.high - self.signal.low

    @cached_property
    def active_blocks(self) -> int:
        """In how many blocks of time it moved by more than noise: the amount of evidence about it.

        A slow signal, such as a temperature, never does. So blocks with any change count too, but for less.
        """
        active = np.count_nonzero(self._travel >= max(_ACTIVE_COUNTS, _ACTIVE_SHARE * self.span))
        return int(max(active, np.count_nonzero(self._travel) // _SLOW_BLOCKS_FOR_ONE))

    @cached_property
    def crossings(self) -> float:
        """How often it covered its span. Two signals that each rose just once look related by chance."""
        return float(self._travel.sum() / self.span)

    @cached_property
    def liveliness(self) -> float:
        """The share of frames in which it changes, when it is not at rest."""
        awake = ~np.isin(self.readings, self.signal.rests)
        return float(np.mean(self.steps[awake] != 0)) if awake.any() else 0.0

    @cached_property
    def is_noisy(self) -> bool:
        """Whether it keeps turning back, and has never been seen to settle in mid-range."""
        signal, rising = self.signal, self.steps[self.steps != 0] > 0
        settles = any(signal.low < rest < signal.high for rest in signal.rests[1:])
        return not settles and bool(np.count_nonzero(np.diff(rising)) > _NOISY_TURNS * len(rising))

    @cached_property
    def _travel(self) -> Integers:
        starts = np.flatnonzero(np.diff(self.times // BLOCK, prepend=-1))
        return np.maximum.reduceat(self.positions, starts) - np.minimum.reduceat(self.positions, starts)


def _start_times(captures: list[Frames]) -> list[int]:
    """Where each capture begins when they are laid end to end."""
    return [0, *itertools.accumulate(frames.duration_us + _CAPTURE_GAP for frames in captures)][:-1]


def find_series(captures: list[Frames], profile: Profile, context: RuleContext) -> list[Series]:
    """In the order of the profile's slots."""
    parts: dict[int, list[tuple[Integers, Payloads]]] = defaultdict(list)
    slots = {(message.bus, message.extended, message.number): slot for slot, message in enumerate(profile.messages)}
    streams: dict[int, int] = {}
    for frames, start in zip(captures, _start_times(captures), strict=True):
        origin = int(frames.time_us.min()) - start
        for stream, rows in frames.rows_by_stream().items():
            bus, extended, number = split_stream(stream)
            if (slot := slots.get((frames.buses[bus], extended, number))) is not None:
                length = profile.messages[slot].shortest
                whole = rows[frames.length[rows] >= length]
                if len(whole):
                    streams[slot] = stream
                    times = np.maximum.accumulate(frames.time_us[whole]) - origin
                    parts[slot].append((times, frames.data[whole, :length]))
    found: list[Series] = []
    for slot in sorted(parts):
        message = profile.messages[slot]
        times, data = np.concatenate([t for t, _ in parts[slot]]), np.concatenate([d for _, d in parts[slot]])
        described = context.described(streams[slot], captures[0].buses)
        selector = message.multiplexer.field if message.multiplexer else None
        pages = described_pages(described, data) if described else learned_pages(selector, data)
        for page, fields in pages:
            rows = np.flatnonzero(on_page(page, data))
            if fields and (source := _source(message, slot, page, times[rows])):
                for name, field in fields.items():
                    label = f"{name} of {message.id}" + (f" page {page.first}" if page else "")
                    label += f" on {message.bus}" * (len(captures[0].buses) > 1)
                    if series := _series(source, label, field, times[rows], data[rows], bool(described)):
                        found.append(replace(series, waived=context.waived(streams[slot])))
    return found


def set_stirs(followed: list[Series]) -> None:
    """Makes each signal stir equally often, and as often as leaves most of the time calm. Stirs come in clusters."""
    moments, longest = [], []
    for series in followed:
        starts = np.flatnonzero(np.diff(series.times // _MOMENT, prepend=-1))
        moments.append(series.times[starts] // _MOMENT)
        longest.append(np.maximum.reduceat(np.abs(series.steps), starts))
    stirs = np.array([np.quantile(steps, 1 - _STIR_SHARES) for steps in longest]).astype(np.int64).clip(1)
    for choice in stirs.T:
        stirred = [when[steps > stir] for when, steps, stir in zip(moments, longest, choice, strict=True)]
        if len(np.unique(np.concatenate(stirred))) <= _MOST_STIRRED * max(map(len, moments)):
            break
    for series, stir in zip(followed, choice.tolist(), strict=True):
        series.signal.stir = stir


def _source(message: Message, slot: int, page: Page | None, times: Integers) -> Source | None:
    if len(times) < FEWEST_FRAMES:
        return None
    gaps = np.diff(times)
    long = np.quantile(gaps, 0.95)
    period = int(gaps[gaps <= 2 * long].mean())
    if not 0 < period <= _LONGEST_PERIOD or long > 4 * period:
        return None
    return Source(
        bus=message.bus,
        id=message.id,
        slot=slot,
        page=page,
        length=message.shortest,
        period=period,
        longest_gap=int(long + 1.5 * period),
        frames_a_turn=min(-(-_SHORTEST_TURN // period), 255),
    )


def _series(source: Source, name: str, field: Field, times: Integers, data: Payloads, exact: bool) -> Series | None:
    field = _narrowed(field, data)
    spare = 0 if exact else spare_bits(field, data)
    readings = replace(field, bits=field.bits + spare, signed=False).read(data) ^ -field.lowest
    if len(np.unique(readings)) < _FEWEST_VALUES:
        return None
    gaps = np.diff(times, prepend=-_CAPTURE_GAP)
    woke_at = np.maximum.accumulate(np.where(gaps > source.longest_gap + _WARM_UP, times, 0))
    continues = (gaps < source.longest_gap) & (times - woke_at > _WARM_UP)
    direct = np.diff(readings, prepend=0) * continues
    short = _short_way(direct, field.bits)
    wraps = bool(np.abs(short).max() < 1 << field.bits >> 2 or 2 * np.abs(short).sum() < np.abs(direct).sum())
    if wraps and exact and (short == direct).all():  # a true top bit that was never crossed has no carry
        wraps = bool(abs(short.sum()) == np.abs(short).sum())
    zero = int(readings[0]) >> field.bits << field.bits | -field.lowest
    steps, rests = short if wraps else direct, _rests(readings, zero, source.period)
    sizes, resting = np.abs(steps), np.isin(readings, rests)
    at_rest, positions = resting | np.roll(resting, 1), np.cumsum(steps)
    a_second_on = np.searchsorted(times, times + SECOND).clip(max=len(times) - 1)
    signal = Signal(
        name=name,
        field=field,
        spare_bits=spare,
        wraps=wraps,
        circles=wraps and bool((short != direct).any()),
        low=int(readings.min()),
        high=int(readings.max()),
        rests=rests,
        snaps=bool(sizes[at_rest].max(initial=0) > sizes[~at_rest].max(initial=0)),
        slew=int(np.abs(positions[a_second_on] - positions).max()) + 1,
        stir=0,
    )
    return Series(source, signal, (), times, readings, steps)


def _short_way(steps: Integers, bits: int) -> Integers:
    half = 1 << bits - 1
    return (steps + half) % (2 * half) - half


def _narrowed(field: Field, data: Payloads) -> Field:
    """The part of a wide field that the device's arithmetic holds, without low bits that are only noise."""
    if field.bits <= _MOST_BITS:
        return field
    longest = int(np.abs(_short_way(np.diff(field.read(data)), field.bits)).max())
    dropped = min(max(longest.bit_length() - _MOST_STEP_BITS, 0), field.bits - _MOST_BITS)
    return Field(field.positions[dropped], _MOST_BITS, field.order, field.signed and dropped + _MOST_BITS == field.bits)


def _rests(readings: Integers, zero: int, period: int) -> list[int]:
    """Zero, and the readings at which the signal spends the most time in long stands."""
    starts = np.flatnonzero(np.diff(readings, prepend=-1))
    lengths = np.diff(starts, append=len(readings))
    long = lengths * period >= _SHORTEST_REST
    values, places = np.unique(readings[starts[long]], return_inverse=True)
    order = np.argsort(-np.bincount(places, lengths[long]), kind="stable")
    # A signal that stood somewhere just once can stand anywhere.
    ranked = values[order[np.bincount(places)[order] >= _FEWEST_STANDS]].tolist()
    return list(dict.fromkeys([zero, *ranked]))[:RESTS]
