"""Labelled feature rows for a learner."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from canc.package.host import HostDetector
from canc.progress import Progress
from canc.train.capture import Capture
from canc_runtime.frames import ERROR, NORMAL


@dataclass(frozen=True)
class Session:
    seed: int
    progress: Progress


@dataclass(frozen=True, eq=False)
class Examples:
    rows: NDArray[np.float32]
    labels: NDArray[Any]  # int32 indexes of `classes`, or float32 values to predict where there are no classes
    classes: list[str]  # on frames, the first is "normal"
    weights: NDArray[np.float32] | None = None  # of each row in the loss

    def with_rows(self, rows: NDArray[np.float32]) -> Examples:
        return replace(self, rows=rows)


def class_counts(captures: list[Capture]) -> Counter[str]:
    counts: Counter[str] = Counter()
    for frames in (capture.frames for capture in captures):
        labels = frames.label[(frames.flags & ERROR) == 0]
        counts.update(dict(zip(frames.classes, np.bincount(labels).tolist(), strict=False)))
    return +counts


def ordered_classes(counts: Counter[str]) -> list[str]:
    return sorted(counts, key=lambda name: (name != NORMAL, name))


def collect(
    encoded_by: list[tuple[HostDetector, list[Capture]]], classes: list[str], most_rows: int, session: Session
) -> Examples:
    """Encode each capture with its probe. Past `most_rows`, the largest classes are sampled down."""
    counts = class_counts([capture for _, captures in encoded_by for capture in captures])
    cap = _class_cap([counts[name] for name in classes], most_rows)
    if cap < max(counts.values(), default=0):
        session.progress(f"sampling about {most_rows:,} of {counts.total():,} rows, at most {cap:,} of a class")
    random = np.random.default_rng(session.seed)
    rows, labels = [], []
    for probe, captures in encoded_by:
        for frames in (capture.frames for capture in captures):
            number = np.array([classes.index(name) if name in classes else -1 for name in frames.classes], np.int32)
            share = np.array([cap / max(counts[name], 1) if name in classes else 0 for name in frames.classes])
            kept = (random.random(len(frames)) < share[frames.label]) & ((frames.flags & ERROR) == 0)
            rows.append(probe.trace(frames)[kept])
            labels.append(number[frames.label[kept]])
    if not rows:
        return Examples(np.empty((0, 0), np.float32), np.empty(0, np.int32), classes)
    return Examples(np.concatenate(rows), np.concatenate(labels), classes)


def _class_cap(counts: list[int], most_rows: int) -> int:
    """The largest cap on a class that keeps the total within `most_rows`."""
    room = most_rows
    for taken, count in enumerate(sorted(counts)):
        if count > (share := room // (len(counts) - taken)):
            return share
        room -= count
    return max(counts)
