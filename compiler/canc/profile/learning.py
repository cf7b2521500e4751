"""Learning a profile from the normal frames of training captures.

Periods come from the gaps. Limits come from running the device's own rules, wide open, over the same frames.
"""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from canc.detector import Detector
from canc.language.operator import Column
from canc.package.host import HostDetector
from canc.profile.model import Format, Message, Profile
from canc.train.capture import Capture
from canc_runtime.errors import ModelError
from canc_runtime.frames import ERROR, FD, REMOTE, SECOND, Frames, format_id, split_stream

MAX_MESSAGES = 4096

_FEWEST_GAPS = 8
_LONGEST_PERIOD = 20 * SECOND
_LONGEST_DEADLINE = 300 * SECOND
_WIDE_OPEN = 500 * SECOND
# Of two frames in one period, one is a whole period early. So this much is allowed for free, and keeps jitter quiet.
_LEAST_TOLERANCE = 0.6
_MOST_TOLERANCE = 4
_SHORTEST_DEADLINE = 250_000
_SHORTEST_SILENCE = 100_000
_USUAL = 0.995

_TRACE = [
    Column(name, f"rules_evidence.timed ? (float)rules_evidence.{name} : canc_missing()")
    for name in ("lateness", "flips")
]


@dataclass
class _Observed:
    """One stream's normal frames, over all captures."""

    formats: set[Format] = field(default_factory=set)
    lengths: set[int] = field(default_factory=set)
    count: int = 0
    gaps: list[NDArray[np.int64]] = field(default_factory=list)
    busiest_second: int = 0


def learn_profile(captures: list[Capture], margin: float) -> Profile:
    buses = captures[0].frames.buses
    normal = [capture.frames[~capture.frames.is_attack] for capture in captures]
    silence = [_silence(normal, bus) for bus in range(len(buses))]
    observed: dict[int, _Observed] = defaultdict(_Observed)
    for capture in captures:
        _observe(capture.frames, silence, observed)
    if not observed:
        raise ModelError("the training data has no normal frames to learn a profile from")
    if len(observed) > MAX_MESSAGES:
        raise ModelError(
            f"the training data has {len(observed)} IDs, and a profile holds at most {MAX_MESSAGES}; "
            "label or remove any fuzzing in it"
        )
    streams = sorted(observed)
    drafts = [_draft(stream, observed[stream], buses, margin) for stream in streams]
    draft = Profile(silence=dict(zip(buses, silence, strict=True)), messages=drafts)

    probe = HostDetector(Detector(buses, profiles={"rules": draft}, trace=_TRACE))
    traces = defaultdict(list)
    for frames in normal:
        trace = probe.trace(frames)
        for stream, rows in frames.rows_by_stream().items():
            traces[stream].append(trace[rows])
    messages = [
        _calibrate(message, np.concatenate([np.empty((0, len(_TRACE))), *traces[stream]]), observed[stream], margin)
        for stream, message in zip(streams, drafts, strict=True)
    ]
    return Profile(silence=draft.silence, messages=messages)


def _silence(normal: list[Frames], bus: int) -> int:
    gaps = np.concatenate([np.diff(frames.time_us[frames.bus == bus]) for frames in normal])
    usual = np.quantile(gaps, 0.999, method="lower") if len(gaps) else _LONGEST_DEADLINE
    return int(np.clip(3 * usual, _SHORTEST_SILENCE, _LONGEST_DEADLINE))


def _observe(frames: Frames, silence: list[int], observed: dict[int, _Observed]) -> None:
    requests = ((frames.flags & (REMOTE | ERROR)) == REMOTE) & ~frames.is_attack
    for stream in np.unique(frames.stream[requests]).tolist():
        observed[stream].formats.add("remote")
    silences_before = np.zeros(len(frames), np.int64)
    for bus, limit in enumerate(silence):
        on_bus = np.flatnonzero(frames.bus == bus)
        silences_before[on_bus[1:]] = np.cumsum(np.diff(frames.time_us[on_bus]) > limit)
    is_attack = frames.is_attack
    for stream, rows in frames.rows_by_stream().items():
        real = ~is_attack[rows]
        if not real.any():
            continue
        seen, own = observed[stream], rows[real]
        times = np.maximum.accumulate(frames.time_us[own])
        seen.count += len(own)
        seen.lengths.update(np.unique(frames.length[own]).tolist())
        seen.formats.update("fd" if fd else "classic" for fd in np.unique(frames.flags[own] & FD))
        in_a_second = np.searchsorted(times, times + SECOND) - np.arange(len(times))
        seen.busiest_second = max(seen.busiest_second, int(in_a_second.max()))
        # A gap across an attack frame or a silent bus says nothing about the sender.
        clean = (np.diff(np.flatnonzero(real)) == 1) & (np.diff(silences_before[own]) == 0)
        seen.gaps.append(np.diff(times)[clean])


def _draft(stream: int, seen: _Observed, buses: tuple[str, ...], margin: float) -> Message:
    bus, extended, id = split_stream(stream)
    gaps = np.concatenate([np.empty(0, np.int64), *seen.gaps])
    period = _period(gaps)
    message = Message(
        bus=buses[bus],
        id=format_id(id, extended),
        frames_seen=seen.count,
        formats=sorted(seen.formats),
        shortest=min(seen.lengths, default=0),
        longest=max(seen.lengths, default=0),
        periodic=period is not None,
        period=period or 1,
        tolerance=_WIDE_OPEN,
    )
    if period:
        catches_up = gaps.min() < period / 2
        credit = np.clip(margin * (gaps.max() - period) * catches_up, period / 2, 2 * _MOST_TOLERANCE * period)
        deadline = np.clip(2 * margin * gaps.max(), max(5 * period, _SHORTEST_DEADLINE), _LONGEST_DEADLINE)
        message.credit, message.deadline = int(credit), int(deadline)
    return message


def _period(gaps: NDArray[np.int64]) -> int | None:
    """The mean gap, leaving out pauses. A logger that stamps frames in batches moves the median but not the mean."""
    if len(gaps) < _FEWEST_GAPS:
        return None
    steady = gaps[gaps <= 2.5 * np.quantile(gaps, 0.75)]
    period = float(steady.mean())
    return round(period) if 16 <= period <= _LONGEST_PERIOD and len(steady) >= 0.95 * len(gaps) else None


def _calibrate(draft: Message, trace: NDArray[np.float32], seen: _Observed, margin: float) -> Message:
    lateness, flips = trace[~np.isnan(trace[:, 0])].T
    message = draft.model_copy(update={"usual_flips": int(np.quantile(flips, _USUAL)) if len(flips) else 64})
    if draft.periodic:
        message.tolerance = int(max(_LEAST_TOLERANCE * draft.period, -margin * lateness.min()))
        message.jitter = int(min(np.quantile(np.abs(lateness), _USUAL), draft.period)) + 1
        if message.tolerance <= _MOST_TOLERANCE * draft.period:
            return message
    cap = min(round(2 * margin * seen.busiest_second) + 10, SECOND // 16)
    rate_cap = {
        "periodic": False,
        "period": SECOND // cap,
        "tolerance": SECOND,
        "credit": 0,
        "jitter": 0,
        "deadline": 0,
    }
    return message.model_copy(update=rate_cap)
