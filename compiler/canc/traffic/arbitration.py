"""Who gets the bus, and for how long."""

from __future__ import annotations

import heapq

import numpy as np
from numpy.typing import NDArray

from canc_runtime.constants import EXTENSION_BITS
from canc_runtime.frames import EXTENDED, Frames

_STANDARD_HEADER_BITS, _EXTENDED_HEADER_BITS = 34, 54  # every stuffed field but the data
_TRAILER_BITS = 13  # delimiters, acknowledgement, end of frame and intermission
_BITS_PER_STUFF_BIT = 10  # typical; the worst case is 4


def frame_bits(frames: Frames) -> NDArray[np.int64]:
    """How many bit times each classic frame holds the bus, with a typical number of stuff bits."""
    header = np.where(frames.flags & EXTENDED, _EXTENDED_HEADER_BITS, _STANDARD_HEADER_BITS)
    stuffed = header + 8 * frames.length.astype(np.int64)
    return stuffed + stuffed // _BITS_PER_STUFF_BIT + _TRAILER_BITS


def arbitrate(queued: Frames, bitrate: int) -> Frames:
    """Send frames that become ready at their `time_us`. Like a logger, the result stamps each at its end."""
    queued = queued.sorted_by_time()
    count = len(queued)
    ready = queued.time_us.tolist()
    durations = (-(-frame_bits(queued) * 1_000_000 // bitrate)).tolist()
    # One integer orders the waiting frames: by priority, then first come, first served.
    claims = (_priorities(queued) * count + np.arange(count)).tolist()

    ends = [0] * count
    waiting: list[int] = []
    arrived = 0
    now = ready[0] if ready else 0
    for _ in range(count):
        if not waiting and ready[arrived] > now:
            now = ready[arrived]
        while arrived < count and ready[arrived] <= now:
            heapq.heappush(waiting, claims[arrived])
            arrived += 1
        winner = heapq.heappop(waiting) % count
        now += durations[winner]
        ends[winner] = now
    queued.time_us[:] = ends
    return queued.sorted_by_time()


def _priorities(frames: Frames) -> NDArray[np.int64]:
    """Lowest wins. IDs meet leading bits first, and an 11-bit ID beats a 29-bit one that starts with it."""
    id = frames.id.astype(np.int64)
    return np.where(frames.flags & EXTENDED, id << 1 | 1, id << EXTENSION_BITS + 1)
