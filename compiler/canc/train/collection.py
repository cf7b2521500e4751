"""Turning captures into examples, through the device's own encoder."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from canc.detector import Detector
from canc.encoding import Column, Encoding
from canc.operators.windows import Window
from canc.package.host import HostDetector
from canc.rule_stage import Learned
from canc.traffic.capture import Capture
from canc.traffic.truth import window_classes
from canc.train.examples import Examples, Session
from canc_runtime.frames import Frames
from canc_runtime.windows import read_by

_SHIFTS = 4  # training windows start this many times as often as the device's, which teaches a model every phase


class Probe:
    """An encoding, compiled with the profiles that it reads."""

    def __init__(self, encoding: Encoding, buses: tuple[str, ...], profiles: dict[str, Learned]) -> None:
        self.encoding = encoding
        trace = [Column("has_row", f"(float)({encoding.has_row})"), *encoding.columns]
        self._host = HostDetector(Detector(buses, profiles, trace=trace, traced=encoding))

    def frames_with_rows(self, capture: Capture) -> NDArray[np.intp]:
        if not self.encoding.ready:
            return np.flatnonzero(read_by(capture.frames, None))
        return np.flatnonzero(np.concatenate([part[:, 0] != 0 for part in self._host.traces(capture.frames)]))

    def rows(self, frames: Frames, numbers: NDArray[np.intp]) -> NDArray[np.float32]:
        """The features of the frames with these numbers, which can come in any shape."""
        wanted, places = np.unique(numbers, return_inverse=True)
        found, start = [], 0
        for part in self._host.traces(frames):
            found.append(part[wanted[slice(*np.searchsorted(wanted, [start, start + len(part)]))] - start, 1:])
            start += len(part)
        return np.concatenate(found)[places.reshape(numbers.shape)]


@dataclass(frozen=True, eq=False)
class Candidates:
    """Every example that a capture could give. None is encoded yet."""

    probe: Probe
    capture: Capture
    row_frames: NDArray[np.intp]  # the frame that gives each row
    starts: NDArray[np.intp]  # each example's first row
    labels: NDArray[np.integer]
    names: list[str]

    @classmethod
    def of(cls, probe: Probe, capture: Capture, window: Window | None, training: bool) -> Candidates:
        row_frames, size, step = probe.frames_with_rows(capture), *((window.size, window.step) if window else (1, 1))
        # Under a random split, shifted windows would be near copies of held-out ones.
        if training and not capture.share:
            step = min(step, max(1, size // _SHIFTS))
        starts = np.arange(0, len(row_frames) - size + 1, step)
        starts = starts[capture.counted[row_frames[starts + size - 1]]]
        if not window and not probe.encoding.ready:
            frames = capture.frames
            return cls(probe, capture, row_frames, starts, frames.label[row_frames[starts]], list(frames.classes))
        ends = np.concatenate([[0], row_frames + 1])
        truth = window_classes(capture, ends[starts], ends[starts + size], probe.encoding.streams)
        return cls(probe, capture, row_frames, starts, *truth)


def class_counts(candidates: list[Candidates]) -> Counter[str]:
    counts: Counter[str] = Counter()
    for own in candidates:
        counts.update(dict(zip(own.names, np.bincount(own.labels).tolist(), strict=False)))
    return +counts


def collect(
    candidates: list[Candidates], shape: tuple[int, ...], classes: list[str], most: int, session: Session
) -> Examples:
    """Encode the examples of these classes. Past `most`, the largest classes are sampled down."""
    counts = Counter({name: count for name, count in class_counts(candidates).items() if name in classes})
    cap = _class_cap([counts[name] for name in classes], most)
    if cap < max(counts.values(), default=0):
        session.progress(f"sampling about {most:,} of {counts.total():,} examples, at most {cap:,} of a class")
    random = np.random.default_rng(session.seed)
    offsets = np.arange(np.prod(shape[:-1], dtype=int)).reshape(shape[:-1])
    rows, labels = [np.empty((0, *shape), np.float32)], [np.empty(0, np.int32)]
    for own in candidates:
        number = np.array([classes.index(name) if name in classes else -1 for name in own.names], np.int32)
        share = np.array([cap / counts[name] if counts[name] else 0 for name in own.names])
        kept = random.random(len(own.starts)) < share[own.labels]
        if kept.any():
            rows.append(own.probe.rows(own.capture.frames, own.row_frames[np.add.outer(own.starts[kept], offsets)]))
            labels.append(number[own.labels[kept]])
    return Examples(np.concatenate(rows), np.concatenate(labels), classes)


def _class_cap(counts: list[int], most_rows: int) -> int:
    """The largest cap on a class that keeps the total within `most_rows`."""
    room = most_rows
    for taken, count in enumerate(sorted(counts)):
        if count > (share := room // (len(counts) - taken)):
            return share
        room -= count
    return max(counts)
