"""Frames that a caller made, in the types that the writers and the compiled code rely on."""

from __future__ import annotations

import polars as pl

from canc_runtime.errors import LogError
from canc_runtime.frames import Frames
from canc_runtime.read_options import ReadOptions


def given_frames(given: Frames | pl.DataFrame, options: ReadOptions | None = None) -> Frames:
    """Columns that have the right type are not copied."""
    if isinstance(given, pl.DataFrame):
        return Frames.from_polars(given, options)
    try:
        frames = Frames.of(**vars(given))
    except ValueError:
        raise LogError("each column of the frames needs a number for each time, and `data` a row of bytes") from None
    for column, names in (("bus", "buses"), ("label", "classes")):
        if len(frames) and (highest := getattr(frames, column).max()) >= len(getattr(frames, names)):
            raise LogError(f"a frame has the `{column}` {highest}, which has no name; add one to `{names}`")
    return frames
