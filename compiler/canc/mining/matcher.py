"""A list of signatures, compiled for this machine."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from canc.emit.detector import detector_sources
from canc.package.host import load_on_host
from canc.signatures.model import Signature, Signatures
from canc.signatures.trial import trial_detector
from canc_runtime.frames import Frames
from canc_runtime.replay import ANOMALY, Replay
from canc_targets.target import HOST, find_target


class Matcher:
    """A frame's winner is 1 + the place of the first signature that it completes, or 0. Shadow ones count too."""

    def __init__(self, signatures: Sequence[Signature], buses: Sequence[str]) -> None:
        # One class, as a list of candidates may have more than a detector holds.
        unclassed = [each.model_copy(update={"attack": ANOMALY}) for each in signatures]
        stage = Signatures(capacity=max(1, sum(len(each.patterns) for each in unclassed)), signatures=unclassed)
        self._detector = trial_detector(stage, buses)
        self._machine = load_on_host(detector_sources(self._detector, find_target(HOST), screens=False))

    def winners(self, chunks: Iterable[Frames]) -> Iterator[tuple[Frames, NDArray[np.intp]]]:
        """Through one capture, from a fresh state."""
        replay = Replay(self._machine, self._detector.interface, self._detector.trace_width)
        return ((chunk, replay.trace(chunk)[:, 0].astype(np.intp)) for chunk in chunks)

    def match(self, frames: Frames) -> NDArray[np.intp]:
        return next(self.winners([frames]))[1]
