"""A detector compiled for this machine. Training runs the device's own code, so that code has no Python twin."""

from __future__ import annotations

import dataclasses
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from canc.cache import Arrays, cached
from canc.detector import Detector
from canc.emit.detector import detector_sources
from canc.emit.sources import Sources
from canc.package.binary import build_binary
from canc_runtime.frames import Frames
from canc_runtime.machine import NativeMachine
from canc_runtime.replay import Replay, Result
from canc_targets.dispatch import host_level
from canc_targets.target import HOST, find_target

# Up to here, unoptimised rules and compact trees lose less time in running than they save in compiling.
_FRAMES_UNOPTIMISED = 1_000_000


def load_on_host(sources: Sources, reuse: bool = False, flags: Sequence[str] = ()) -> NativeMachine:
    """With `reuse`, the library is cached, so that a build for another target need not compile it again."""
    target = dataclasses.replace(find_target(HOST), levels=(host_level(),) if sources.models else ())
    with tempfile.TemporaryDirectory() as name:
        library = Path(name, "library.so")

        def build() -> Arrays:
            binary = build_binary(sources, target, Path(name), Path(name), flags)
            return {"library": np.fromfile(binary.path, np.uint8)}

        (cached((sources.files, target, flags), build, reuse)[0] if reuse else build())["library"].tofile(library)
        return NativeMachine(library)


class HostDetector:
    def __init__(self, detector: Detector, reuse: bool = False) -> None:
        self._detector, self._reuse = detector, reuse
        self._machines: dict[bool, NativeMachine] = {}
        self._frames_run = 0

    def run(self, frames: Frames) -> Result:
        return self._replay(frames).run(frames)

    def trace(self, frames: Frames) -> NDArray[np.float32]:
        return self._replay(frames).trace(frames)

    def traces(self, frames: Frames) -> Iterator[NDArray[np.float32]]:
        """The same in parts, as a wide trace of a long capture would not fit in memory."""
        return map(self._replay(frames).trace, frames.pieces())

    def _replay(self, frames: Frames) -> Replay:
        self._frames_run += len(frames)
        brief = self._frames_run <= _FRAMES_UNOPTIMISED
        if brief not in self._machines:
            sources = detector_sources(self._detector, find_target(HOST), screens=False, compact_trees=brief)
            flags = ("-O0", "-fno-sanitize=undefined") if brief and not sources.models else ()
            self._machines[brief] = load_on_host(sources, self._reuse, flags)
        return Replay(self._machines[brief], self._detector.interface, self._detector.trace_width)
