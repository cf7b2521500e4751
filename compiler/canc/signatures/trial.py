"""Running the compiled signatures over the training data, to count the normal frames that they match."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from canc.detector import Detector
from canc.encoding import Column
from canc.package.host import HostDetector
from canc.signatures.model import Signatures
from canc.traffic.capture import Capture


def trial_detector(stage: Signatures, buses: Sequence[str]) -> Detector:
    """Its trace is 1 + the place of the signature that wins each frame, or 0. Shadow signatures run as live ones."""
    live = stage.model_copy(update={"signatures": [each.with_shadow(False) for each in stage.signatures]})
    return Detector(tuple(buses), {"trial": live}, trace=[Column("signature", "(float)trial_finding.alert.detail")])


def tried_on(captures: list[Capture], stage: Signatures) -> Signatures:
    # Shadow signatures count too, where no live one wins.
    in_order = sorted(stage.signatures, key=lambda signature: signature.shadow)
    tried = stage.model_copy(update={"signatures": in_order})
    host = HostDetector(trial_detector(tried, captures[0].frames.buses))
    counts = np.zeros(1 + len(stage.signatures), np.int64)  # the first is of the frames that match none
    for capture in captures:
        winners = host.trace(capture.frames)[capture.counted & ~capture.frames.is_attack, 0]
        counts += np.bincount(winners.astype(np.intp), minlength=len(counts))
    matches = {name: count for name, count in zip(tried.details(), counts[1:].tolist(), strict=True) if count}
    return stage.model_copy(update={"normal_frames": int(counts.sum()), "normal_matches": matches})
