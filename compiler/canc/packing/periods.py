"""The periods that new limits change."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import TypedDict

from canc.packing.recipient import Recipient
from canc.profile.section import periods_in
from canc_runtime.packs import Section

_NEW_PERIOD = 0.1  # a smaller change is only another measurement of the same one


class PeriodChange(TypedDict):
    """0 stands for event-driven."""

    stage: str
    bus: str
    id: str
    was_us: int
    period_us: int


def is_retimed(was_us: int, period_us: int) -> bool:
    return abs(period_us - was_us) > _NEW_PERIOD * was_us


def period_changes(
    recipient: Recipient, before: Mapping[int, Section], after: Mapping[int, Section]
) -> Iterator[PeriodChange]:
    """Between two sets of limits in the recipient's layout. A stage that `before` lacks had the built-in ones."""
    buses = len(recipient.manifest["buses"])
    for number, section in after.items():
        stage = recipient.manifest["stages"][number]
        messages = recipient.profile(stage).messages
        old = periods_in(before[number].data, buses) if number in before else [each.period for each in messages]
        for message, was_us, period_us in zip(messages, old, periods_in(section.data, buses), strict=True):
            if is_retimed(was_us, period_us):
                yield PeriodChange(stage=stage, bus=message.bus, id=message.id, was_us=was_us, period_us=period_us)


def change_line(change: PeriodChange) -> str:
    return f"  {change['bus']} {change['id']}: {_period(change['was_us'])} to {_period(change['period_us'])}"


def _period(microseconds: int) -> str:
    return f"{microseconds / 1000:,.1f} ms" if microseconds else "event-driven"
