"""Everything that a trial's result depends on, beside its own values."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator
from dataclasses import is_dataclass, replace
from pathlib import Path

from pydantic import BaseModel

from canc.language.space import Space
from canc.language.spec import Spec
from canc.versions import library_versions
from canc_runtime.manifest import sha256
from canspec import syntax


def conditions(space: Space, specs: list[Spec], target: str, metric: str, seed: int) -> dict[str, str]:
    """Comments, layout, the `expect` block and the contents of the test data do not count."""
    items = (
        item for item in space.document.items if not (isinstance(item, syntax.Block) and item.kind.text == "expect")
    )
    without_tests = [replace(spec, data=spec.data.model_copy(update={"test": []})) for spec in specs]
    return {
        "spec": sha256("\n".join(map(str, items)).encode()),
        "data": sha256(" ".join(map(_digest, files_named(without_tests))).encode()),
        "target": target,
        "metric": metric,
        "seed": str(seed),
        "libraries": str(library_versions()),
    }


def files_named(specs: list[Spec]) -> list[Path]:
    paths = (path for spec in specs for path in _paths([spec.data, spec.buses, spec.declared]))
    return list(dict.fromkeys(path.resolve() for path in dict.fromkeys(paths)))


def _paths(value: object) -> Iterator[Path]:
    if isinstance(value, Path):
        yield value
    elif isinstance(value, BaseModel) or is_dataclass(value):
        yield from _paths(vars(value))
    elif isinstance(value, dict | list | tuple):
        for part in value.values() if isinstance(value, dict) else value:
            yield from _paths(part)


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
