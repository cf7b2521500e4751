"""`canc fmt`: specs and signature files laid out, each in its own encoding and line endings."""

from __future__ import annotations

import codecs
import difflib
import os
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from canc.language.checker import MAX_SPEC_BYTES, SpecError, read_spec
from canc_runtime.errors import CancError
from canc_runtime.files import StrPath, path_list, replacing
from canc_runtime.manifest import MANIFEST
from canc_runtime.text import encoding_of
from canspec.formatting import UnparsedError, format_source

_SUFFIXES = (".canspec", ".cansig")
_LINE_END = re.compile(r"\r\n?|\n")
_MARK = "\ufeff"


@dataclass(frozen=True)
class Formatted:
    path: Path
    before: bytes
    after: bytes

    @property
    def changed(self) -> bool:
        return self.before != self.after

    def diff(self) -> str:
        old, new = (re.findall(r"[^\n]*\n|[^\n]+", _text(data)) for data in (self.before, self.after))
        lines = difflib.unified_diff(old, new, str(self.path), str(self.path))
        return "".join(line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n" for line in lines)


def fmt(path: StrPath, *, write: bool = True) -> Formatted:
    """Lay out one spec or signature file. Raises SpecError, and leaves it alone, if it has syntax errors."""
    path = Path(path)
    formatted = format_bytes(read_spec(path), path)
    if write and formatted.changed:
        if not (path.is_file() and os.access(path, os.W_OK)):
            raise CancError(f"{path} is not a file that can be written, so it is left alone")
        with replacing(path) as file:
            file.write(formatted.after)
    return formatted


def format_bytes(saved: bytes, path: Path) -> Formatted:
    """`path` only names them. Mixed line endings all become the first."""
    try:
        text = _text(saved)
    except UnicodeError:
        raise CancError(f"{path} is damaged {encoding_of(saved)} text; save it again") from None
    source = _LINE_END.sub("\n", text.removeprefix(_MARK))
    try:
        formatted = format_source(source)
    except UnparsedError as error:
        raise SpecError(path, source, error.diagnostics) from None
    ending = next(_LINE_END.finditer(text + "\n"))[0]
    after = (_MARK * text.startswith(_MARK) + formatted.replace("\n", ending)).encode(*_codec(saved))
    if len(after) > MAX_SPEC_BYTES:
        raise CancError(f"formatted, {path} would be over the limit of {MAX_SPEC_BYTES:,} bytes; it is left alone")
    return Formatted(path, saved, after)


def files_to_format(paths: StrPath | Iterable[StrPath]) -> list[Path]:
    """A folder stands for the files under it, but for hidden folders and artifacts, whose specs are hashed."""
    found = []
    for path in path_list(paths):
        found += [] if path.is_dir() else [path]
        for folder, inner, names in os.walk(path):
            if MANIFEST in names and "spec.canspec" in names:
                inner.clear()
                continue
            inner[:] = sorted(name for name in inner if not name.startswith("."))
            own = (Path(folder, name) for name in sorted(names) if name.lower().endswith(_SUFFIXES))
            found += [file for file in own if file.is_file()]
    return list(dict.fromkeys(found))


def _text(saved: bytes) -> str:
    return saved.decode(*_codec(saved))


def _codec(saved: bytes) -> tuple[str, str]:
    """One that gives the same bytes back: their order, their mark, and any that are not UTF-8."""
    name = encoding_of(saved)
    if name.startswith("utf-8"):
        return "utf-8", "surrogateescape"
    order = "" if name.endswith("e") else "-le" if saved.startswith(codecs.BOM_LE) else "-be"
    return name + order, "surrogatepass"
