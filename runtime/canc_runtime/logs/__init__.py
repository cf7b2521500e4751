"""Reading and writing CAN logs."""

from canc_runtime.logs.reading import read_chunks, read_log
from canc_runtime.logs.writing import write_log

__all__ = ["read_chunks", "read_log", "write_log"]
