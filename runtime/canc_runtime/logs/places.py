"""Where a log is: a path, or a URL that fsspec reads. No text from here shows a URL's credentials."""

from __future__ import annotations

import hashlib
import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from canc_runtime.errors import CancError, LogError
from canc_runtime.files import StrPath

_URL = re.compile(r"(?:\w+::)*[a-zA-Z][\w+.-]+://")
_WEB = re.compile(r"\bhttps?://")
# A password may hold a slash or an @, so after a user's name and a colon everything up to the last @ goes.
_USER = re.compile(r"(?<=://)(?:[^/:@]*:(?![:\d]*/|:)(?:(?!://).)*|[^/]*)@")
_QUERY = re.compile(r"\?[^/?]*=.*|(?<=\S)\?(?![^/]*\.)\S+")
_SILENT_SECONDS = 60


@dataclass(frozen=True, repr=False)
class Url:
    address: str  # with its credentials
    copy: Path | None = field(default=None, compare=False)  # while it is `fetched`

    def __repr__(self) -> str:
        return without_credentials(self.address)

    @property
    def is_web(self) -> bool:
        return bool(_WEB.match(self.address))

    @property
    def name(self) -> str:
        name = self._parts()[1]
        return unquote(name) if self.is_web else name

    def with_name(self, name: str) -> Url:
        folder, _, rest = self._parts()
        return Url(folder + name + rest)

    def _parts(self) -> tuple[str, str, str]:
        """Around the file's name, which is ahead of a query and of the archive that holds it."""
        path = re.split(r"\?|::(?![^\[]*\])" if self.is_web else r"::(?![^\[]*\])", self.address)[0]
        folder, slash, name = path.rpartition("/")
        return folder + slash, name, self.address[len(path) :]

    @contextmanager
    def opened(self) -> Iterator[tuple[Any, str]]:
        """The fsspec file system, and the path in it. Whatever goes wrong in the block becomes a LogError."""
        import fsspec

        settings = {}
        if _WEB.search(self.address):
            import aiohttp  # its default gives up on any download after five minutes

            patience = aiohttp.ClientTimeout(sock_connect=_SILENT_SECONDS, sock_read=_SILENT_SECONDS)
            schemes = (scheme for scheme in ("http", "https") if f"{scheme}://" in self.address)
            settings = {scheme: {"client_kwargs": {"timeout": patience}} for scheme in schemes}
        try:
            yield fsspec.core.url_to_fs(self.address, **settings)
        except CancError:
            raise
        except Exception as error:  # noqa: BLE001 (each file system has errors of its own)
            raise LogError(f"cannot read {self}: {self._reason(error)}") from None

    def _reason(self, error: BaseException) -> str:
        while isinstance(error, FileNotFoundError) and error.__cause__:
            error = error.__cause__
        if isinstance(error, FileNotFoundError | KeyError):
            return "there is no such file"
        if status := getattr(error, "status", None):
            return f"the server answered {status}"
        words = str(error) or type(error).__name__
        for secret in (*_USER.findall(self.address), *_QUERY.findall(self.address)):
            words = words.replace(secret, "")
        return " ".join(without_credentials(word) if "://" in word else word for word in words.split())


Place = Path | Url


def place_of(log: StrPath | Url) -> Place:
    if isinstance(log, Url):
        return log
    if not isinstance(log, str | os.PathLike):
        raise LogError("this takes a log by its path; to use frames or a DataFrame, save them with `write_log` first")
    text = os.fspath(log)
    if isinstance(log, Path) and re.match(r"[a-z][\w+.-]+:/", text) and not os.path.exists(log.parts[0]):
        raise LogError("only `canc eval` and `canc inspect` read URLs; in Python, give one as a str and not as a Path")
    return Url(text) if _URL.match(text) else Path(log)


def without_credentials(address: str) -> str:
    """Without the user, the password and the query, which is where tokens and signatures go."""
    return _QUERY.sub("", _USER.sub("", address))


@contextmanager
def fetched(place: Place) -> Iterator[Place]:
    """A place that has a `local_file`. Some formats are read out of order, which few servers allow."""
    if isinstance(place, Path) or place.copy:
        yield place
        return
    with tempfile.TemporaryDirectory(prefix="canc-") as folder:
        copy = Path(folder, "log")
        with place.opened() as (system, path):
            system.get_file(path, str(copy))
        yield replace(place, copy=copy)


def local_file(place: Place) -> Path:
    file = place if isinstance(place, Path) else place.copy
    assert file
    return file


def file_digest(place: Place) -> str | None:
    """The SHA-256 of a fetched file. None for a pipe, which can be read only once."""
    if not local_file(place).is_file():
        return None
    with local_file(place).open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def read_if_there(place: Place) -> bytes | None:
    if isinstance(place, Path):
        return place.read_bytes() if place.is_file() else None
    with place.opened() as (system, path):
        return system.cat_file(path) if system.isfile(path) else None
