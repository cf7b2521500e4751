"""Reading a spec's logs, and putting their channels on its buses."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Iterator
from dataclasses import replace

from canc.inspection.watch import watch_clock
from canc.language.blocks import MAX_BUSES
from canc.language.spec import Spec
from canc.operators.sources import Source
from canc.traffic.capture import Capture, Recording
from canc_runtime.buses import BusMap, without_channels
from canc_runtime.errors import CancError, LogError, Note


def recordings(sources: Iterable[Source], spec: Spec) -> Iterator[Recording]:
    for recording in (recording for source in sources for recording in source.recordings()):
        chunks = (without_channels(frames, spec.data.drop_channels) for frames in recording.chunks)
        yield replace(recording, chunks=watch_clock(chunks, recording.name))


def channels_of(train: list[Capture]) -> tuple[str, ...]:
    if all(len(capture.frames.buses) == 1 for capture in train):
        return train[0].frames.buses
    buses = tuple(sorted({name for capture in train for name in capture.frames.buses}))
    if len(buses) > MAX_BUSES:
        raise CancError(f"the training logs have {len(buses)} channels, and a detector watches at most {MAX_BUSES}")
    return buses


def on_buses(capture: Capture, buses: tuple[str, ...], spec: Spec, strict: bool) -> Capture:
    with warnings.catch_warnings(action="ignore", category=Note):
        frames = BusMap(buses, spec.channels).assign(capture.frames)
    if strangers := frames.buses[len(buses) :]:
        problem = (
            f"{capture.name} has frames on {', '.join(strangers)}, which is none of the buses {', '.join(buses)}; "
            f'add `channel = "{strangers[0]}"` to a bus block, or `drop_channels = "{strangers[0]}"` to `data`'
        )
        if strict:
            raise LogError(problem)
        warnings.warn(problem, Note, stacklevel=2)
    return replace(capture, frames=frames).with_steady_clock()
