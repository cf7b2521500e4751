"""How much one token may ask of the server. The limits on a single message are in `canc_fleet.messages`."""

from __future__ import annotations

import time
from dataclasses import dataclass

from canc_fleet import messages

BYTES_A_REQUEST = 16 << 10  # a body counts as one more request for each of these
BURST_SECONDS = 10
OPERATOR_FACTOR = 10  # of a terminal's rate, and of its requests at once


@dataclass(frozen=True)
class Limits:
    rate: int = 20  # requests a second, for each terminal
    at_once: int = 4
    storage_bytes: int = 64 << 20  # of each terminal's reports
    keep_days: int = 30  # younger reports never make room for new ones
    head_seconds: float = 10
    body_seconds: float = 30


class Allowance:
    """A token bucket. It can go into debt, as a body's size is known only once it has been read."""

    def __init__(self, limits: Limits, role: messages.Role) -> None:
        factor = OPERATOR_FACTOR if role == "operator" else 1
        self.rate = limits.rate * factor
        self.at_once = limits.at_once * factor
        self.running = 0
        self._left = float(self.rate * BURST_SECONDS)
        self._filled = time.monotonic()

    def seconds_to_wait(self) -> float:
        now = time.monotonic()
        self._left = min(self._left + (now - self._filled) * self.rate, self.rate * BURST_SECONDS)
        self._filled = now
        return max(0.0, (1 - self._left) / self.rate)

    def spend(self, requests: int = 0, size: int = 0) -> None:
        self._left -= requests + size / BYTES_A_REQUEST
