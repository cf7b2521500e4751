"""The faults of a logger's clock that make a log useless for timing. Cheap enough to run beside any reader."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from canc.wording import counted, duration
from canc_runtime.constants import REORDER_WINDOW_US
from canc_runtime.frames import Frames

RESTART_US = 250_000  # no driver's queue delays a frame this long, so a longer step back is the clock's doing

_ENOUGH_STEPS = 50
_COARSE_US = 900  # a millisecond, less rounding
_USELESS_US = 4_500  # half the period of the usual fast message
_COARSE_TIED_SHARE, _COARSE_FINE_SHARE = 0.1, 0.01
_DISORDERED_SHARE = 0.25

Fault = Literal["coarse", "wrapping", "restarting", "stepping_back", "batched", "gaps", "interleaved"]


@dataclass(frozen=True)
class Finding:
    fault: Fault
    is_serious: bool  # timing rules cannot be learned or judged from this log
    text: str


class BusClock:
    """Counts of the steps in time from each frame of one bus to the next."""

    def __init__(self) -> None:
        self.last_us: int | None = None
        self.steps = self.tied = self.fine = self.backward = self.restarts = self.longest_back_us = 0
        self._tick_us = self._shortest_restart_us = 1 << 62
        self._longest_restart_us = 0

    def add(self, time_us: NDArray[np.int64]) -> NDArray[np.int64]:
        """Returns the step that led to each frame. That of the very first is zero, and is not counted."""
        leading = np.empty_like(time_us)
        leading[0] = 0 if self.last_us is None else int(time_us[0]) - self.last_us
        np.subtract(time_us[1:], time_us[:-1], out=leading[1:])
        steps = leading[self.last_us is None :]
        self.last_us = int(time_us[-1])

        back = steps[steps < 0]
        tied, short = int(np.count_nonzero(steps == 0)), int(np.count_nonzero(steps < _COARSE_US))
        self.steps += len(steps)
        self.tied += tied
        self.fine += short - tied - len(back)
        if short < len(steps):  # as unsigned numbers, the shorter steps wrap round and lose
            self._tick_us = min(self._tick_us, int((steps - _COARSE_US).view(np.uint64).min()) + _COARSE_US)
        restarts, slips = -back[back <= -RESTART_US], -back[back > -RESTART_US]
        self.backward += len(slips)
        self.longest_back_us = int(slips.max(initial=self.longest_back_us))
        self.restarts += len(restarts)
        self._shortest_restart_us = int(restarts.min(initial=self._shortest_restart_us))
        self._longest_restart_us = int(restarts.max(initial=self._longest_restart_us))
        return leading

    @property
    def coarse_tick_us(self) -> int | None:
        """The clock's tick if frames often share one, and 0 if it never ticks."""
        moves = self.steps - self.tied
        if self.steps < _ENOUGH_STEPS or self.tied < _COARSE_TIED_SHARE * self.steps:
            return None
        if moves == self.backward + self.restarts:
            return 0
        return self._tick_us if self.fine <= _COARSE_FINE_SHARE * moves else None

    @property
    def is_too_coarse(self) -> bool:
        tick = self.coarse_tick_us
        return tick is not None and not 0 < tick < _USELESS_US

    def findings(self) -> list[Finding]:
        return [finding for finding in (self._coarseness(), self._restarting(), self._stepping_back()) if finding]

    def _coarseness(self) -> Finding | None:
        tick = self.coarse_tick_us
        if tick is None:
            return None
        spread = f"{self.steps + 1:,} frames share {counted(self.steps + 1 - self.tied, 'distinct time')}"
        if not self.is_too_coarse:
            meaning = "Periods are right, but jitter is overstated, and a frame less than a tick early goes unseen."
            return Finding("coarse", False, f"The clock ticks every {duration(tick)}: {spread}. {meaning}")
        pace = f"ticks only every {duration(tick)}" if tick else "never advances"
        return Finding(
            "coarse",
            True,
            f"The clock {pace}: {spread}. That is useless for timing: an injected frame cannot be told from one that "
            "is on time. IDs and payloads are still usable; for timing rules, record with a finer clock.",
        )

    def _restarting(self) -> Finding | None:
        if not self.restarts:
            return None
        size = duration(self._longest_restart_us)
        if self.restarts > 1 and self._shortest_restart_us > 0.8 * self._longest_restart_us:
            return Finding(
                "wrapping",
                True,
                f"The clock wraps: it starts again about every {size}, {self.restarts:,} times in all. Gaps across a "
                "wrap are wrong, so timing rules cannot be trusted. Record with the computer's clock, not the "
                "adapter's.",
            )
        return Finding(
            "restarting",
            True,
            f"The clock jumps back {counted(self.restarts, 'time')}, by up to {size}, as when a logger restarts or "
            "logs are joined. Timing across a jump means nothing; split the log there.",
        )

    def _stepping_back(self) -> Finding | None:
        if not self.backward:
            return None
        return Finding(
            "stepping_back",
            self.steps >= _ENOUGH_STEPS and self.backward > _DISORDERED_SHARE * self.steps,
            f"Time steps back {counted(self.backward, 'time')}, by up to {duration(self.longest_back_us)}: frames "
            "were not written in the order of their times. Timing rules can take them for early or late ones; sort "
            "the log by time.",
        )


class BusOrder:
    """The steps back in time from a frame of one bus to the next frame, of another."""

    def __init__(self) -> None:
        self._last: tuple[int, str] | None = None  # the time and bus of the last frame
        self._steps = self._longest_us = 0

    def add(self, frames: Frames) -> None:
        if not len(frames):
            return
        time_us, bus = frames.time_us, frames.bus
        rows = np.flatnonzero((time_us[1:] < time_us[:-1]) & (bus[1:] != bus[:-1]))
        back = time_us[rows] - time_us[rows + 1]
        if self._last and time_us[0] < self._last[0] and frames.buses[bus[0]] != self._last[1]:
            back = np.append(back, self._last[0] - time_us[0])
        self._steps, self._longest_us = self._steps + len(back), int(back.max(initial=self._longest_us))
        self._last = int(time_us[-1]), frames.buses[bus[-1]]

    def findings(self, clocks: Iterable[BusClock]) -> list[Finding]:
        if not self._steps:
            return []
        text = f"Time steps back {counted(self._steps, 'time')} from one bus to another"
        # A bus's own long step back has its own finding, and explains one between buses.
        is_reset = any(clock.restarts or clock.longest_back_us > REORDER_WINDOW_US for clock in clocks)
        if is_reset or self._longest_us <= REORDER_WINDOW_US:
            text += ": the logger wrote their queues in turn. That does not harm timing within a bus."
            return [Finding("interleaved", False, text)]
        text += (
            f", by up to {duration(self._longest_us)}, which a detector takes for a restart of its clock. "
            "`canc build`, `test` and `eval` merge the buses by time; for other commands, sort the log by time."
        )
        return [Finding("interleaved", True, text)]


class ClockCheck:
    """Give it the chunks of one log, in order."""

    def __init__(self) -> None:
        self._clocks: defaultdict[str, BusClock] = defaultdict(BusClock)
        self._order = BusOrder()

    def add(self, frames: Frames) -> None:
        self._order.add(frames)
        for name, rows in rows_by_bus(frames):
            self._clocks[name].add(frames.time_us[rows])

    def warnings(self) -> list[str]:
        """One for each serious fault of each bus, and of their order."""
        of_order = [finding.text for finding in self._order.findings(self._clocks.values()) if finding.is_serious]
        return of_order + [
            f"{name}: {finding.text}"
            for name, clock in sorted(self._clocks.items())
            for finding in clock.findings()
            if finding.is_serious
        ]


def rows_by_bus(frames: Frames) -> Iterator[tuple[str, slice | NDArray[np.intp]]]:
    """The name and rows of each bus that has frames."""
    for number, name in enumerate(frames.buses):
        on_bus = frames.bus == number
        if on_bus.any():
            yield name, slice(None) if on_bus.all() else np.flatnonzero(on_bus)
