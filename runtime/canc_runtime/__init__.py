"""Reads CAN logs and runs compiled canc artifacts. It imports no compiler and no training library."""

from typing import TYPE_CHECKING

from canc_runtime.exports import lazy_exports

__all__ = [
    "Artifact",
    "CancError",
    "Event",
    "Frames",
    "MissingExtra",
    "Note",
    "ReadOptions",
    "Result",
    "load",
    "read_chunks",
    "read_log",
    "read_table",
    "write_log",
]

if TYPE_CHECKING:
    from canc_runtime.artifact import Artifact, load
    from canc_runtime.errors import CancError, MissingExtra, Note
    from canc_runtime.events import Event
    from canc_runtime.frames import Frames
    from canc_runtime.logs import ReadOptions, read_chunks, read_log, write_log
    from canc_runtime.replay import Result
    from canc_runtime.tables import read_table
else:
    __getattr__, __dir__ = lazy_exports(__name__)
