"""Everything that can be learned about one message's payload, together."""

from __future__ import annotations

from dataclasses import dataclass, replace

from canc.payload.checksums import Checksum, find_checksum
from canc.payload.counters import Counter, find_counters
from canc.payload.fields import Field, Payloads
from canc.payload.signals import find_signals


@dataclass(frozen=True)
class Layout:
    signals: tuple[Field, ...]
    counters: tuple[Counter, ...]
    checksum: Checksum | None

    @property
    def guards(self) -> list[Field]:
        """The fields that protect the message and carry no value."""
        return [counter.field for counter in self.counters] + ([self.checksum.field] if self.checksum else [])

    @property
    def guard_bits(self) -> set[int]:
        return {position for guard in self.guards for position in guard.positions}


def find_guards(data: Payloads) -> Layout:
    """Study one message's consecutive payloads, but not for signals. `data` is exactly as wide as the message."""
    checksum = find_checksum(data)
    return Layout((), find_counters(data, checksum.field.positions if checksum else []), checksum)


def find_layout(data: Payloads) -> Layout:
    guarded = find_guards(data)
    return replace(guarded, signals=find_signals(data, guarded.guard_bits))
