"""One bus as a whole: its load and bit rate, and the clock faults that show only against its traffic."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from canc.inspection.bins import BINS, LOWER_EDGES, bin_of, quantile_bin
from canc.inspection.clock import RESTART_US, BusClock, Finding
from canc.inspection.results import BusReport, IdReport
from canc.traffic.arbitration import frame_bits
from canc.wording import counted, duration
from canc_runtime.frames import ERROR, FD, SECOND, Frames

ENOUGH_FRAMES = 200

_BITRATES = (1_000_000, 500_000, 250_000, 125_000)
_PACE_UNIT = 1000  # a pace is nanoseconds per bit: a step divided by the length of the frames around it
_BACK_TO_BACK_SHARE, _STRAY_SHARE, _BATCHED_SHARE = 0.05, 0.02, 0.1
_SHORTEST_FRAME_BITS = 47
_SHORTEST_SILENCE_US, _SILENCE_TO_LONG_STEP = SECOND // 2, 20
_SILENCES_NAMED = 5


class BusTally:
    def __init__(self) -> None:
        self.clock = BusClock()
        self.silent_us = 0
        self._frames = self._errors = self._fd = self._bits = self._last_bits = 0
        self._now_us = self._latest_us = 0  # from the first frame, with the clock's restarts taken out
        self._second = self._second_bits = self._peak_bits = 0
        self._steps, self._paces = np.zeros(BINS, np.int64), np.zeros(BINS, np.int64)
        self._silences: list[tuple[int, int]] = []  # the longest: their length, and the log's time at their start

    def add(self, frames: Frames) -> NDArray[np.int64]:
        """Returns each frame's time on a clock that does not restart."""
        steps = self.clock.add(frames.time_us)
        is_error, is_fd = (frames.flags & ERROR) != 0, (frames.flags & FD) != 0
        bits = frame_bits(frames)
        bits[is_error] = 0
        self._add_steps(steps, frames.time_us, np.where(is_fd, _SHORTEST_FRAME_BITS, bits))
        steps[steps <= -RESTART_US] = 0
        time_us = self._now_us + steps.cumsum()
        self._now_us = int(time_us[-1])
        self._add_load(time_us, bits)
        self._frames += len(frames)
        self._errors += int(np.count_nonzero(is_error))
        self._fd += int(np.count_nonzero(is_fd))
        return time_us

    def report(self, name: str, bitrate: int | None, ids: tuple[IdReport, ...], unlisted: int) -> BusReport:
        estimate = None if bitrate else self._estimated_bitrate()
        bitrate = bitrate or estimate
        seconds = self._latest_us / SECOND
        findings = self.clock.findings() + [finding for finding in (self._batching(), self._gaps()) if finding]
        return BusReport(
            name=name,
            frames=self._frames,
            error_frames=self._errors,
            fd_frames=self._fd,
            unlisted_frames=unlisted,
            duration_us=self._latest_us,
            frames_per_second=self._frames / seconds if seconds else None,
            bitrate=bitrate,
            bitrate_is_estimate=estimate is not None,
            mean_load=self._bits / seconds / bitrate if bitrate and seconds else None,
            peak_load=self._peak_bits / bitrate if bitrate and seconds >= 1 else None,
            clock=tuple(findings),
            ids=ids,
        )

    def _add_steps(self, steps: NDArray[np.int64], time_us: NDArray[np.int64], bits: NDArray[np.int64]) -> None:
        # Loggers stamp either end of a frame, so a step spans one of two frames: at least the shorter.
        spanned = np.minimum(bits, np.concatenate(([self._last_bits], bits[:-1])))
        self._last_bits = int(bits[-1])
        paces = steps.astype(np.float32) * _PACE_UNIT / np.maximum(spanned, 1).astype(np.float32)
        self._paces += np.bincount(bin_of(paces)[(spanned > 0) & (steps >= 0)], minlength=BINS)
        self._steps += np.bincount(bin_of(steps), minlength=BINS)
        long = np.flatnonzero(steps >= _SHORTEST_SILENCE_US)
        self.silent_us += int(steps[long].sum())
        self._silences += zip(steps[long].tolist(), (time_us[long] - steps[long]).tolist(), strict=True)
        self._silences = sorted(self._silences, reverse=True)[:_SILENCES_NAMED]

    def _add_load(self, time_us: NDArray[np.int64], bits: NDArray[np.int64]) -> None:
        latest = np.maximum(np.maximum.accumulate(time_us), self._latest_us)
        seconds = latest // SECOND
        totals = np.add.reduceat(bits, np.concatenate(([0], np.flatnonzero(seconds[1:] != seconds[:-1]) + 1)))
        self._bits += int(totals.sum())
        if seconds[0] == self._second:
            totals[0] += self._second_bits
        self._latest_us, self._second, self._second_bits = int(latest[-1]), int(seconds[-1]), int(totals[-1])
        self._peak_bits = max(self._peak_bits, int(totals.max()))

    def _share_faster_than(self, bitrate: float) -> float:
        paces = self._paces[: bin_of(np.array([_PACE_UNIT * SECOND / bitrate]))[0]]
        return float(paces.sum() / max(self._paces.sum(), 1))

    def _estimated_bitrate(self) -> int | None:
        """The usual rate at which many frames follow each other with no pause, and almost none come sooner."""
        if self._frames < ENOUGH_FRAMES or self._fd or self.clock.coarse_tick_us is not None:
            return None
        for bitrate in _BITRATES:
            too_soon = self._share_faster_than(1.25 * bitrate)
            back_to_back = self._share_faster_than(0.8 * bitrate) - too_soon
            if too_soon <= _STRAY_SHARE and back_to_back >= _BACK_TO_BACK_SHARE:
                return bitrate
        return None

    def _batching(self) -> Finding | None:
        share = self._share_faster_than(1.25 * max(_BITRATES))
        if self._frames < ENOUGH_FRAMES or share < _BATCHED_SHARE or self.clock.coarse_tick_us is not None:
            return None
        return Finding(
            "batched",
            False,
            f"Times are batched: {share:.0%} of frames follow the one before sooner than even 1 Mbit/s allows, so the "
            "logger stamped them when it fetched them. Periods are right, but jitter is the logger's, and timing "
            "rules learned here will be looser than the bus needs.",
        )

    def _gaps(self) -> Finding | None:
        long_step_us = LOWER_EDGES[quantile_bin(self._steps, 0.99)]
        tick_us = self.clock.coarse_tick_us or 0
        shortest_us = max(_SHORTEST_SILENCE_US, _SILENCE_TO_LONG_STEP * long_step_us, 2 * tick_us)
        shortest_bin = int(np.searchsorted(LOWER_EDGES, shortest_us))
        count = int(self._steps[shortest_bin:].sum())
        if not count:
            return None
        named = ", ".join(f"{duration(length)} at {start / SECOND:.3f}" for length, start in self._silences[:count])
        return Finding(
            "gaps",
            False,
            f"The whole bus is silent {counted(count, 'time')}{', longest' if count > _SILENCES_NAMED else ''}: "
            f"{named}. Either it slept or the logger lost frames. There, every message looks late and counters jump.",
        )
