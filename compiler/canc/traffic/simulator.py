"""Attack-free traffic from an invented vehicle. It has one classic bus, and no errors or lost frames."""

from __future__ import annotations

import math

import numpy as np
from numpy.typing import NDArray

from canc.payload.fields import Payloads
from canc.traffic.arbitration import arbitrate, frame_bits
from canc.traffic.design import Ecu, Message, design_vehicle
from canc.traffic.driving import QUANTITIES, STEP_SECONDS, Series, drive
from canc_runtime.errors import CancError
from canc_runtime.frames import EXTENDED, SECOND, Frames

_STEP_US = round(STEP_SECONDS * SECOND)
_TICK_US = 5_000  # an ECU starts its messages on its scheduler's ticks, so some queue together
_EVENT_REPEATS, _EVENT_REPEAT_US = 3, 40_000
_MAX_LOAD = 0.9


def simulate(seconds: float, seed: int, *, vehicle: int = 0, ecus: int = 6, bitrate: int = 500_000) -> Frames:
    """One drive, from time zero. `vehicle` seeds the network's design and `seed` the drive."""
    if not 0 < seconds < math.inf or bitrate <= 0 or seed < 0:
        raise CancError("a simulation needs a length and a bit rate above zero, and a seed that is not negative")
    design = design_vehicle(vehicle, ecus)
    random = np.random.default_rng([seed, vehicle, ecus, 1])
    state = drive(seconds, random)
    end_us = math.ceil(seconds * SECOND)

    parts = []
    for ecu in design.ecus:
        phase_us = random.uniform(0, _TICK_US)
        for message in ecu.messages:
            times = _send_times(message, ecu, phase_us, end_us, state, random)
            data = _payloads(message, times, state, random)
            parts.append(Frames.of(times, message.id, data, length=message.length, flags=EXTENDED * message.extended))
    queued = Frames.concatenate(parts)

    load = frame_bits(queued).sum() / (bitrate * max(seconds, 1))
    if load > _MAX_LOAD:
        raise CancError(f"{ecus} ECUs would load a {bitrate} bit/s bus to {load:.0%}; use fewer, or a higher bit rate")
    sent = arbitrate(queued, bitrate)
    return sent[: int(np.searchsorted(sent.time_us, end_us))]


def _send_times(
    message: Message, ecu: Ecu, phase_us: float, end_us: int, state: dict[str, Series], random: np.random.Generator
) -> NDArray[np.int64]:
    if message.period_us is None:
        times = _event_times(message, state) + phase_us
    else:
        first = phase_us + _TICK_US * random.integers(message.period_us // _TICK_US)
        times = np.arange(first, end_us, message.period_us * (1 + ecu.drift))
    # A task can only start late, and now and then it starts much later than usual.
    times = times + random.gamma(2, ecu.jitter_us / math.sqrt(2), len(times))
    return np.sort(times[times < end_us]).astype(np.int64)


def _event_times(message: Message, state: dict[str, Series]) -> Series:
    """A burst at the start and at each change. A change during a burst starts it afresh."""
    changed = np.any([np.diff(state[signal.quantity], prepend=np.nan) != 0 for signal in message.signals], axis=0)
    starts = np.flatnonzero(changed) * float(_STEP_US)
    bursts = starts[:, None] + _EVENT_REPEAT_US * np.arange(_EVENT_REPEATS)
    return bursts[bursts < np.append(starts[1:], np.inf)[:, None]]


def _payloads(
    message: Message, times: NDArray[np.int64], state: dict[str, Series], random: np.random.Generator
) -> Payloads:
    data = np.tile(np.frombuffer(message.background, np.uint8), (len(times), 1))
    values: Series
    for signal in message.signals:
        series = state[signal.quantity]
        if quantity := QUANTITIES.get(signal.quantity):
            values = np.interp(times / _STEP_US, np.arange(len(series)), series)
            values += random.normal(0, quantity.noise, len(times)) * (values != 0)  # a wheel at rest gives no pulses
        else:
            values = series[times // _STEP_US]
        raw = np.rint((values - signal.offset) / signal.scale)
        signal.field.write(data, np.clip(raw, signal.field.lowest, signal.field.highest))
    if counter := message.counter:
        counter.field.write(data, (random.integers(counter.modulus) + np.arange(len(times))) % counter.modulus)
    if message.checksum:
        message.checksum.repair(data)
    return data
