"""Which approved candidates go into a release. A variant's builds differ in their buses, room and built-in table."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from canc.releasing.candidates import signature_of
from canc.signatures.model import Signature
from canc_fleet.messages import APPROVED, Candidate


class Selection(NamedTuple):
    chosen: list[Signature]
    no_room: list[int]  # the candidates' numbers
    no_bus: list[int]


def select(
    candidates: Iterable[Candidate], built_in: list[Signature], capacity: int, buses: Sequence[str]
) -> Selection:
    """Only what operators set counts, so a terminal cannot push a signature out by reporting more of another."""
    approved = (each for each in candidates if each.state in APPROVED)
    selection, free = Selection([], [], []), capacity - sum(len(each.patterns) for each in built_in)
    for candidate in sorted(approved, key=lambda each: (each.state != "live", -each.priority, each.number)):
        signature = signature_of(candidate)
        if signature in built_in:
            continue
        if any(pattern.bus not in (None, *buses) for pattern in signature.patterns):
            selection.no_bus.append(candidate.number)
        elif len(signature.patterns) > free:
            selection.no_room.append(candidate.number)
        else:
            selection.chosen.append(signature)
            free -= len(signature.patterns)
    return selection
