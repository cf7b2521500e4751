"""Results of slow work, kept on disk. Without a usable folder, everything is only slower."""

from __future__ import annotations

import functools
import hashlib
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import platformdirs

from canc_runtime.errors import CancError
from canc_runtime.files import replacing

MOST_BYTES = 2 << 30

_SEAL = hashlib.sha256().digest_size


def kept(inputs: object, compute: Callable[[], bytes], reuse: bool = True) -> tuple[bytes, bool]:
    """What `compute` gives, and whether it came from the cache. The `repr` of `inputs` must show all that matters."""
    path = platformdirs.user_cache_path("canc") / hashlib.sha256(repr(inputs).encode()).hexdigest()
    if reuse:
        with suppress(OSError):
            entry = path.read_bytes()
            if hashlib.sha256(content := entry[_SEAL:]).digest() == entry[:_SEAL]:
                path.touch()
                return content, True
    content = compute()
    with suppress(OSError, CancError):
        with replacing(path) as file:
            file.writelines([hashlib.sha256(content).digest(), content])
        _drop_least_used(path.parent)
    return content, False


@functools.cache
def _drop_least_used(folder: Path) -> None:
    """Once in a process."""
    with os.scandir(folder) as listing:
        entries = [(entry.stat(), entry.path) for entry in listing if entry.is_file()]
    room = MOST_BYTES
    for status, path in sorted(entries, key=lambda entry: -entry[0].st_mtime):
        room -= status.st_size
        if room < 0:
            os.unlink(path)
