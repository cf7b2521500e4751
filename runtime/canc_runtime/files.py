"""Writing a file whole or not at all."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from canc_runtime.errors import CancError


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Open a file that takes the place of `path` only if the block ends well."""
    if path.exists() and not path.is_file():  # a pipe or a device, which must not be renamed over
        with path.open("wb") as file:
            yield file
        return
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        with partial.open("wb") as file:
            yield file
        if path.exists():
            partial.chmod(path.stat().st_mode)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def refuse_overwriting_input(output: Path, *inputs: Path) -> None:
    if output.is_file() and any(source.exists() and output.samefile(source) for source in inputs):
        raise CancError(f"{output} is also an input, and writing it would destroy it; choose another name")
