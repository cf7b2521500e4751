"""Attacks by an ECU that has been taken over: it falsifies one of its signals, or falls silent."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from canc.payload.fields import Field
from canc.traffic.victims import Edit, Overheard, Window

Values = NDArray[np.int64]

_MIN_FRAMES = 8
_MIN_TRAVEL_COUNTS, _MIN_TRAVEL_SHARE = 4, 0.02
_MIN_TRAVEL_STEPS = 7  # noise alone spans about five of its mean steps
_DRIFT_SHARES = (0.1, 0.4)
_PLAYBACK_TRIES = 8
_MIN_SUPPRESSED = 4
_MAX_GAP_SPREAD = 1.0  # of the usual gap: wide, as some loggers batch their timestamps


@dataclass(frozen=True)
class _Signal:
    field: Field
    values: Values  # during the attack
    earlier: NDArray[np.uint8]  # the message's payloads before it
    lowest: int  # over the whole capture
    highest: int

    @property
    def least_travel(self) -> float:
        return max(_MIN_TRAVEL_COUNTS, _MIN_TRAVEL_SHARE * (self.highest - self.lowest))

    @property
    def is_moving(self) -> bool:
        mean_step = float(np.abs(np.diff(self.values)).mean())
        return int(np.ptp(self.values)) >= max(self.least_travel, _MIN_TRAVEL_STEPS * mean_step)


def plateau(heard: Overheard, window: Window, random: np.random.Generator) -> Edit | None:
    """The signal stays at the value that it had when the attack began."""
    return _masquerade(heard, window, random, lambda signal: np.full_like(signal.values, signal.values[0]))


def drift(heard: Overheard, window: Window, random: np.random.Generator) -> Edit | None:
    """The signal parts from the truth at a steady pace, towards the side of its range with more room."""

    def falsify(signal: _Signal) -> Values:
        direction = 1 if 2 * signal.values.mean() < signal.lowest + signal.highest else -1
        reach = max(random.uniform(*_DRIFT_SHARES) * (signal.highest - signal.lowest), signal.least_travel)
        error = np.rint(np.linspace(0, direction * reach, len(signal.values))).astype(np.int64)
        return np.clip(signal.values + error, signal.field.lowest, signal.field.highest)

    return _masquerade(heard, window, random, falsify)


def playback(heard: Overheard, window: Window, random: np.random.Generator) -> Edit | None:
    """The signal repeats an earlier stretch of itself."""

    def falsify(signal: _Signal) -> Values | None:
        count = len(signal.values)
        if len(signal.earlier) < count:
            return None
        for start in random.integers(len(signal.earlier) - count + 1, size=_PLAYBACK_TRIES):
            recorded = signal.field.read(signal.earlier[start : start + count])
            if np.ptp(recorded) and np.abs(recorded - signal.values).mean() >= signal.least_travel:
                return recorded
        return None

    return _masquerade(heard, window, random, falsify)


def suppress(heard: Overheard, window: Window, random: np.random.Generator) -> Edit | None:
    """A periodic ID's frames go missing."""
    for victim, _ in heard.victims_in(window, _MIN_SUPPRESSED, random):
        rows = heard.rows_by_stream[victim.stream]
        times = heard.frames.time_us[rows]
        span = window.within(times)
        short, usual, long = np.quantile(np.diff(times), (0.05, 0.5, 0.95))
        is_periodic = long - short < _MAX_GAP_SPREAD * usual
        if is_periodic and span.start > 0 and (span.stop - span.start + 1) * long >= window.length_us:
            return Edit(victim.stream, removed=rows[span])
    return None


def _masquerade(
    heard: Overheard, window: Window, random: np.random.Generator, falsify: Callable[[_Signal], Values | None]
) -> Edit | None:
    for victim, span in heard.victims_in(window, _MIN_FRAMES, random):
        layout, real = victim.layout, victim.data[span]
        for index in random.permutation(len(layout.signals)):
            field = layout.signals[index]
            signal = _Signal(field, field.read(real), victim.data[: span.start], *victim.signal_ranges[index])
            false_values = falsify(signal) if signal.is_moving else None
            if false_values is None:
                continue
            changed = false_values != signal.values
            if changed.mean() < 0.5:
                continue
            data, rows = real[changed], victim.rows[span][changed]
            field.write(data, false_values[changed])
            if layout.checksum:
                layout.checksum.repair(data)
            return Edit(victim.stream, heard.with_payloads(rows, data), rows)
    return None
