"""Events as AUTOSAR IdsM messages, from the artifact's own encoder in canc_idsm.h."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from canc_runtime.errors import CancError
from canc_runtime.events import EVENT, Event
from canc_runtime.machine import Machine
from canc_runtime.rules import RULE_NAMES

_SETTINGS = np.dtype([("instance", "<u2"), ("id_offset", "<u2"), ("sensor", "u1"), ("parts", "u1")])
_MOST = {"instance": 1023, "sensor": 63, "id_offset": 0x7FFF - len(RULE_NAMES)}
_ROOM = 64


@dataclass(frozen=True)
class IdsmEncoder:
    machine: Machine
    instance: int = 0
    sensor: int = 0
    id_offset: int = 0
    timestamp: bool = True
    context: bool = True

    def __post_init__(self) -> None:
        for name, most in _MOST.items():
            if not 0 <= getattr(self, name) <= most:
                raise CancError(f"an IdsM {name} is from 0 to {most}, not {getattr(self, name)}")

    def encode(self, event: Event) -> bytes:
        settings = np.array(
            [(self.instance, self.id_offset, self.sensor, self.context + 2 * self.timestamp)], _SETTINGS
        )
        out = np.zeros(_ROOM, np.uint8)
        size = self.machine.call("canc_replay_idsm", np.array([event.record], EVENT), settings, out, _ROOM)
        return out[:size].tobytes()
