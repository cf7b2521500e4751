"""Telling an artifact's header what is known only once its code is built. Only a comment changes."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from canc.emit.c_text import comment_text

_PLACE = " * manifest.json describes this build.\n"
_MOST_NAMES = 32


def describe_in_header(folder: Path, description: Mapping[str, Any]) -> None:
    path = folder / "src" / f"{description['prefix']}.h"
    summary = "".join(f" * {comment_text(line)}\n" for line in _summary(description))
    path.write_text(path.read_text(encoding="utf-8").replace(_PLACE, summary + _PLACE, 1), encoding="utf-8")


def _summary(description: Mapping[str, Any]) -> Iterator[str]:
    yield f"Target: {description['target']}"
    for key in ("buses", "classes", "modes"):
        if names := description[key]:
            numbered = [f"{number} {name}" for number, name in enumerate(names[:_MOST_NAMES])]
            yield f"{key.capitalize()}: {', '.join(numbered)}{', ...' * (len(names) > _MOST_NAMES)}"
    if cascade := description.get("cascade"):
        yield "Cascade, down which a frame goes until a line decides:"
        yield from (f"  {line}" for line in cascade)
    yield "Cost with canc's own compiler and flags; yours will differ. Only what is called a bound is one:"
    yield from _figures({key: value for key, value in description["cost"].items() if key != "stages"}, "  ")


def _figures(cost: Mapping[str, Any], indent: str) -> Iterator[str]:
    for key, value in cost.items():
        if isinstance(value, Mapping):
            yield f"{indent}{key}"
            yield from _figures(value, f"{indent}  ")
        elif isinstance(value, int | float):
            yield f"{indent + key:<36}{value:>14,}"
