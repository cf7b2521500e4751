"""From files, folders, patterns and URLs to a list of logs."""

from __future__ import annotations

import glob
import os
import re
import warnings
from collections.abc import Iterable
from pathlib import Path, PurePath
from typing import TypeVar

from canc.wording import counted
from canc_runtime.errors import ArtifactError, LogError, Note
from canc_runtime.files import StrPath, path_list
from canc_runtime.logs.places import Place, Url, place_of
from canc_runtime.manifest import MANIFEST, peek_manifest

AnyPlace = TypeVar("AnyPlace", Path, Url)
Sizes = dict[Place, int | None]  # in bytes, where that is known without asking for each

_NO_LOGS = (".canspec", ".cansig", ".dbc", ".html", ".json", ".md", ".pdf", ".png", ".py", ".sha256", ".toml", ".yaml")
_OWN_OUTPUTS = (".canpack", ".endorsement", ".key", ".pub", ".study", ".token", ".xml")
_PROSE = ("license", "licence", "readme")


def find_logs(logs: StrPath | Iterable[StrPath]) -> Sizes:
    """In the order given, those of a folder or a pattern by name, and none twice."""
    found: Sizes = {}
    for place in map(place_of, [logs] if isinstance(logs, str | os.PathLike) else logs):
        if not (own := _at_path(place) if isinstance(place, Path) else _at_url(place)):
            raise LogError(f"there is no log at {place}")
        found |= own
    return found


def local_logs(logs: StrPath | Iterable[StrPath]) -> list[Path]:
    """The same, for a command that takes no URL."""
    return [place for place in find_logs(path_list(logs)) if isinstance(place, Path)]


def _at_path(path: Path) -> Sizes:
    if path.is_dir():
        paths = [path / name for name in glob.glob("**", root_dir=path, recursive=True)]
        built = {each.parent for each in paths if each.name == MANIFEST and _is_artifact(each.parent)}
        paths = _logs_among([each for each in paths if not each.is_dir() and built.isdisjoint(each.parents)], path)
    elif re.search(r"[*?[]", str(path)) and not path.exists():
        paths = [Path(name) for name in glob.glob(os.path.expanduser(path), recursive=True) if not os.path.isdir(name)]
    else:
        paths = [path]
    return {each: each.stat().st_size if each.is_file() else None for each in sorted(paths)}


def _is_artifact(folder: Path) -> bool:
    try:
        return bool(peek_manifest(folder))
    except (ArtifactError, OSError):
        return False


def _at_url(url: Url) -> Sizes:
    head, chain, rest = url.address.partition("::") if not url.is_web else (url.address, "", "")
    if url.is_web and "*" not in head.partition("?")[0] and not head.endswith("/"):
        return {url: None}
    with url.opened() as (system, path):
        is_pattern = "*" in path if url.is_web else glob.has_magic(path) and not system.exists(path)
        if not (is_pattern or url.is_web or not path or system.isdir(path)):
            return {url: system.size(path) if system.exists(path) else None}
        listed = system.glob(path, detail=True) if is_pattern else system.find(path, detail=True)
    sizes = {name: own.get("size") for name, own in listed.items() if own["type"] == "file"}
    if url.is_web:
        sizes = {name: size for name, size in sizes.items() if "?" not in name}  # an index's links to sort itself
    start = head[: head.rindex(path)] if path and path in head else f"{head.partition('://')[0]}://"
    names = {Url(start + name + chain + rest): sizes[name] for name in sorted(sizes)}
    return {each: names[each] for each in (names if is_pattern else _logs_among(list(names), url))}


def _logs_among(files: list[AnyPlace], folder: Place) -> list[AnyPlace]:
    def is_log(name: PurePath) -> bool:
        return not (name.name.startswith(".") or name.suffix in _NO_LOGS + _OWN_OUTPUTS or name.stem in _PROSE)

    logs = [file for file in files if is_log(PurePath(file.name.lower()))]
    if others := sorted(file.name for file in set(files) - set(logs)):
        warnings.warn(f"{folder}: left out {counted(len(others), 'file')} by name, such as {others[0]}", Note, 2)
    return logs
