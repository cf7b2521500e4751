"""Learning when an ID sends. Periods come from the gaps; limits come from running the device's own rules wide open."""

from __future__ import annotations

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from canc.profile.model import LONGEST_WAIT, Kind, Message
from canc.profile.observation import Observed, busiest_second, holds_on_held_out_time
from canc_runtime.frames import SECOND

TRACED = ("lateness", "flips", "extra", "explained", "extras_owed")
UNSTEADY = "it does not hold on held-out training time"

_FEWEST_GAPS = 6
_PERIODS = (100, 20 * SECOND)
_NO_PERIOD: tuple[Kind, float] = ("event_driven", 0)
_REGULAR_SHARE = 0.9
_RUN = 10  # this many equal gaps in a row are a rate of their own, and no burst
_WIDE_OPEN, _ENDLESS_BURST = 500 * SECOND, 2000
# Of two frames in one period, one is a whole period early. So this much is allowed for free, and keeps jitter quiet.
_LEAST_TOLERANCE = 0.6
_MOST_TOLERANCE = 3
# Slow messages often also go out when a signal changes, and a short drive may never show it.
_EVENTFUL_PERIOD = 75_000
_LEAST_BURST, _MOST_BURST = 8, 100
_EXTRA_INTERVAL = SECOND // 4
_RARE_GAP = 20 * SECOND
_PAUSE_PERIODS = 10
_SHORTEST_DEADLINE = 150_000
_DEADLINE_PERIODS = 3.2
_USUAL = 0.995


def find_period(gaps: NDArray[np.int64]) -> tuple[Kind, int]:
    kind, period = _find_period(gaps) if len(gaps) >= _FEWEST_GAPS else _NO_PERIOD
    return (kind, round(period)) if _PERIODS[0] <= period <= _PERIODS[1] else ("event_driven", 0)


def _find_period(gaps: NDArray[np.int64]) -> tuple[Kind, float]:
    def near(rate: float) -> NDArray[np.bool_]:
        return np.abs(gaps - rate) <= 0.25 * rate

    median = float(np.median(gaps))
    if len(gaps) >= _RUN:
        runs = sliding_window_view(gaps, _RUN)
        rates = runs[runs.max(axis=1) < 1.4 * runs.min(axis=1)].mean(axis=1)
        if len(rates) and rates.max() > 1.6 * rates.min():
            fast, slow = (
                float(np.median(rates[np.abs(rates - end) <= 0.25 * end])) for end in (rates.min(), rates.max())
            )
            return ("two_rate", fast) if (near(fast) | near(slow)).mean() >= _REGULAR_SHARE else _NO_PERIOD
    # A logger that stamps frames in batches moves the median, but not the mean of the gaps that are no pauses.
    steady = gaps[gaps <= 2.5 * np.quantile(gaps, 0.75)]
    if median < _EVENTFUL_PERIOD and len(steady) >= 0.95 * len(gaps) and near(median).sum() < 0.98 * len(steady):
        # Jitter evens out over many frames. A rate that follows the vehicle's state does not.
        means = [part.mean() for part in np.array_split(steady, max(1, len(steady) // 50))]
        if max(means) < 1.25 * min(means):
            return "periodic", float(steady.mean())
    if (gaps < 0.75 * median).mean() > 0.25 or (gaps > 1.25 * median).mean() > 1 - _REGULAR_SHARE:
        return _NO_PERIOD
    return "periodic", float(gaps[near(median)].mean()) if near(median).any() else 0


def open_schedule(message: Message, seen: Observed, kind: Kind, period: int, margin: float) -> None:
    """Give the message its period, with limits that nothing breaks."""
    if not period:
        cap_rate(message, seen, margin)
        return
    gaps = seen.gaps
    message.kind, message.period, message.refill, message.burst = kind, period, _EXTRA_INTERVAL, _ENDLESS_BURST
    if period >= _EVENTFUL_PERIOD:
        message.extras, message.tolerance, message.credit = "any", round(_LEAST_TOLERANCE * period), period // 2
    else:
        longest = gaps.max() if len(gaps) and gaps.min() < period / 2 else 0
        message.tolerance = _WIDE_OPEN
        message.credit = int(np.clip(margin * (longest - period), period // 2, _MOST_TOLERANCE * period))


def close_schedule(message: Message, seen: Observed, trace: NDArray[np.float32], margin: float, stated: bool) -> None:
    """Set the limits from `trace`, which has a row of TRACED for each of the frames in `seen`."""
    timed = ~np.isnan(trace[:, 0])
    (lateness, flips, extra, explained, owed), folds = trace[timed].T, seen.column("folds")[timed]
    message.usual_flips = int(np.quantile(flips, _USUAL)) if len(flips) else 64
    if not (period := message.period):
        return
    off = np.abs(lateness[(extra == 0) & seen.own_gap[timed]])
    spread, jitter = np.quantile(off, (0.5, _USUAL)) if len(off) else (period / 20, period / 4)
    message.spread, message.jitter = (int(min(value, period)) + 1 + period // 200 for value in (spread, jitter))
    message.burst = max(_LEAST_BURST, round(margin * 2 * owed.max(initial=0) / message.refill))
    if message.extras == "any":
        spent = np.diff(owed, prepend=0) > 0
        message.extras = "any" if (spent & (explained == 0)).any() else "on_change" if spent.any() else "presumed"
        steady = message.burst <= _MOST_BURST
        if spent.any():  # it does send on events, so it may well send more of them
            message.refill = min(_EXTRA_INTERVAL, round(SECOND / (2 * margin * _busiest(seen))))
            message.burst *= 2
    else:
        least = _LEAST_TOLERANCE * period
        # One fold that is much worse than the rest says that worse may come.
        widening = margin if holds_on_held_out_time(-lateness, folds, margin, least) else 2 * margin
        message.tolerance = int(max(least, -widening * lateness.min(initial=0)))
        steady = message.tolerance <= _MOST_TOLERANCE * period
    _set_deadline(message, seen, margin, stated)
    if stated:
        message.tolerance = min(message.tolerance, _MOST_TOLERANCE * period)
    elif not steady:
        cap_rate(message, seen, margin)
        message.disabled["early"] = UNSTEADY


def cap_rate(message: Message, seen: Observed, margin: float) -> None:
    """Treat the message as event-driven. A deadline that it has stays."""
    message.burst = min(round(2 * margin * _busiest(seen)) + 2 * _LEAST_BURST, 50_000)
    message.kind, message.extras, message.refill = "event_driven", "none", SECOND // message.burst
    count = len(seen.column("times"))
    if count and _busiest(seen) <= 2 and seen.recorded_us / count > _RARE_GAP:  # lone frames, far apart
        message.burst, message.refill = _LEAST_BURST, _RARE_GAP // 5
    message.period = message.tolerance = message.credit = message.spread = message.jitter = 0


def _busiest(seen: Observed) -> int:
    return max((busiest_second(stretch.times) for stretch in seen.stretches), default=0)


def _set_deadline(message: Message, seen: Observed, margin: float, stated: bool) -> None:
    least = max(_DEADLINE_PERIODS * message.period, _SHORTEST_DEADLINE)
    folds = seen.column("folds")[seen.own_gap]
    if not stated and seen.gaps.max(initial=0) > max(_PAUSE_PERIODS * np.quantile(seen.gaps, 0.95), SECOND):
        message.disabled["missing"] = "it pauses in training, for no time that can be bounded"
    elif stated or holds_on_held_out_time(seen.gaps, folds, margin + 0.5, least):
        message.deadline = int(min(max((margin + 0.5) * seen.gaps.max(initial=0), least), LONGEST_WAIT))
    else:
        message.disabled["missing"] = UNSTEADY
