"""Attacks that add frames. Each returns the frames at the times when the attacker wants to send them."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from canc.payload.fields import Payloads
from canc.traffic.victims import Edit, Overheard, Victim, Window
from canc_runtime.frames import EXTENDED, MAX_EXTENDED_ID, MAX_STANDARD_ID, SECOND, Frames

_FLOOD_RATES, _FUZZ_RATES = (1000, 3000), (50, 1000)  # frames a second
_VICTIM_FLOOD_FACTORS = (2, 10)  # added frames for each real one
_MIN_FRAMES = 3
_MAX_JITTER = 0.15  # of the attacker's period
_MAX_REACTION_US = 600
_SEQUENCE_FRAMES = (4, 32)


def flood(heard: Overheard, window: Window, random: np.random.Generator) -> Edit | None:
    """One ID that wins every arbitration: zero, another below all on the bus, or the bus's own lowest."""
    if heard.is_aimed:
        return _flood_victim(heard, window, random)
    rows = heard.rows_in(window)
    if not len(rows):
        return None
    streams = heard.frames[rows].stream
    bus = heard.frames.bus[rows]
    on_bus = bus == random.choice(bus)
    lowest = rows[on_bus][streams[on_bus].argmin()]
    times = _steady_times(window, SECOND / _log_uniform(_FLOOD_RATES, random), random)
    frames = _at(heard.frames[np.full(len(times), lowest)], times)
    lowest_id = int(heard.frames.id[lowest])
    frames.id[:] = random.choice((0, 0, int(random.integers(lowest_id + 1)), lowest_id))
    byte_values = 256 if random.random() < 0.5 else 1
    _fill(frames, random.integers(byte_values, size=(1, frames.data.shape[1]), dtype=np.uint8))
    return Edit(int(frames.stream[0]), frames)


def _flood_victim(heard: Overheard, window: Window, random: np.random.Generator) -> Edit | None:
    """A known ID at several times its own rate, with copies of its latest payload or with a signal forged."""
    for victim, span in heard.victims_in(window, _MIN_FRAMES, random):
        period_us = window.length_us / (span.stop - span.start) / _log_uniform(_VICTIM_FLOOD_FACTORS, random)
        times = _steady_times(window, period_us, random)
        latest = victim.latest_at(times)
        data = victim.data[latest]
        if random.random() < 0.5:
            _forge_signal(victim, data, random)
            _disguise(victim, data, random)
        return Edit(victim.stream, _at(heard.with_payloads(victim.rows[latest], data), times))
    return None


def fuzz(heard: Overheard, window: Window, random: np.random.Generator) -> Edit | None:
    """Random payloads, on random IDs, on known IDs or on both."""
    rows = heard.rows_in(window)
    if not len(rows):
        return None
    bus = heard.frames.bus[rows]
    rows = rows[bus == random.choice(bus)]
    times = _steady_times(window, SECOND / _log_uniform(_FUZZ_RATES, random), random)
    # Real frames lend their length and flags, so that the attack looks as this logger would have written it.
    frames = _at(heard.frames[random.choice(rows, len(times))], times)
    renamed = random.random(len(frames)) < random.choice((1.0, 0.5, 0.0))
    highest = np.where(frames.flags & EXTENDED, MAX_EXTENDED_ID, MAX_STANDARD_ID)
    frames.id[renamed] = random.integers(highest[renamed] + 1)
    _fill(frames, random.integers(256, size=frames.data.shape, dtype=np.uint8))
    return Edit(None, frames)


def spoof(heard: Overheard, window: Window, random: np.random.Generator) -> Edit | None:
    """A known ID's latest payload with a value forged, right behind each real frame or on the attacker's own clock."""
    for victim, span in heard.victims_in(window, _MIN_FRAMES, random):
        if not victim.data.shape[1]:
            continue
        real_times = victim.times[span]
        if random.random() < 0.5:
            reaction = random.uniform(0.1, 1) * _MAX_REACTION_US * random.uniform(0.7, 1, len(real_times))
            times = real_times + reaction.astype(np.int64)
        else:
            times = _steady_times(window, window.length_us / len(real_times) * _log_uniform((0.3, 2), random), random)
        latest = victim.latest_at(times)
        data = (_forge_signal if heard.is_aimed else _forge)(victim, victim.data[latest], random)
        forged = (data != victim.data[latest]).any(axis=1)
        if forged.any():
            _disguise(victim, data, random)
            return Edit(victim.stream, _at(heard.with_payloads(victim.rows[latest], data), times)[forged])
    return None


def replay(heard: Overheard, window: Window, random: np.random.Generator) -> Edit | None:
    """Exact copies of earlier frames: one ID with its recorded timing, or a short sequence of the bus, looped."""
    recording_start = int(random.integers(heard.genuine_times[0], window.start_us))
    recording = Window(recording_start, min(recording_start + window.length_us, window.start_us))
    if heard.is_aimed or random.random() < 0.5:
        for victim, span in heard.victims_in(recording, _MIN_FRAMES, random):
            return Edit(victim.stream, _looped(heard.frames[victim.rows[span]], recording.length_us, window, random))
    rows = heard.rows_in(recording)
    if heard.is_aimed or not len(rows):
        return None
    bus = heard.frames.bus[rows]
    sequence = heard.frames[rows[bus == bus[0]][: random.integers(*_SEQUENCE_FRAMES)]]
    period_us = sequence.duration_us + _log_uniform((10_000, 200_000), random)
    return Edit(None, _looped(sequence, period_us, window, random))


def _forge(victim: Victim, data: Payloads, random: np.random.Generator) -> Payloads:
    """Hold one signal, or some bytes, at a value of the attacker's choice."""
    length = data.shape[1]
    if victim.layout.signals and random.random() < 0.6:
        return _forge_signal(victim, data, random)
    columns = random.permutation(length)[: 1 if random.random() < 0.5 else random.integers(length) + 1]
    forged = data.copy()
    forged[:, columns] = random.integers(256, size=len(columns))
    for guard in victim.layout.guards:
        guard.write(forged, guard.read(data))
    return forged


def _forge_signal(victim: Victim, data: Payloads, random: np.random.Generator) -> Payloads:
    signals = victim.layout.signals
    signal = signals[random.integers(len(signals))]
    signal.write(data, signal.highest if random.random() < 0.5 else random.integers(signal.lowest, signal.highest))
    return data


def _disguise(victim: Victim, data: Payloads, random: np.random.Generator) -> None:
    """Attackers differ in skill: some take the next counter value, and most repair the checksum."""
    if random.random() < 0.5:
        for counter in victim.layout.counters:
            counter.advance(data)
    if victim.layout.checksum and random.random() < 0.75:
        victim.layout.checksum.repair(data)


def _looped(recorded: Frames, period_us: float, window: Window, random: np.random.Generator) -> Frames:
    loops = math.ceil(window.length_us / period_us)
    offsets = (period_us * np.arange(loops)[:, None] + (recorded.time_us - recorded.time_us[0])).ravel()
    times = window.start_us + (offsets + random.uniform(0, _MAX_REACTION_US, len(offsets))).astype(np.int64)
    return _at(recorded[np.tile(np.arange(len(recorded)), loops)], times)


def _steady_times(window: Window, period_us: float, random: np.random.Generator) -> NDArray[np.int64]:
    """The attacker's own clock, which knows nothing of the real frames' times."""
    ticks = np.arange(random.uniform(0, min(period_us, window.length_us)), window.length_us, period_us)
    jitter = random.uniform(0, _MAX_JITTER) * period_us * random.random(len(ticks))
    return window.start_us + (ticks + jitter).astype(np.int64)


def _at(frames: Frames, times: NDArray[np.int64]) -> Frames:
    return replace(frames, time_us=times)


def _fill(frames: Frames, data: Payloads) -> None:
    frames.data[:] = data * (np.arange(frames.data.shape[1]) < frames.length[:, None])


def _log_uniform(bounds: tuple[float, float], random: np.random.Generator) -> float:
    return math.exp(random.uniform(math.log(bounds[0]), math.log(bounds[1])))
