"""What window models made of a capture."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from canc_runtime.frames import ERROR, Frames

# A window spans the frames from row `first` up to row `stop`, and was judged at `time_us`.
WINDOW = np.dtype(
    [("first", "<i8"), ("stop", "<i8"), ("time_us", "<i8"), ("score", "<f4"), ("label", "u1"), ("stage", "u1")]
)
_STEP_NUMBERS = 1 << 24  # CANC_STEP_MASK + 1


def no_windows() -> NDArray[np.void]:
    return np.empty(0, WINDOW)


def decode_windows(events: NDArray[np.void], steps: int) -> NDArray[np.void]:
    """From the events that carry window verdicts, after `steps` frames in all. Rows count from the first of those."""
    windows = np.empty(len(events), WINDOW)
    windows["stop"] = steps - (steps - events["id"].astype(np.int64)) % _STEP_NUMBERS
    windows["first"] = windows["stop"] - events["frames"]
    windows["score"] = events["observed"].view(np.float32)
    for name in ("time_us", "label", "stage"):
        windows[name] = events[name]
    return windows


def read_by(frames: Frames, streams: Sequence[int] | None) -> NDArray[np.bool_]:
    """The frames that a model which reads these streams, or all of them, is judging."""
    data = (frames.flags & ERROR) == 0
    return data if streams is None else data & np.isin(frames.stream, np.array(streams, np.uint64))
