"""Logs that can be read again and again, a chunk at a time, on the buses that the signatures will name."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path

import numpy as np
import polars as pl
from numpy.typing import NDArray

from canc.loading import artifact_of
from canc.spreading.finding import local_logs
from canc_runtime.artifact import Artifact
from canc_runtime.buses import BusMap, Channels, without_channels
from canc_runtime.errors import ArtifactError, CancError, Note
from canc_runtime.files import StrPath
from canc_runtime.frames import DEFAULT_CHANNEL, SECOND, Frames
from canc_runtime.logs import ReadOptions, read_chunks
from canc_runtime.manifest import read_manifest

Logs = StrPath | Frames | pl.DataFrame | Iterable[StrPath | Frames | pl.DataFrame]

NO_NORMAL_FRAMES = "there is no attack-free frame to try signatures on; name at least one attack-free log"


class Vehicle:
    """How channels become buses. Buses are a detector's, so without an artifact all channels count as one."""

    def __init__(
        self, artifact: StrPath | Artifact | None, channels: Channels | None = None, options: ReadOptions | None = None
    ) -> None:
        self.options, self.channels = options, dict(channels or {})
        self.buses, self.classes, self._has_buses = [DEFAULT_CHANNEL], [], artifact is not None
        if artifact is not None:
            folder = artifact_of(artifact).folder if isinstance(artifact, Artifact) else Path(artifact)
            manifest = read_manifest(folder)
            if manifest["kind"] != "detector":
                raise ArtifactError(f"{folder} holds a bare model, which takes no frames; name a detector")
            self.buses, self.classes = manifest["buses"], manifest["classes"][1:]
            self.channels = {**manifest["channels"], **self.channels}
        elif any(self.channels.values()):
            raise CancError("a channel can only be put on a bus of a detector; name its artifact too")

    def logs(self, logs: Logs) -> list[Log]:
        given = [logs] if isinstance(logs, str | PathLike | Frames | pl.DataFrame) else logs
        sources = [Frames.from_polars(each, self.options) if isinstance(each, pl.DataFrame) else each for each in given]
        paths = {path.resolve(): path for path in local_logs(each for each in sources if not isinstance(each, Frames))}
        if pipes := [path for path in paths.values() if path.exists() and not (path.is_file() or path.is_dir())]:
            raise CancError(f"{pipes[0]} is not a file, and mining reads each log more than once; save it first")
        tables = [each for each in sources if isinstance(each, Frames)]
        return [Log(str(path), path, self) for path in paths.values()] + [
            Log(f"frames {number}", frames, self) for number, frames in enumerate(tables, 1)
        ]

    def placed(self, chunks: Iterable[Frames]) -> Iterator[Frames]:
        dropped = [channel for channel, bus in self.channels.items() if bus is None]
        buses = BusMap(self.buses, self.channels)
        for chunk in filter(len, (without_channels(chunk, dropped) for chunk in chunks)):
            if self._has_buses:
                yield buses.assign(chunk)
            else:
                yield replace(chunk, bus=np.zeros_like(chunk.bus), buses=(DEFAULT_CHANNEL,))

    def bus_name(self, bus: int) -> str | None:
        """What a pattern says of this bus: nothing, where there is no other."""
        return self.buses[bus] if len(self.buses) > 1 else None


@dataclass(eq=False)
class Log:
    name: str
    source: Path | Frames
    vehicle: Vehicle
    is_clean: Callable[[Frames], NDArray[np.bool_]] = lambda frames: ~frames.is_attack
    _was_read: bool = False

    def chunks(self) -> Iterator[Frames]:
        source, again = self.source, self._was_read
        self._was_read = True
        chunks = self.vehicle.placed(
            [source] if isinstance(source, Frames) else read_chunks(source, self.vehicle.options)
        )
        while True:
            with warnings.catch_warnings():
                if again:
                    warnings.simplefilter("ignore", Note)
                chunk = next(chunks, None)
            if chunk is None:
                return
            yield chunk

    def clean_chunks(self) -> Iterator[Frames]:
        """Only its attack-free frames."""
        for chunk in self.chunks():
            if (clean := self.is_clean(chunk)).any():
                yield chunk if clean.all() else chunk[clean]


def steady_times(time_us: NDArray[np.int64]) -> NDArray[np.int64]:
    """From zero, never backwards, and with each pause or reset of the clock cut to a second."""
    steps = np.diff(time_us, prepend=time_us[:1])
    # Small steps back are frames out of order, which the steps after them make up for.
    return np.maximum.accumulate(np.cumsum(np.where((steps > SECOND) | (steps < -SECOND), SECOND, steps)))
