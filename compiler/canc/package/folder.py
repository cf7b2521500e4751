"""Putting an artifact in place whole, and never in the place of anything else."""

from __future__ import annotations

import shutil
import signal
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from canc_runtime.errors import ArtifactError, CancError
from canc_runtime.files import make_parent
from canc_runtime.manifest import MANIFEST, peek_manifest


def require_replaceable(folder: Path) -> set[str]:
    """The files that the artifact now in `folder` owns. Raises unless it is an artifact, empty or absent."""
    if not folder.exists() or (folder.is_dir() and not any(folder.iterdir())):
        return set()
    try:
        return {MANIFEST, *peek_manifest(folder).get("files", ())}
    except ArtifactError:
        remedy = "choose another output or, if it is a damaged artifact, delete it"
        raise CancError(f"{folder} exists and is not an artifact, so it is left alone; {remedy}") from None


@contextmanager
def staged(folder: Path) -> Iterator[Path]:
    """Give an empty folder that replaces `folder` if the block ends well. Files that the user added are kept."""
    folder = folder.resolve()
    make_parent(folder)
    with tempfile.TemporaryDirectory(dir=folder.parent, prefix=f".{folder.name}.") as scratch:
        new, old = Path(scratch, "new"), Path(scratch, "old")
        new.mkdir()
        yield new
        _keep_foreign_files(folder, new, require_replaceable(folder))
        with _uninterrupted():
            if folder.exists():
                folder.rename(old)
            try:
                new.rename(folder)
            finally:
                if old.exists() and not folder.exists():
                    old.rename(folder)


def _keep_foreign_files(folder: Path, new: Path, owned: set[str]) -> None:
    for path in folder.rglob("*"):
        relative = path.relative_to(folder)
        if relative.as_posix() in owned or (path.is_dir() and not path.is_symlink()):
            continue
        if (new / relative).exists():
            raise CancError(f"{path} is not part of the artifact, and the new one has a file of that name; move it")
        (new / relative).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy2(path, new / relative, follow_symlinks=False)


@contextmanager
def _uninterrupted() -> Iterator[None]:
    blocked = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT, signal.SIGTERM, signal.SIGHUP})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, blocked)
