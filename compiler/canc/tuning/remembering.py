"""Sources that read their data in the first trial and keep it for the others."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from canc.language.blocks import Data
from canc.operators.sources import Source

if TYPE_CHECKING:
    import polars as pl

    from canc.traffic.capture import Recording

_MOST_FRAMES = 4_000_000


@dataclass
class _Room:
    frames: int = _MOST_FRAMES


def remembering(data: Data) -> Data:
    """Frames past the limit are read again each time. Tables are always read whole, so all are kept."""
    room = _Room()
    sources = {
        split: [_remembering(source, room) for source in getattr(data, split)] for split in ("train", "validate_")
    }
    return data.model_copy(update=sources)


def _remembering(source: Any, room: _Room) -> Source:
    recordings: list[Recording] = []
    tables: dict[tuple[str, ...], pl.DataFrame] = {}

    # A subclass, as the loaders go by a source's class and read its settings.
    class Remembering(type(source)):  # type: ignore[misc]
        def recordings(self) -> Iterator[Recording]:
            return iter(recordings) if recordings else _keep_if_room(source.recordings(), recordings, room)

        def read(self, name: str, text: list[str]) -> pl.DataFrame:
            if (name, *text) not in tables:
                tables[name, *text] = source.read(name, text)
            return tables[name, *text]

    return Remembering.model_construct(**dict(source))


def _keep_if_room(recordings: Iterator[Recording], kept: list[Recording], room: _Room) -> Iterator[Recording]:
    whole = []
    for recording in recordings:
        chunks, head = iter(recording.chunks), []
        while room.frames >= 0 and (frames := next(chunks, None)) is not None:
            head.append(frames)
            room.frames -= len(frames)
        whole.append(replace(recording, chunks=head))
        yield replace(recording, chunks=itertools.chain(head, chunks))
    if room.frames >= 0:
        kept += whole
