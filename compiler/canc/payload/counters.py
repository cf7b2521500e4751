"""Rolling counters, and finding them in a message's payloads."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from canc.payload.fields import Field, Payloads, bit_flips, commonest

_MIN_FRAMES = 12
_MIN_SHARE = 0.85  # loggers lose frames, and a count to 14 breaks its low bits' pattern once a turn


@dataclass(frozen=True)
class Counter:
    """A field that moves by `step` in every frame, through the `modulus` values from `first` up."""

    field: Field
    modulus: int
    step: int = 1
    first: int = 0

    def advance(self, data: Payloads) -> None:
        self.field.write(data, (self.field.read(data) - self.first + self.step) % self.modulus + self.first)


def find_counters(data: Payloads, taken: Collection[int] = ()) -> tuple[Counter, ...]:
    """The counters of 2 to 8 bits inside one byte, in consecutive payloads, leaving out the bit positions `taken`."""
    if len(data) < _MIN_FRAMES:
        return ()
    rates = bit_flips(data).mean(axis=0)
    free = set(np.flatnonzero(rates).tolist()) - set(taken)
    counters = []
    for start in np.flatnonzero(rates >= _MIN_SHARE).tolist():
        widest, best_share = None, _MIN_SHARE
        for bits in range(2, 9 - start % 8):
            field = Field(start, bits)
            if not free.issuperset(field.positions):
                break
            counter, share = _fit(field, data)
            # A neighbouring flag taken for the top bit spoils only one step in a turn, so the slack is less than that.
            if counter.step and counter.modulus > 2 and share >= best_share - 0.5 / (1 << bits):
                widest, best_share = counter, max(share, best_share)
        if widest and best_share > _MIN_SHARE:
            counters.append(widest)
            free -= set(widest.field.positions)
    return tuple(counters)


def _fit(field: Field, data: Payloads) -> tuple[Counter, float]:
    values = field.read(data)
    modulus = int(np.ptp(values)) + 1
    step, share = commonest(np.diff(values) % modulus)
    return Counter(field, modulus, step, int(values.min())), share
