"""The true class of a window, the same in training and in evaluation."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from canc.traffic.capture import Capture
from canc_runtime.windows import read_by


def window_classes(
    capture: Capture,
    first: NDArray[np.int64],
    stop: NDArray[np.int64],
    streams: Sequence[int] | None,
    left_out: NDArray[np.bool_] | None = None,
) -> tuple[NDArray[np.intp], list[str]]:
    """Each window's class, and the classes' names. One attack frame that the model reads makes a window an attack.

    The class is the commonest among them. A window with none can still overlap a stretch of suppressed frames.
    """
    frames = capture.frames
    read = read_by(frames, streams) if left_out is None else read_by(frames, streams) & ~left_out
    names = list(dict.fromkeys([*frames.classes, *(attack.kind for attack in capture.suppressions)]))
    labels, most = np.zeros(len(first), np.intp), np.zeros(len(first), np.intp)
    for attack in capture.suppressions:
        if streams is None or attack.stream in streams:
            overlaps = (frames.time_us[first] <= attack.end_us) & (frames.time_us[stop - 1] >= attack.start_us)
            labels[overlaps] = names.index(attack.kind)
    for label in np.unique(frames.label[read & frames.is_attack]).tolist():
        rows = np.flatnonzero(read & (frames.label == label))
        count = np.searchsorted(rows, stop) - np.searchsorted(rows, first)
        labels[count > most] = label
        most = np.maximum(most, count)
    return labels, names
