"""`canc convert`: a log in another format."""

import math
from collections.abc import Callable, Sequence
from pathlib import Path

from canc.inspection.watch import watch_clock
from canc.traffic.excerpts import excerpt
from canc_runtime.files import StrPath, refuse_overwriting_input
from canc_runtime.logs import ReadOptions, read_chunks, write_log


def convert(
    log: StrPath,
    output: StrPath,
    *,
    start: float = -math.inf,
    until: float = math.inf,
    only_channels: str | Sequence[str] = (),
    options: ReadOptions | None = None,
    progress: Callable[[float], None] = lambda _: None,
) -> int:
    """Rewrite a log in the format that `output` ends in, in bounded memory. Returns the number of frames.

    `start` and `until` are seconds after its first frame.
    """
    refuse_overwriting_input(Path(output), Path(log))
    kept = [only_channels] if isinstance(only_channels, str) else only_channels
    chunks = excerpt(read_chunks(log, options, progress=progress), start, until, kept)
    return write_log(watch_clock(chunks, str(log)), output)
