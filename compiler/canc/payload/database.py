"""What a DBC file says about a bus, and decoding its signals from many frames at once."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from canc.payload.fields import MAX_FIELD_BITS, Field, Payloads

MessageKey = tuple[int, bool]  # the ID, and whether it has 29 bits


@dataclass(frozen=True)
class Signal:
    """Its value is raw * scale + offset. `field` may be wider than a Field can read; each of `parts` is not."""

    name: str
    field: Field
    is_float: bool = False
    scale: float = 1.0
    offset: float = 0.0
    minimum: float | None = None
    maximum: float | None = None
    unit: str = ""
    is_enumeration: bool = False
    is_multiplexer: bool = False
    multiplexer: str | None = None  # present when that signal is, with a raw value in one of `multiplexer_values`
    multiplexer_values: tuple[range, ...] = ()

    @cached_property
    def parts(self) -> tuple[Field, ...]:
        """The field in pieces of at most 32 bits, least significant first."""
        whole = self.field
        direction = 1 if whole.order == "little" else -1
        return tuple(
            Field(
                whole.start + direction * skipped,
                min(MAX_FIELD_BITS, whole.bits - skipped),
                whole.order,
                signed=whole.signed and not self.is_float and skipped + MAX_FIELD_BITS >= whole.bits,
            )
            for skipped in range(0, whole.bits, MAX_FIELD_BITS)
        )

    @cached_property
    def bytes_needed(self) -> int:
        return max(self.field.positions) // 8 + 1

    def raw(self, data: Payloads) -> NDArray[np.float64]:
        """The unscaled value in each row, whether or not the signal is present there."""
        if self.bytes_needed > data.shape[1]:
            return np.full(len(data), np.nan)
        pieces = [part.read(data) for part in self.parts]
        if self.is_float:
            words = np.stack(pieces, axis=1).astype("<u4")
            return words.view(f"<f{self.field.bits // 8}")[:, 0].astype(np.float64)
        value = pieces.pop().astype(np.float64)
        for piece in reversed(pieces):
            value = value * 2.0**MAX_FIELD_BITS + piece
        return value


@dataclass(frozen=True)
class Message:
    id: int
    extended: bool
    name: str
    length: int
    cycle_us: int | None
    signals: tuple[Signal, ...]

    def decode(self, data: Payloads, length: NDArray[np.uint8]) -> dict[str, NDArray[np.float64]]:
        """Each signal's value in each row: NaN where it is multiplexed away or the frame is too short for it."""
        by_name = {signal.name: signal for signal in self.signals}
        raws: dict[str, NDArray[np.float64]] = {}

        def raw(signal: Signal) -> NDArray[np.float64]:
            if signal.name not in raws:
                present = length.astype(np.int16) >= signal.bytes_needed
                if signal.multiplexer is not None:
                    page = raw(by_name[signal.multiplexer])
                    present &= np.any([(page >= r.start) & (page < r.stop) for r in signal.multiplexer_values], axis=0)
                raws[signal.name] = np.where(present, signal.raw(data), np.nan)
            return raws[signal.name]

        with np.errstate(invalid="ignore", over="ignore"):  # a float signal can hold any bits
            return {signal.name: raw(signal) * signal.scale + signal.offset for signal in self.signals}


@dataclass(frozen=True)
class Database:
    messages: Mapping[MessageKey, Message]
