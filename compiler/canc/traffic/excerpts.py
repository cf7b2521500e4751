"""A part of a log, by time and by channel."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

from canc_runtime.buses import without_channels
from canc_runtime.errors import CancError
from canc_runtime.frames import SECOND, Frames


def excerpt(chunks: Iterable[Frames], start: float, until: float, channels: Sequence[str]) -> Iterator[Frames]:
    """The frames from `start` to just before `until`, in seconds after the first. No `channels` means all."""
    if not start < until:
        raise CancError(f"--from {start:g} must be less than --until {until:g}")
    first, last, found, seen = None, 0.0, False, set[str]()
    for frames in filter(len, chunks):
        first = frames.time_us[0] if first is None else first
        seconds = (frames.time_us - first) / SECOND
        last = max(last, seconds.max())
        seen.update(frames.buses)
        within = (start <= seconds) & (seconds < until)
        found |= bool(within.any())
        others = [name for name in frames.buses if channels and name not in channels]
        if len(others) < len(frames.buses):
            yield without_channels(frames if within.all() else frames[within], others)
    if unknown := [name for name in channels if name not in seen]:
        raise CancError(f"the log has no channel {unknown[0]}; it has {', '.join(sorted(seen))}")
    if seen and not found:
        raise CancError(f"no frame is in that time; the log runs from 0 to {last:g} s after its first frame")
