"""Which approved candidates go into a release. A variant's builds differ in their buses, room and built-in table."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from canc.releasing.candidates import signature_of
from canc.signatures.model import Signature
from canc_fleet.messages import APPROVED
from canc_fleet.operator import Fleet


class Selection(NamedTuple):
    chosen: list[Signature]
    no_room: list[int]  # the candidates' numbers
    no_bus: list[int]


def select(fleet: Fleet, variant: str, built_in: list[Signature], capacity: int, buses: Sequence[str]) -> Selection:
    """The server picks what fits. It reads no signature, so it is told which ones this build can use."""
    usable, no_bus = {}, []
    for candidate in (each for each in fleet.candidates(variant) if each.state in APPROVED):
        signature = signature_of(candidate)
        if any(pattern.bus not in (None, *buses) for pattern in signature.patterns):
            no_bus.append(candidate.number)
        elif signature not in built_in:
            usable[candidate.number] = signature
    picked = fleet.select(variant, capacity - sum(len(each.patterns) for each in built_in), list(usable))
    chosen = [usable.pop(number) for number in picked.chosen if number in usable]
    return Selection(chosen, picked.left_out, no_bus)
