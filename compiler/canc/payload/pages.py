"""The signals on each page of a message, from a DBC file or from its payloads."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from canc.payload import database
from canc.payload.fields import Field, Payloads
from canc.payload.layout import find_guards
from canc.payload.signals import find_signals

FEWEST_FRAMES = 40
_MOST_STUDIED = 100_000  # frames of one ID in which boundaries are looked for
MOST_PAGE_BITS, _MOST_PAGES = 16, 32
_MOST_SPARE_BITS = 4


@dataclass(frozen=True)
class Page:
    """The payloads whose multiplexer lies from `first` to `last`."""

    field: Field
    first: int
    last: int


@dataclass(frozen=True)
class Place:
    """Where on a vehicle's buses a signal is sent. `stream` is a key from `Frames.stream`."""

    stream: int
    page: Page | None
    field: Field

    @property
    def bytes_needed(self) -> int:
        return max(self.field.positions + (self.page.field.positions if self.page else [])) // 8 + 1


def on_page(page: Page | None, data: Payloads) -> NDArray[np.bool_]:
    if page is None:
        return np.ones(len(data), np.bool_)
    numbers = page.field.read(data)
    return (numbers >= page.first) & (numbers <= page.last)


def learned_pages(selector: Field | None, data: Payloads) -> Iterator[tuple[Page | None, dict[str, Field]]]:
    pages: list[Page | None] = [None]
    if selector:
        numbers = np.unique(selector.read(data)).tolist() if selector.start // 8 < data.shape[1] else []
        pages = [Page(field=selector, first=number, last=number) for number in numbers[:_MOST_PAGES]]
    for page in pages:
        studied = data[on_page(page, data)]
        if len(studied) > _MOST_STUDIED:  # in stretches from all over, so that every state of the vehicle is there
            stretches = np.arange(len(studied)) // (_MOST_STUDIED // 100)
            studied = studied[stretches % -(-len(studied) // _MOST_STUDIED) == 0]
        if len(studied) >= FEWEST_FRAMES and studied.shape[1]:
            taken = find_guards(studied).guard_bits
            yield page, {f"signal {field.in_dbc}": field for field in find_signals(studied, taken, ticking=True)}


def described_pages(message: database.Message, data: Payloads) -> Iterator[tuple[Page | None, dict[str, Field]]]:
    """Leaves out floats, states, counters, checksums, and signals behind more than one multiplexer."""
    fitting = {signal.name: signal for signal in message.signals if signal.bytes_needed <= data.shape[1]}
    guards = find_guards(data[:_MOST_STUDIED]).guard_bits if fitting else set()
    pages: dict[Page | None, dict[str, Field]] = defaultdict(dict)
    for signal in fitting.values():
        if signal.is_float or signal.is_multiplexer or guards.issuperset(signal.field.positions):
            continue
        if signal.multiplexer is None:
            pages[None][signal.name] = signal.parts[0]
        elif signal.multiplexer in fitting and (field := page_selector(message, signal)):
            for numbers in signal.multiplexer_values:
                first, last = (min(number, field.highest + 1) for number in (numbers.start, numbers.stop - 1))
                pages[Page(field, first, last)][signal.name] = signal.parts[0]
    yield from pages.items()


def page_selector(message: database.Message, signal: database.Signal) -> Field | None:
    """The multiplexer of a signal that has one, unless it is too wide or has a multiplexer itself."""
    selector = next(other for other in message.signals if other.name == signal.multiplexer)
    readable = selector.multiplexer is None and selector.field.bits <= MOST_PAGE_BITS
    return replace(selector.field, signed=False) if readable else None


def spare_bits(field: Field, data: Payloads) -> int:
    """How many bits above a learned field never changed, and so may be its own."""
    for count in range(_MOST_SPARE_BITS):
        position = replace(field, bits=field.bits + count + 1).positions[-1]
        if not 0 <= position < 8 * data.shape[1] or np.ptp(Field(position, 1).read(data)):
            return count
    return _MOST_SPARE_BITS
