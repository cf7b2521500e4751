"""Writing the winning spec, and never in the place of something that would be lost."""

from __future__ import annotations

import re
from contextlib import suppress
from pathlib import Path

from canc.language.checker import MAX_SPEC_BYTES, SpecError, check_space
from canc.language.space import Point, Space
from canc.language.spec import Spec
from canc.tuning.conditions import inputs
from canc.tuning.study import Study
from canc_runtime.errors import CancError
from canc_runtime.text import decode, encoding_of


def winning_text(space: Space, point: Point, saved: bytes) -> bytes:
    """The user's file with the point's values in it, in its own encoding and line endings."""
    text, encoding = space.text_at(point, decode(saved)), encoding_of(saved)
    with suppress(UnicodeError):
        as_saved = space.text_at(point, saved.decode(encoding, "surrogateescape")).encode(encoding, "surrogateescape")
        if decode(as_saved) == text:  # broken characters ahead of a range can shift its column
            return as_saved
    return text.encode()


def saved_like(text: str, saved: bytes) -> bytes:
    """In the encoding of the user's file, and with the ending of its first line."""
    encoding = encoding_of(saved)
    ending = re.search(r"\r\n?|\n", saved.decode(encoding, "replace"))
    return text.replace("\n", ending[0] if ending else "\n").encode(encoding)


def require_same_files(specs: list[Spec], output: Path) -> None:
    """Paths are relative to a spec's folder, so in another folder the winner could name other data."""
    folder = specs[0].path.parent
    if output.parent.resolve() == folder.resolve():
        return
    with suppress(SpecError):
        if inputs(check_space(output, specs[0].source)[1]) == inputs(specs):
            return
    raise CancError(f"the spec's paths would not lead to the same files from {output}; write the winner in {folder}/")


def require_replaceable(output: Path, study: Study, force: bool) -> None:
    """A winner that this study wrote, and that nobody has edited, can be had again."""
    if output.is_dir():
        raise CancError(f"{output} is a folder; name a file for the winner")
    if force or not output.is_file():
        return
    if output.stat().st_size > 2 * MAX_SPEC_BYTES or not study.wrote(output.read_bytes()):
        raise CancError(f"{output} exists, so it is left alone; choose another output, or replace it with --force")
