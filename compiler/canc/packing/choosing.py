"""Which signatures go into a pack."""

from __future__ import annotations

import warnings
from collections.abc import Iterable
from os import PathLike
from pathlib import Path

from canc.signatures.model import Signature, Signatures
from canc.signatures.reader import read_signatures
from canc_runtime.errors import CancError, Note
from canc_runtime.files import StrPath
from canspec.diagnostics import suggest

Given = StrPath | Iterable[StrPath | Signature]  # signature files, or what has been read from them


def choose_signatures(stage: Signatures, live: Given, shadow: Given, drop: Iterable[str] | bool) -> list[Signature]:
    """The built-in ones that are kept, then the live ones, then those on trial. A repeat counts once."""
    chosen = {signature.name: signature for signature in _kept(stage.signatures, drop)}
    built_in = set(chosen)
    for signature in [*_read(live), *(each.with_shadow(True) for each in _read(shadow))]:
        if chosen.setdefault(signature.name, signature) != signature:
            remedy = "rename it, or drop the built-in one with --drop" if signature.name in built_in else "rename one"
            raise CancError(f"two different signatures are called `{signature.name}`; {remedy}")
    needed = sum(len(signature.patterns) for signature in chosen.values())
    if needed > stage.capacity:
        own = sum(len(chosen[name].patterns) for name in built_in)
        raise CancError(
            f"the pack needs {needed} patterns, {own} of them built in, and the capacity is {stage.capacity}; "
            "leave some out, or build with a larger `capacity`"
        )
    if unknown := sorted({signature.attack for signature in chosen.values()} - set(stage.classes())):
        advice = f"`signatures(classes = ...)` reserves no class {', '.join(unknown)}, so its verdict is anomaly"
        warnings.warn(advice, Note, stacklevel=2)
    return list(chosen.values())


def _kept(built_in: list[Signature], drop: Iterable[str] | bool) -> list[Signature]:
    if isinstance(drop, bool):
        return [] if drop else built_in
    dropped, names = [drop] if isinstance(drop, str) else list(drop), [signature.name for signature in built_in]
    for name in dropped:
        if name not in names:
            raise CancError(f"no built-in signature is called `{name}`; {suggest(name, names) if names else 'none is'}")
    return [signature for signature in built_in if signature.name not in dropped]


def _read(given: Given) -> list[Signature]:
    items = [given] if isinstance(given, str | PathLike) else given
    return [each for item in items for each in ([item] if isinstance(item, Signature) else read_signatures(Path(item)))]
