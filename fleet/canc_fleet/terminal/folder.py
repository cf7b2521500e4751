"""The folder in which a terminal keeps what must outlast it."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from canc_runtime.errors import CancError
from canc_runtime.files import replacing

FORMAT, VERSION = "canc-terminal", 1
_MARKER, _LOCK, _PARTIAL = "terminal.json", "terminal.lock", ".*.partial"


@contextmanager
def occupied(folder: Path, own: Iterable[Path]) -> Iterator[None]:
    """Make the folder if need be, close it to other users, and keep other terminals out. `own` may be in it."""
    try:
        folder.mkdir(0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise CancError(f"cannot make the terminal's folder {folder}: {error.strerror}") from None
    expected = {path.resolve() for path in (*own, folder / "lost+found")}
    names = {path.name for path in folder.iterdir() if path.resolve() not in expected}
    if names and not names & {_MARKER, _LOCK}:
        raise CancError(f"{folder} holds other files; give the terminal a new or empty folder")
    folder.chmod(0o700)
    lock = FileLock(folder / _LOCK, mode=0o600, thread_local=False)
    try:
        lock.acquire(timeout=0)
    except Timeout:
        raise CancError(f"another terminal is running in {folder}; each needs a folder of its own") from None
    try:
        for leftover in folder.glob(_PARTIAL):
            leftover.unlink()
        yield
    finally:
        lock.release()


def read_marker(folder: Path) -> dict[str, Any] | None:
    """None if it is missing or damaged."""
    try:
        marker = json.loads((folder / _MARKER).read_bytes())
    except (FileNotFoundError, NotADirectoryError, ValueError, RecursionError):
        return None
    if not isinstance(marker, dict) or marker.get("format") != FORMAT:
        return None
    if marker.get("version") != VERSION:
        raise CancError(f"{folder} has format version {marker.get('version')!r}, and this canc reads {VERSION}")
    return marker


def write_marker(folder: Path, **fields: object) -> None:
    write_durably(folder / _MARKER, json.dumps({"format": FORMAT, "version": VERSION, **fields}, indent=2).encode())


def write_durably(path: Path, content: bytes) -> None:
    """Whole or not at all, even through a power cut."""
    with replacing(path) as file:
        os.fchmod(file.fileno(), 0o600)
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
    sync_names(path.parent)


def sync_names(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
