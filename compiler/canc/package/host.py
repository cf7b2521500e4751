"""A detector compiled for this machine. Training runs the device's own code, so that code has no Python twin."""

from __future__ import annotations

import dataclasses
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from canc.detector import Detector
from canc.emit.detector import detector_sources
from canc.emit.sources import Sources
from canc.package.binary import build_binary
from canc_runtime.frames import Frames
from canc_runtime.machine import NativeMachine
from canc_runtime.replay import Replay, Result
from canc_targets.dispatch import host_level
from canc_targets.target import HOST, find_target

_FRAMES_TRACED_AT_ONCE = 1 << 16


def load_on_host(sources: Sources) -> NativeMachine:
    target = dataclasses.replace(find_target(HOST), levels=(host_level(),) if sources.models else ())
    with tempfile.TemporaryDirectory() as name:
        return NativeMachine(build_binary(sources, target, Path(name), Path(name)).path)


class HostDetector:
    def __init__(self, detector: Detector) -> None:
        self._detector = detector
        self._machine = load_on_host(detector_sources(detector, find_target(HOST), screens=False))

    def run(self, frames: Frames) -> Result:
        return self._replay().run(frames)

    def trace(self, frames: Frames) -> NDArray[np.float32]:
        return self._replay().trace(frames)

    def traces(self, frames: Frames) -> Iterator[NDArray[np.float32]]:
        """The same in parts, as a wide trace of a long capture would not fit in memory."""
        replay, step = self._replay(), _FRAMES_TRACED_AT_ONCE
        return (replay.trace(frames[start : start + step]) for start in range(0, len(frames), step))

    def _replay(self) -> Replay:
        return Replay(self._machine, self._detector.interface, self._detector.trace_width)
