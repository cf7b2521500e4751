"""Everything that a trial's result depends on, beside its own values."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator
from dataclasses import is_dataclass
from pathlib import Path

from pydantic import BaseModel

from canc.language.spec import Spec
from canc.signatures.model import Signature
from canc.tuning.bench import Bench
from canc.versions import library_versions
from canc_runtime.manifest import sha256
from canspec import syntax


def conditions(bench: Bench, specs: list[Spec], seed: int) -> dict[str, str]:
    """Comments, layout, the test data's contents and the `expect` lines on it do not count."""
    items = [item for item in bench.space.document.items if not _is_expect(item)]
    read = inputs(specs)
    digests = {path: _digest(path) for path in files_among(read)}
    return {
        "spec": sha256("\n".join(map(str, items)).encode()),
        "data": sha256(repr([digests[each] if isinstance(each, Path) else each for each in read]).encode()),
        "target": f"{bench.target} within {bench.limits}",
        "metric": bench.metric,
        "seed": str(seed),
        "libraries": str(library_versions()),
    }


def inputs(specs: list[Spec]) -> list[Path | str]:
    """The files that training reads, and what checking has already read from others, such as signatures."""
    parts = [[spec.data.train, spec.data.validate_, spec.buses, spec.declared] for spec in specs]
    return [each.resolve() if isinstance(each, Path) else each for each in dict.fromkeys(_inputs(parts))]


def files_among(read: list[Path | str]) -> list[Path]:
    return [each for each in read if isinstance(each, Path)]


def _inputs(value: object) -> Iterator[Path | str]:
    if isinstance(value, Path):
        yield value
    elif isinstance(value, Signature):
        yield repr(value)
    elif isinstance(value, BaseModel) or is_dataclass(value):
        yield from _inputs(vars(value))
    elif isinstance(value, dict | list | tuple):
        for part in value.values() if isinstance(value, dict) else value:
            yield from _inputs(part)


def _is_expect(item: syntax.Item) -> bool:
    return isinstance(item, syntax.Block) and item.kind.text == "expect"


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
