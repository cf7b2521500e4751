"""Opening a log, and choosing its reader by what it holds."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Iterator
from typing import Protocol, cast

from canc_runtime.errors import LogError
from canc_runtime.files import StrPath
from canc_runtime.frames import Frames
from canc_runtime.logs.places import Url, place_of
from canc_runtime.logs.road import label_from_metadata
from canc_runtime.logs.source import HEAD_BYTES, Source, open_source
from canc_runtime.read_options import ReadOptions

# Modules of logs/formats, asked in this order. CSV takes the most, so it comes last.
_FORMATS = ("parquet", "blf", "mf4", "pcap", "trc", "asc", "busmaster", "candump", "otids", "syncan", "csv")
_NAMES = "candump, ASC, BLF, TRC, MF4, pcap, BusMaster, Parquet and CSV"


class Format(Protocol):
    """A module in logs/formats. It is imported for every log, so it imports other readers' libraries late."""

    def matches(self, source: Source) -> bool:
        """Judge by `source.head` or `source.head_lines` alone."""

    def read(self, source: Source) -> Iterator[Frames]:
        """Chunks of bounded size, in file order. Whatever is not a frame goes to the source's account."""


def read_log(path: StrPath | Url, options: ReadOptions | None = None) -> Frames:
    """All the frames of a log in any format, at a path or a URL. Raises LogError; a Note tells what it left out."""
    return Frames.concatenate(list(read_chunks(path, options)))


def read_chunks(
    path: StrPath | Url, options: ReadOptions | None = None, *, progress: Callable[[float], None] = lambda _: None
) -> Iterator[Frames]:
    """Like `read_log`, in bounded memory. `progress` gets the share of the file that has been read."""
    with open_source(place_of(path), options or ReadOptions(), progress) as source:
        for frames in label_from_metadata(filter(len, _format_of(source).read(source)), source):
            source.frames_read += len(frames)
            source.report_progress()
            yield frames
        source.finish()


def _format_of(source: Source) -> Format:
    if not "".join(source.head_lines).strip() and len(source.head) < HEAD_BYTES:
        raise LogError(f"{source.path} is empty: it holds no frames")
    for name in _FORMATS:
        reader = cast(Format, importlib.import_module(f"canc_runtime.logs.formats.{name}"))
        if reader.matches(source):
            return reader
    if source.head.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise source.error("this is a zip archive or a spreadsheet; unpack it, or save it as CSV")
    raise source.error(f"this is not a log that canc knows; it reads {_NAMES}")
