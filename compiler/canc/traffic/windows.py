"""Choosing when attacks happen."""

from __future__ import annotations

import numpy as np

from canc.traffic.victims import Overheard, Window
from canc_runtime.errors import CancError
from canc_runtime.frames import SECOND

CLEAN_START_US = 3 * SECOND
SEPARATION_US = 3 * SECOND + 1
SHORTEST_US = SECOND // 2
_SILENCE_US = SECOND
_VARIATION = 0.4
_MEAN_EXTRA_SEPARATION_US = 300_000
_SHORTENING = 0.8


def plan_windows(heard: Overheard, needed: int, length_us: int, random: np.random.Generator) -> list[Window]:
    """As many windows of about `length_us` as fit, shortened if that is fewer than `needed`."""
    spans = _free_spans(heard)
    shortest_us = min(SHORTEST_US, length_us)
    typical_us = float(length_us)
    while typical_us >= shortest_us:
        windows = [window for span in spans for window in _fill(span, typical_us, 1.0, random)]
        if len(windows) >= needed:
            return windows
        typical_us *= _SHORTENING
    windows = [window for span in spans for window in _fill(span, shortest_us, 0.0, random)]
    if len(windows) >= needed:
        return windows
    needed_us = CLEAN_START_US + needed * (shortest_us + SEPARATION_US) - SEPARATION_US
    raise CancError(
        f"the capture lasts {heard.frames.duration_us / SECOND:.1f} s and has room for {len(windows)} of {needed} "
        f"attacks; it needs at least {np.ceil(needed_us / SECOND * 10) / 10:g} s of unbroken, attack-free traffic. "
        "Use a longer capture, or inject fewer attacks"
    )


def _free_spans(heard: Overheard) -> list[Window]:
    """Stretches of traffic that are clear of the capture's start, its silences and its labelled attacks."""
    times = heard.genuine_times
    if not len(times):
        return []
    blocked = [(int(times[gap]), int(times[gap + 1])) for gap in np.flatnonzero(np.diff(times) > _SILENCE_US)]
    labelled = heard.frames.time_us[heard.frames.is_attack]
    runs = np.split(labelled, np.flatnonzero(np.diff(labelled) > SEPARATION_US) + 1)
    blocked += [(int(run[0]) - SEPARATION_US, int(run[-1]) + SEPARATION_US) for run in runs if len(run)]
    spans, start, last = [], int(times[0]) + CLEAN_START_US, int(times[-1])
    for block_start, block_end in sorted([*blocked, (last, last)]):
        if block_start > start:
            spans.append(Window(start, block_start))
            start = block_start + SEPARATION_US
        start = max(start, block_end)
    return spans


def _fill(span: Window, typical_us: float, variety: float, random: np.random.Generator) -> list[Window]:
    bounds, start = [], span.start_us
    while (end := start + round(typical_us * (1 + variety * random.uniform(-_VARIATION, _VARIATION)))) <= span.end_us:
        bounds.append((start, end))
        start = end + SEPARATION_US + round(variety * random.exponential(_MEAN_EXTRA_SEPARATION_US))
    if not bounds:
        return []
    delays = np.sort(random.integers(span.end_us - bounds[-1][1] + 1, size=len(bounds))).tolist()
    return [Window(start + delay, end + delay) for (start, end), delay in zip(bounds, delays, strict=True)]
