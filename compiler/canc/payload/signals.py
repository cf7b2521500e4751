"""Finding the continuous signals in a message's payloads, from how their bits flip."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from canc.payload.fields import MAX_FIELD_BITS, ByteOrder, Field, Payloads, bit_flips, commonest

_MIN_BITS, _MIN_VALUES = 4, 12
_MIN_CARRY = 0.4  # a bit flips with the one above it always in small steps, and half the time in large ones
_MAX_RISE = 1.4  # flip rates fall towards a number's top bit, give or take chance
_BUSY_RATE = 0.4  # bits below the size of a step follow no such order
_MAX_ROUGHNESS = 0.3  # the mean step over the standard deviation; white noise has 1.13
_TICKING_SHARE = 0.95


def find_signals(data: Payloads, taken: Collection[int] = (), *, ticking: bool = False) -> tuple[Field, ...]:
    """Fields that move smoothly through consecutive payloads, leaving out the bit positions `taken`.

    A field covers only the bits that were seen to change, so it may be narrower than the sender's own. Clocks and
    odometers are left out unless `ticking` is set.
    """
    if len(data) < _MIN_VALUES:
        return ()
    flips = np.ascontiguousarray(bit_flips(data).T)
    flips[list(taken)] = False
    runs = [run for run in (*_runs(flips, "little"), *_runs(flips, "big")) if run.bits >= _MIN_BITS]
    signals: list[Field] = []
    used: set[int] = set()
    # The wrong byte order cuts a number at each byte's edge, so the longer reading is the right one. Beside an
    # equal neighbour it can be as long, by borrowing the neighbour's top byte, but it is rougher.
    for run in sorted(runs, key=lambda field: (-field.bits, _travel(field, data))):
        if used.intersection(run.positions):
            continue
        field = min(run, replace(run, signed=True), key=lambda field: _travel(field, data))
        values = field.read(data)
        if _is_smooth(values):
            used.update(field.positions)
            if ticking or not _is_ticking(values, field.bits):
                signals.append(field)
    return tuple(sorted(signals, key=lambda field: field.start))


def is_physical(values: NDArray[Any], bits: int) -> bool:
    """Whether consecutive values of a field move as a measurement does."""
    return _is_smooth(values) and not _is_ticking(values, bits)


def _runs(flips: NDArray[np.bool_], order: ByteOrder) -> Iterator[Field]:
    """Cut the payload wherever a bit does not behave as the next digit of the one below it."""
    by_byte = np.arange(len(flips)).reshape(-1, 8)
    run: list[int] = []
    for position in (by_byte if order == "little" else by_byte[::-1]).ravel().tolist():
        if run and (len(run) == MAX_FIELD_BITS or not _is_next_digit(flips[run[-1]], flips[position])):
            yield Field(run[0], len(run), order)
            run = []
        if flips[position].any():
            run.append(position)
    if run:
        yield Field(run[0], len(run), order)


def _is_next_digit(lower: NDArray[np.bool_], upper: NDArray[np.bool_]) -> bool:
    below, above, both = (int(np.count_nonzero(flips)) for flips in (lower, upper, lower & upper))
    if min(below, above) >= _BUSY_RATE * len(lower):
        return True
    return 0 < above <= _MAX_RISE * below and both >= _MIN_CARRY * above


def _travel(field: Field, data: Payloads) -> int:
    return int(np.abs(np.diff(field.read(data))).sum())


def _is_smooth(values: NDArray[np.int64]) -> bool:
    return len(np.unique(values)) >= _MIN_VALUES and np.abs(np.diff(values)).mean() <= _MAX_ROUGHNESS * values.std()


def _is_ticking(values: NDArray[np.int64], bits: int) -> bool:
    """Clocks, odometers and the upper bytes of wide counters: one kind of step, or one direction and a wrap."""
    steps = np.diff(values)
    steps = steps[steps != 0]
    wraps = (steps < -(1 << bits - 1)).any()
    return commonest(steps % (1 << bits))[1] >= _TICKING_SHARE or bool(wraps and (steps > 0).mean() >= _TICKING_SHARE)
