"""`canc convert`: a log in another format."""

from collections.abc import Callable
from pathlib import Path

from canc.inspection.watch import watch_clock
from canc_runtime.files import StrPath, refuse_overwriting_input
from canc_runtime.logs import ReadOptions, read_chunks, write_log


def convert(
    log: StrPath,
    output: StrPath,
    *,
    options: ReadOptions | None = None,
    progress: Callable[[float], None] = lambda _: None,
) -> int:
    """Rewrite a log in the format that `output` ends in, in bounded memory. Returns the number of frames."""
    refuse_overwriting_input(Path(output), Path(log))
    return write_log(watch_clock(read_chunks(log, options, progress=progress), str(log)), output)
