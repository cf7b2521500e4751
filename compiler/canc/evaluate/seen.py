"""Recognising a training log under another name, format or labelling, from a few hashes kept in the artifact."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np
from pydantic import BaseModel

from canc.traffic.capture import Capture, fingerprints
from canc_runtime.frames import Frames

SEEN_FILE = "seen.json"
_SAMPLES = 128


class Seen(BaseModel):
    samples: dict[str, list[tuple[int, int]]]  # by capture: the time and the hash of evenly spaced frames

    @classmethod
    def of(cls, captures: Iterable[Capture]) -> Seen:
        samples = {}
        for capture in captures:
            frames = capture.frames[:: len(capture.frames) // _SAMPLES + 1]
            samples[capture.name] = list(zip(frames.time_us.tolist(), fingerprints(frames).tolist(), strict=True))
        return cls(samples=samples)

    def overlapping(self, frames: Frames) -> list[str]:
        """The captures of which these frames hold most samples, of those that fall in their time."""
        first, last, hashes = frames.time_us.min(), frames.time_us.max(), np.sort(fingerprints(frames))
        names = []
        for name, samples in self.samples.items():
            due = np.array([hashed for time_us, hashed in samples if first <= time_us <= last], np.uint64)
            found = hashes.take(np.searchsorted(hashes, due), mode="clip") == due
            if 2 * found.sum() > len(due):
                names.append(name)
        return names
