"""Putting an interface's timestamps on the host's clock, without the host's jitter. Times are microseconds."""

from __future__ import annotations

import time

from canc_runtime.constants import REORDER_WINDOW_US
from canc_runtime.frames import SECOND

_SAME_CLOCK = SECOND  # a first timestamp this near the host's time is kept as it is
_JUMP = 250_000
_REVIEW = 5 * SECOND
_TOLERATED = 20_000
_SLEW = 500e-6  # several times a crystal's drift, and far less than any timing rule can see


class HostClock:
    """The time since 1970, as it was set at the start: it does not follow later steps of the system's clock."""

    def __init__(self) -> None:
        self._origin = time.time_ns() - time.monotonic_ns()

    def __call__(self) -> int:
        return (self._origin + time.monotonic_ns()) // 1000


class InterfaceClock:
    """Adds an offset to each timestamp, so that the gaps between frames stay those that the interface measured."""

    def __init__(self, host: int) -> None:
        self.jumps = 0
        self._offset = self._slew = 0.0
        self._stamp: int | None = None
        self._lead = 0  # of the last frame's time over its arrival
        self._reviewed_at, self._most_lead = host, -float("inf")
        self._was_behind = False

    def now(self, host: int) -> int:
        """The time that a frame would get if it arrived now."""
        return host + self._lead

    def restart(self) -> None:
        """The interface was opened again, so its clock may have a new origin."""
        self._stamp = None

    def place(self, stamp: int, host: int) -> int:
        """The time of a frame that the interface stamped with `stamp`, and that the host read at `host`."""
        gap = 0 if self._stamp is None else stamp - self._stamp
        self._offset += min(max(gap, 0), _REVIEW) * self._slew  # not through a whole night's silence
        lead = stamp + round(self._offset) - host
        if self._stamp is None:
            untrusted = abs(lead - self._lead) > _SAME_CLOCK
        else:
            # A frame that is read late only loses lead, so a backlog never looks like a jump.
            untrusted = gap < -REORDER_WINDOW_US or (gap > _JUMP and lead > max(self._lead, 0) + _JUMP)
            self.jumps += untrusted
        if untrusted or stamp == 0:  # 0 is python-can's timestamp where there is none
            lead = self._lead
            self._offset = host + lead - stamp
        self._stamp, self._lead, self._most_lead = stamp, lead, max(self._most_lead, lead)
        if host - self._reviewed_at > _REVIEW:
            self._follow_drift(host)
        return host + lead

    def _follow_drift(self, host: int) -> None:
        """The frame that was read soonest shows how far the clocks are apart."""
        error = self._most_lead
        self._slew = 0.0 if abs(error) <= _TOLERATED else _SLEW if error < 0 else -_SLEW
        if error < -_SAME_CLOCK and self._was_behind:
            self._offset -= error  # the clock stood still for a while
            self.jumps += 1
            error = self._slew = 0.0
        self._was_behind = error < -_SAME_CLOCK
        self._reviewed_at, self._most_lead = host, -float("inf")
