"""Writing a file whole or not at all, and never over a secret; reading one within a limit."""

from __future__ import annotations

import os
import re
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from canc_runtime.errors import CancError
from canc_runtime.text import decode

StrPath = str | os.PathLike[str]

_SECRET = re.compile(
    r"^[ \t]*(-----BEGIN [A-Z ]*PRIVATE KEY-----|canc_(operator|terminal)_[\w-]{43}\s*$)", re.MULTILINE
)
_HEAD_BYTES = 1 << 14  # a key may follow its certificates


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Open a file that takes the place of `path` only if the block ends well."""
    if path.exists() and not path.is_file():  # a pipe or a device, which must not be renamed over
        with path.open("wb") as file:
            yield file
        return
    with suppress(OSError), path.open("rb") as old:
        _refuse_secret(path, old.read(_HEAD_BYTES), "and is never overwritten; choose another name")
    path = path.resolve()
    make_parent(path)
    partial = path.with_name(f".{path.name}.{threading.get_native_id()}.partial")
    try:
        with partial.open("wb") as file:
            yield file
        if path.exists():
            partial.chmod(path.stat().st_mode)
        partial.replace(path)
    except OSError as error:
        if error.filename == str(partial):
            error.filename = str(path)  # the user never named the other
        raise
    finally:
        partial.unlink(missing_ok=True)


def create_file(path: Path, content: bytes, mode: int = 0o644) -> None:
    """Write a new file, which has its mode from its first byte on."""
    make_parent(path)
    try:
        descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode)
    except FileExistsError:
        raise CancError(f"{path} exists, and is never overwritten; choose another name") from None
    except OSError as error:
        raise CancError(f"cannot write {path}: {error.strerror}") from None
    try:
        with open(descriptor, "wb") as file:
            file.write(content)
            file.flush()
            os.fsync(descriptor)
    except OSError as error:
        path.unlink()
        raise CancError(f"cannot write {path}: {error.strerror}") from None


def read_within(path: Path, most_bytes: int, limit: str, *, secret: bool = False) -> bytes:
    """The whole file, without reading far into one that is too large. `limit` ends the sentence that refuses it.

    A key or a token is refused unless a `secret` is expected, since a parser's error would quote it.
    """
    try:
        with path.open("rb") as file:
            data = file.read(most_bytes + 1)
    except OSError as error:
        raise CancError(f"cannot read {path}: {error.strerror}") from None
    if len(data) > most_bytes:
        raise CancError(f"{path} is larger than {most_bytes >> 20} MiB, {limit}")
    if not secret:
        _refuse_secret(path, data[:_HEAD_BYTES], "which does not belong here; check the order of the arguments")
    return data


def _refuse_secret(path: Path, head: bytes, ending: str) -> None:
    if found := _SECRET.search(decode(head)):
        raise CancError(f"{path} holds a {'token' if found[2] else 'private key'}, {ending}")


def make_parent(path: Path) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise CancError(f"cannot make the folder for {path}: {error.strerror}") from None


def path_list(paths: StrPath | Iterable[StrPath]) -> list[Path]:
    """One path or several, without repeats."""
    return [Path(paths)] if isinstance(paths, str | os.PathLike) else list(dict.fromkeys(map(Path, paths)))


def refuse_overwriting_input(output: Path, *inputs: Path) -> None:
    if output.is_file() and any(source.exists() and output.samefile(source) for source in inputs):
        raise CancError(f"{output} is also an input, and writing it would destroy it; choose another name")
