"""An encoder compiled for this machine, which gives training the rows that the device will make."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from canc.detector import Detector
from canc.encoding import Column, Encoding
from canc.package.host import HostDetector
from canc.rule_stage import Learned
from canc.traffic.capture import Capture
from canc_runtime.frames import Frames
from canc_runtime.windows import read_by


class HostEncoder:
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
