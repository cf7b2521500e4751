"""A thread that reads one interface into a bounded queue, and opens it again when it fails."""

from __future__ import annotations

import math
import threading
from collections import deque
from contextlib import suppress

import can

from canc_runtime.errors import CancError
from canc_runtime.frames import SECOND
from canc_runtime.live.clock import HostClock, InterfaceClock
from canc_runtime.live.interfaces import Adapter, Row, overflow_row

_WAIT_SECONDS = 0.02
_DELIVERY = 50_000  # how long a frame may take from the wire to `recv`
_LONGEST_HOLD = 2 * SECOND  # a driver that hangs holds up the other buses no longer
_COUNT_DROPS_EVERY = 10_000
_FIRST_RETRY_SECONDS, _LAST_RETRY_SECONDS = 0.1, 5.0
_SECONDS_TO_FINISH = 1
_MOST_NOTICES = 64


class Receiver:
    """Only its own thread writes the counters. Times are microseconds on the host's clock."""

    def __init__(self, adapter: Adapter, name: str, number: int, capacity: int, host: HostClock) -> None:
        self.adapter, self.name = adapter, name
        self.frames = self.dropped = self.outages = 0
        self.connected = False
        self.clock = InterfaceClock(host())
        self.notices: deque[tuple[int, str, str]] = deque(maxlen=_MOST_NOTICES)  # time, rule, message
        self._number, self._capacity, self._host = number, capacity, host
        self._rows: deque[Row] = deque()
        self._complete_until = host()
        self._has_gap, self._dropped_before_gap = False, 0
        self._stopping = threading.Event()
        self._thread: threading.Thread | None = None

    def start(self) -> None:
        try:
            bus = self.adapter.open()
        except Exception as error:  # noqa: BLE001  (drivers raise whatever their vendors' libraries do)
            raise CancError(f"cannot open {self.adapter}: {_reason(error)}") from None
        self.connected = True
        self._thread = threading.Thread(target=self._serve, args=[bus], name=str(self.adapter), daemon=True)
        self._thread.start()

    def stop(self) -> None:
        self._stopping.set()

    def join(self) -> None:
        if self._thread:
            self._thread.join(2 * _SECONDS_TO_FINISH)

    def horizon(self) -> int:
        """Every frame up to this time is in the queue or has left it."""
        now = self.clock.now(self._host())
        return max(self._complete_until, now - (_LONGEST_HOLD if self.connected else _DELIVERY))

    def take(self, until: float) -> list[Row]:
        rows: list[Row] = []
        for _ in range(len(self._rows)):
            if self._rows[0][0] > until:
                break
            rows.append(self._rows.popleft())
        return rows

    def _serve(self, bus: can.BusABC | None) -> None:
        retry = _FIRST_RETRY_SECONDS
        while bus is not None:
            opened_at = self._host()
            try:
                self._read(bus)
            except Exception as error:  # noqa: BLE001
                self.connected, self._has_gap = False, True
                self.outages += 1
                self._notice("interface_lost", f"{self.adapter} failed ({_reason(error)}); trying to open it again")
            with suppress(Exception):  # a device that is gone may not close either
                bus.shutdown()
            if self._host() - opened_at > _LAST_RETRY_SECONDS * SECOND:
                retry = _FIRST_RETRY_SECONDS
            bus, retry = self._reopen(retry)

    def _reopen(self, retry: float) -> tuple[can.BusABC | None, float]:
        lost_at = self._host()
        while not self._stopping.wait(retry):
            retry = min(2 * retry, _LAST_RETRY_SECONDS)
            with suppress(Exception):
                bus = self.adapter.open()
                self.clock.restart()
                self.connected = True
                self._notice(
                    "interface_back", f"{self.adapter} is back after {(self._host() - lost_at) / SECOND:.1f} s"
                )
                return bus, retry
        return None, retry

    def _read(self, bus: can.BusABC) -> None:
        """Returns once it is told to stop and has read what the driver still held."""
        deadline, counted_at, counted = math.inf, 0, 0
        while (before := self._host()) < deadline:
            if self._stopping.is_set():
                deadline = min(deadline, before + _SECONDS_TO_FINISH * SECOND)
            if before - counted_at > _COUNT_DROPS_EVERY:
                total = self.adapter.dropped_by_kernel(bus)
                self._lose(total - counted)
                counted_at, counted = before, total
            message = bus.recv(_WAIT_SECONDS if deadline == math.inf else 0)
            if message is not None:
                self._accept(message)
            elif deadline == math.inf:
                self._complete_until = self.clock.now(before) - _DELIVERY
            else:
                break

    def _accept(self, message: can.Message) -> None:
        stamp = round(message.timestamp * SECOND) if math.isfinite(message.timestamp) else 0
        time_us = self.clock.place(stamp, self._host())
        if len(self._rows) >= self._capacity:
            self._lose(1)
        else:
            if self._has_gap:
                self._rows.append(overflow_row(time_us, self._number, self.dropped - self._dropped_before_gap))
                self._has_gap, self._dropped_before_gap = False, self.dropped
            self._rows.append(self.adapter.row(message, time_us, self._number))
            self.frames += 1
        self._complete_until = time_us

    def _lose(self, frames: int) -> None:
        self.dropped += frames
        self._has_gap |= frames > 0

    def _notice(self, rule: str, message: str) -> None:
        self.notices.append((self.clock.now(self._host()), rule, message))


def _reason(error: Exception) -> str:
    return " ".join(str(error).split()) or type(error).__name__
