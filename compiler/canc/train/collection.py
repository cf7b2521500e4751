"""Turning captures into examples, through the device's own encoder."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from canc.operators.windows import Window
from canc.package.host_encoder import HostEncoder
from canc.traffic.capture import Capture
from canc.traffic.truth import window_classes
from canc.train.class_limits import sampled_down
from canc.train.examples import Examples, Session

_SHIFTS = 4  # training windows start this many times as often as the device's, which teaches a model every phase


@dataclass(frozen=True, eq=False)
class Candidates:
    """Every example that a capture could give. None is encoded yet."""

    host: HostEncoder
    capture: Capture
    row_frames: NDArray[np.intp]  # the frame that gives each row
    starts: NDArray[np.intp]  # each example's first row
    labels: NDArray[np.integer]
    names: list[str]

    @classmethod
    def of(cls, host: HostEncoder, capture: Capture, window: Window | None, training: bool) -> Candidates:
        row_frames, size, step = host.frames_with_rows(capture), *((window.size, window.step) if window else (1, 1))
        # Under a random split, shifted windows would be near copies of held-out ones.
        if training and not capture.share:
            step = min(step, max(1, size // _SHIFTS))
        starts = np.arange(0, len(row_frames) - size + 1, step)
        starts = starts[capture.counted[row_frames[starts + size - 1]]]
        if not window and not host.encoding.ready:
            frames = capture.frames
            return cls(host, capture, row_frames, starts, frames.label[row_frames[starts]], list(frames.classes))
        ends = np.concatenate([[0], row_frames + 1])
        truth = window_classes(capture, ends[starts], ends[starts + size], host.encoding.streams)
        return cls(host, capture, row_frames, starts, *truth)


def class_counts(candidates: list[Candidates]) -> Counter[str]:
    counts: Counter[str] = Counter()
    for own in candidates:
        counts.update(dict(zip(own.names, np.bincount(own.labels).tolist(), strict=False)))
    return +counts


def collect(
    candidates: list[Candidates], shape: tuple[int, ...], classes: list[str], most: int, session: Session
) -> Examples:
    """Encode the examples of these classes. Past `most`, the largest classes are sampled down."""
    numbers = [
        np.array([classes.index(name) if name in classes else -1 for name in own.names], np.int32)[own.labels]
        for own in candidates
    ]
    offsets = np.arange(np.prod(shape[:-1], dtype=int)).reshape(shape[:-1])
    rows, labels = [np.empty((0, *shape), np.float32)], [np.empty(0, np.int32)]
    for own, number, kept in zip(candidates, numbers, sampled_down(numbers, most, session), strict=True):
        if kept.any():
            rows.append(own.host.rows(own.capture.frames, own.row_frames[np.add.outer(own.starts[kept], offsets)]))
            labels.append(number[kept])
    return Examples(np.concatenate(rows), np.concatenate(labels), classes)
