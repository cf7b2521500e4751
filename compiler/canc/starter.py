"""`canc init`: a first spec for a user's logs."""

from __future__ import annotations

import os
from collections.abc import Iterable
from os import PathLike
from pathlib import Path
from string import Template

from canc_runtime.errors import CancError
from canc_runtime.files import refuse_overwriting_input, replacing
from canc_runtime.logs import read_chunks
from canspec.syntax import quote

_TEMPLATE = Path(__file__).with_name("starter.canspec.in")


def init(logs: Iterable[str | PathLike[str]], output: str | PathLike[str], *, force: bool = False) -> Path:
    """Write a spec that learns from `logs`. They are read once, so that a bad one is found now."""
    paths, output = list(dict.fromkeys(map(Path, logs))), Path(output)
    if not paths:
        raise CancError("name at least one log to learn from")
    refuse_overwriting_input(output, *paths)
    if output.exists() and output.stat().st_size and not force:
        raise CancError(f"{output} exists and may hold your edits; choose another name, or pass --force to replace it")
    train = "".join(f"    {quote(_spell_path(path, output.parent))},  # {_describe(path)}\n" for path in paths)
    with replacing(output) as file:
        file.write(Template(_TEMPLATE.read_text(encoding="utf-8")).substitute(train=train).encode())
    return output


def _spell_path(log: Path, folder: Path) -> str:
    """Relative where the two would be moved together, and absolute where they share only the root."""
    log, folder = log.parent.resolve() / log.name, folder.resolve()
    if not str(log).isprintable():
        raise CancError(f"{str(log)!r} cannot be written in a spec; rename it")
    if os.path.commonpath([log, folder]) == log.anchor:
        return str(log)
    relative = os.path.relpath(log, folder)
    return f"./{relative}" if relative.startswith("~") else relative


def _describe(log: Path) -> str:
    frames = attacks = 0
    for chunk in read_chunks(log):
        frames, attacks = frames + len(chunk), attacks + int(chunk.is_attack.sum())
    return f"{frames:,} frames, " + (f"{attacks:,} labelled as attacks" if attacks else "all taken as normal")
