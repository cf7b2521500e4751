"""Alarms and status events, as the compiled code reports them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from canc_runtime.frames import EXTENDED, FD, REMOTE, SECOND, format_id
from canc_runtime.manifest import Interface
from canc_runtime.packs import Pack
from canc_runtime.rules import RULE_NAMES, RULES

# canc_event in canc.h.
EVENT = np.dtype(
    [
        ("time_us", "<i8"),
        *((name, "<u4") for name in ("id", "frames")),
        *((name, "<i4") for name in ("observed", "limit")),
        *((name, "u1") for name in ("kind", "rule", "stage", "label", "bus", "flags")),
        ("detail", "<u2"),
    ],
    align=True,
)
_KINDS = ("alarm", "status")
WINDOW_VERDICT = 2
NO_STAGE = 255


@dataclass(frozen=True)
class Event:
    """An alarm stands for `frames` alerts of one cause on one ID, and repeats once a second while they last."""

    time_us: int
    kind: str
    rule: str
    bus: str
    id: str | None
    name: str | None  # of the message, from the DBC
    stage: str | None
    verdict: str | None
    observed: float
    limit: float
    unit: str
    frames: int
    message: str
    record: tuple[int, ...] = field(default=(), repr=False, compare=False)  # as the compiled code gave it

    @classmethod
    def decode(
        cls, record: tuple[int, ...], interface: Interface, buses: Sequence[str], packs: Sequence[Pack] = ()
    ) -> Event:
        """`packs` are those that the detector has loaded since it started, in order."""
        time_us, id, frames, raw_observed, raw_limit, kind, rule_number, stage, label, bus, flags, detail = record
        rule = RULES[RULE_NAMES[rule_number]]
        unit = rule.unit
        observed, limit = (value if rule.divisor == 1 else value / rule.divisor for value in (raw_observed, raw_limit))
        frame_format = "remote" if flags & REMOTE else "FD" if flags & FD else "classic"
        spelled = format_id(id, bool(flags & EXTENDED)) if rule.has_id else None
        details = interface["details"].get(interface["stages"][stage], []) if stage != NO_STAGE else []
        if RULE_NAMES[rule_number] == "held_back":
            subject = interface["classes"][label] if label else RULE_NAMES[raw_limit]
        elif RULE_NAMES[rule_number] in ("signature", "shadow") and raw_limit:
            observed, unit = observed % (1 << 32), ""  # it is the pack's counter
            pack = packs[raw_limit - 1] if raw_limit <= len(packs) else None
            subject = _pack_signature(pack, detail, int(observed), interface["classes"][label])
        else:
            subject = ["", *details][detail]
        return cls(
            time_us=time_us,
            kind=_KINDS[kind],
            rule=RULE_NAMES[rule_number],
            bus=buses[bus],
            id=spelled,
            name=interface["message_names"].get(buses[bus], {}).get(spelled or ""),
            stage=None if stage == NO_STAGE else interface["stages"][stage],
            verdict=interface["classes"][label] if label else None,
            observed=observed,
            limit=limit,
            unit=unit,
            frames=frames,
            message=rule.sentence_for(observed, limit).format(
                observed=observed, limit=limit, frames=frames, format=frame_format, detail=subject
            ),
            record=record,
        )

    @property
    def time(self) -> float:
        """Seconds on the log's own clock."""
        return self.time_us / SECOND

    @property
    def is_alarm(self) -> bool:
        return self.kind == "alarm"

    def to_json(self) -> dict[str, Any]:
        fields = {name: value for name, value in vars(self).items() if name not in ("time_us", "record")}
        return {"time": self.time} | fields

    def __str__(self) -> str:
        where = " ".join(part for part in (self.bus, self.id, self.name) if part)
        cause = f"{self.verdict} ({self.stage}: {self.rule})" if self.is_alarm else self.rule
        repeats = f" [{self.frames} frames]" if self.is_alarm and self.frames > 1 else ""
        return f"{self.time:.6f}  {self.kind.upper():6}  {where}  {cause}: {self.message}{repeats}"


def _pack_signature(pack: Pack | None, number: int, counter: int, label: str) -> str:
    """With its class where the event has another, as for one that the artifact lacks."""
    if pack is None or number > len(pack.notes):
        return f"signature {number} of the pack with counter {counter}"
    name, attack_class, _ = pack.notes[number - 1]
    return f"{name}{'' if attack_class == label else f' ({attack_class})'} of pack {pack.rank}"
