"""Placing temporaries in one scratch array, so that those never alive together share memory."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from canc.lower.code.program import Call, Slot


@dataclass(frozen=True, eq=False)
class Overwriting(Slot):
    """It takes the place of `source`, if the call that writes it is the last to read that."""

    source: Slot


def plan_arena(calls: Sequence[Call], placed_elsewhere: Collection[Slot]) -> tuple[dict[Slot, int], int]:
    """Each slot's offset and the arena's size, in floats."""
    first: dict[Slot, int] = {}
    last: dict[Slot, int] = {}
    for index, call in enumerate(calls):
        for slot in (tensor.storage for tensor in call.arguments):
            if isinstance(slot, Slot) and slot not in placed_elsewhere:
                first.setdefault(slot, index)
                last[slot] = index

    owners: dict[Slot, Slot] = {}
    last_read = dict(last)
    for slot in list(first):
        if isinstance(slot, Overwriting) and last_read.get(slot.source) == first[slot]:
            owners[slot] = owners.get(slot.source, slot.source)
            last[owners[slot]] = last[slot]
            del first[slot]

    offsets: dict[Slot, int] = {}
    for slot in sorted(first, key=lambda slot: -slot.floats):  # large ones first, as small ones fit the gaps
        rivals = (other for other in offsets if first[other] <= last[slot] and first[slot] <= last[other])
        offset = 0
        for rival in sorted(rivals, key=offsets.__getitem__):
            if offset + slot.floats <= offsets[rival]:
                break
            offset = max(offset, offsets[rival] + rival.floats)
        offsets[slot] = offset
    offsets |= {slot: offsets[owner] for slot, owner in owners.items()}
    return offsets, max((offset + slot.floats for slot, offset in offsets.items()), default=0)


def claimed_floats(calls: Sequence[Call], offsets: dict[Slot, int]) -> dict[str, int]:
    """How much of the arena each layer writes. A slot is written by the first call that has it."""
    writers = {t.storage: call.layer for call in reversed(calls) for t in call.arguments if isinstance(t.storage, Slot)}
    claimed: Counter[str] = Counter()
    ends: Counter[str] = Counter()
    for slot in sorted(offsets, key=offsets.__getitem__):
        layer, end = writers[slot], offsets[slot] + slot.floats
        claimed[layer] += max(0, end - max(offsets[slot], ends[layer]))
        ends[layer] = max(ends[layer], end)
    return claimed
