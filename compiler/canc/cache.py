"""Trained stages on disk, keyed by everything that went into them. No entry is a pickle."""

from __future__ import annotations

import dataclasses
import functools
import hashlib
import io
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

import canc
import canc_runtime
from canc.versions import library_versions
from canc_targets.cache import kept

Arrays = dict[str, NDArray[Any]]


def cached(inputs: tuple[object, ...], compute: Callable[[], Arrays], reuse: bool) -> tuple[Arrays, bool]:
    """What `compute` gives for these inputs, and whether it came from the cache."""

    def archive() -> bytes:
        file = io.BytesIO()
        np.savez(file, allow_pickle=False, **compute())
        return file.getvalue()

    content, reused = kept((_describe(inputs), library_versions(), code_digest()), archive, reuse)
    return dict(np.load(io.BytesIO(content))), reused


def _describe(value: object) -> object:
    if isinstance(value, BaseModel):
        return type(value).__name__, [_describe(part) for part in value]
    if dataclasses.is_dataclass(value):
        return type(value).__name__, [_describe(getattr(value, field.name)) for field in dataclasses.fields(value)]
    return [_describe(item) for item in value] if isinstance(value, list | tuple) else value


@functools.cache
def code_digest() -> str:
    """Covers an editable install, whose code changes while its version does not."""
    roots = [Path(package.__path__[0]) for package in (canc, canc_runtime)]
    files = sorted(path for root in roots for path in root.rglob("*") if path.suffix in (".py", ".h", ".c", ".in"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in files)).hexdigest()
