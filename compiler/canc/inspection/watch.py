"""Telling the user, in passing, when a log's clock is useless for timing."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Iterator

from canc.inspection.clock import ClockCheck
from canc_runtime.errors import Note
from canc_runtime.frames import Frames


def watch_clock(chunks: Iterable[Frames], name: str) -> Iterator[Frames]:
    check = ClockCheck()
    for frames in chunks:
        check.add(frames)
        yield frames
    for warning in check.warnings():
        warnings.warn(f"{name}: {warning}", Note, stacklevel=2)
