"""The artifact as a CMake target."""

from __future__ import annotations

from collections.abc import Iterable

from canc.emit.c_text import lines, render


def cmake_lists(prefix: str, paths: Iterable[str]) -> str:
    sources = sorted(path for path in paths if path.startswith("src/") and path.endswith(".c"))
    return render("CMakeLists.txt", prefix=prefix, sources=lines(sources))
