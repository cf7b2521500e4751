"""The artifact as a CMake target."""

from __future__ import annotations

from collections.abc import Collection

from canc.emit.c_text import lines, render
from canc_targets.zig_objects import VERIFIER


def cmake_lists(prefix: str, paths: Collection[str]) -> str:
    sources = sorted(path for path in paths if path.startswith("src/") and path.endswith(".c"))
    text = render("CMakeLists.txt", prefix=prefix, sources=lines(sources))
    return text + render("verify.cmake", prefix=prefix, object=VERIFIER) if "src/canc_pack.h" in paths else text
