"""Checking, before any long work, that a page can be written."""

from __future__ import annotations

import os
from collections.abc import Iterable
from pathlib import Path

from canc_runtime.errors import CancError
from canc_runtime.extras import require
from canc_runtime.files import StrPath, make_parent, refuse_overwriting_input


def destination(report: StrPath | None, inputs: Iterable[object]) -> Path | None:
    if report is None:
        return None
    require("reports")
    path = Path(report)
    if path.suffix.lower() not in (".html", ".htm"):  # with its name forgotten, the option would take a log's
        raise CancError(f"a report is a web page, so its name must end in .html, and {path} does not")
    refuse_overwriting_input(path, *(place for place in inputs if isinstance(place, Path)))
    make_parent(path)
    if path.is_dir() or not os.access(path.parent, os.W_OK):
        raise CancError(f"cannot write {path}: {'it is a folder' if path.is_dir() else 'its folder is read-only'}")
    return path
