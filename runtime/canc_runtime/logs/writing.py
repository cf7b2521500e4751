"""Writing logs, in the format that the file's name asks for."""

from __future__ import annotations

import importlib
import warnings
from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from pathlib import Path

import polars as pl
from isal import igzip

from canc_runtime.errors import CancError, Note
from canc_runtime.files import StrPath, replacing
from canc_runtime.frames import Frames
from canc_runtime.logs.given import given_frames

# Each of these modules of logs/formats has `write(chunks: Iterable[Frames], file: BinaryIO)`.
_WRITERS = {".log": "candump", ".txt": "candump", ".csv": "csv", ".parquet": "parquet", ".asc": "asc", ".blf": "blf"}
_WITH_LABELS = ("csv", "parquet")
_TEXT = ("candump", "csv", "asc")


def _format(path: Path) -> tuple[str, bool]:
    """Its name, and whether it is compressed."""
    compress = path.suffix.lower() == ".gz"
    name = _WRITERS.get((path.with_suffix("") if compress else path).suffix.lower())
    if name is None or (compress and name not in _TEXT):
        raise CancError(f"cannot tell which format {path} should have; end it in {', '.join(_WRITERS)}, or .log.gz")
    return name, compress


def holds_labels(path: Path) -> bool:
    return _format(path)[0] in _WITH_LABELS


def write_log(frames: Frames | pl.DataFrame | Iterable[Frames | pl.DataFrame], path: StrPath) -> int:
    """Write the whole log or nothing, and return the number of frames. Text formats can end in .gz."""
    path = Path(path)
    name, compress = _format(path)
    given = [frames] if isinstance(frames, Frames | pl.DataFrame) else frames
    count = attacks = 0

    def counted() -> Iterator[Frames]:
        nonlocal count, attacks
        for chunk in filter(len, map(given_frames, given)):
            count, attacks = count + len(chunk), attacks + int(chunk.is_attack.sum())
            yield chunk
        if not count:
            raise CancError(f"there are no frames to write to {path}")

    with (
        replacing(path) as raw,
        igzip.IGzipFile("", "wb", fileobj=raw, mtime=0) if compress else nullcontext(raw) as file,
    ):
        importlib.import_module(f"canc_runtime.logs.formats.{name}").write(counted(), file)
    if attacks and name not in _WITH_LABELS:
        warnings.warn(
            f"{path} cannot hold the labels of {attacks:,} attack frames; CSV and Parquet can", Note, stacklevel=2
        )
    return count
