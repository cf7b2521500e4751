"""Reading and writing CAN logs."""

from canc_runtime.logs.reading import read_chunks, read_log
from canc_runtime.logs.writing import write_log
from canc_runtime.read_options import ReadOptions

__all__ = ["ReadOptions", "read_chunks", "read_log", "write_log"]
