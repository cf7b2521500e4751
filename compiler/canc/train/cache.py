"""Trained stages on disk, keyed by everything that went into them. No entry is a pickle."""

from __future__ import annotations

import dataclasses
import functools
import hashlib
import zipfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import platformdirs
from numpy.typing import NDArray
from pydantic import BaseModel

import canc
import canc_runtime
from canc.versions import library_versions
from canc_runtime.errors import CancError
from canc_runtime.files import replacing

Arrays = dict[str, NDArray[Any]]


def cached(inputs: tuple[object, ...], compute: Callable[[], Arrays], reuse: bool) -> tuple[Arrays, bool]:
    """What `compute` gives for these inputs, and whether it came from the cache."""
    key = hashlib.sha256(repr((_describe(inputs), library_versions(), _code_digest())).encode()).hexdigest()
    path = platformdirs.user_cache_path("canc") / "stages" / f"{key}.npz"
    if reuse:
        with (
            suppress(OSError, ValueError, EOFError, zipfile.BadZipFile),
            path.open("rb") as file,
            np.load(file) as entry,
        ):
            return dict(entry), True
    arrays = compute()
    with suppress(OSError, CancError), replacing(path) as output:  # without a cache, builds are only slower
        np.savez(output, allow_pickle=False, **arrays)
    return arrays, False


def _describe(value: object) -> object:
    if isinstance(value, BaseModel):
        return type(value).__name__, [_describe(part) for part in value]
    if dataclasses.is_dataclass(value):
        return type(value).__name__, [_describe(getattr(value, field.name)) for field in dataclasses.fields(value)]
    return [_describe(item) for item in value] if isinstance(value, list | tuple) else value


@functools.cache
def _code_digest() -> str:
    """Covers an editable install, whose code changes while its version does not."""
    roots = [Path(package.__path__[0]) for package in (canc, canc_runtime)]
    files = sorted(path for root in roots for path in root.rglob("*") if path.suffix in (".py", ".h", ".c", ".in"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in files)).hexdigest()
