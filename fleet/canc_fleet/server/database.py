"""Opening and migrating the database, and running jobs on it. A write returns only once it is on disk."""

from __future__ import annotations

import asyncio
import os
import queue
import stat
import threading
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Self, TypeVar

from alembic import command
from alembic.config import Config
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import URL, Connection, Engine, create_engine, event, inspect, make_url
from sqlalchemy.exc import ArgumentError, DBAPIError

from canc_runtime.errors import CancError, Note
from canc_runtime.extras import require
from canc_runtime.files import make_parent

VERSION_TABLE = "canc_fleet_version"
_MIGRATIONS = Path(__file__).with_name("migrations")
_READERS = 4
_MOST_IN_A_COMMIT = 64
_WAIT_SECONDS = 10
_WRITE_LOCK = int.from_bytes(b"canc")
_SETTINGS = {
    "sqlite": ("PRAGMA synchronous = FULL", "PRAGMA fullfsync = ON", "PRAGMA foreign_keys = ON"),
    "postgresql": (
        "SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'",
        f"SET lock_timeout = '{_WAIT_SECONDS}s'",
    ),
}
# One writer at a time, across processes too: checks need no row locks, and numbers are committed in order.
_BEGIN = {
    "sqlite": ("BEGIN IMMEDIATE",),
    "postgresql": ("BEGIN ISOLATION LEVEL READ COMMITTED", f"SELECT pg_advisory_xact_lock({_WRITE_LOCK})"),
}

Result = TypeVar("Result")
Job = Callable[[Connection], Result]
_Waiting = tuple[Job[Any], Future[Any]]


class Database:
    """`place` is the path of a SQLite file, or a URL. `name` is safe to print."""

    def __init__(self, place: str, *, create: bool = True) -> None:
        url = _parse(place)
        self._file = Path(url.database or "") if url.get_backend_name() == "sqlite" else None
        self.name = str(self._file or url.set(drivername="postgresql", query={}).render_as_string(hide_password=True))
        if self._file:
            if not (create or self._file.exists()):
                raise CancError(f"there is no database {self._file}; name the server's with --database")
            _create_private(self._file)
        self.engine = _engine(url)
        try:
            with self.explaining_errors():
                self._migrate()
        except BaseException:
            self.engine.dispose()
            raise
        self._readers = ThreadPoolExecutor(_READERS)
        self._doorkeeper = ThreadPoolExecutor(1)
        self._waiting: queue.SimpleQueue[_Waiting | None] = queue.SimpleQueue()
        self._writer = threading.Thread(target=self._write_until_closed, daemon=True)
        self._writer.start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._waiting.put(None)
        self._writer.join()
        self._readers.shutdown()
        self._doorkeeper.shutdown()
        self.engine.dispose()

    @contextmanager
    def explaining_errors(self) -> Iterator[None]:
        try:
            yield
        except DBAPIError as error:
            raise CancError(f"cannot use the database {self.name}: {cause_of(error)}") from None

    @contextmanager
    def transaction(self) -> Iterator[Connection]:
        with self.engine.connect() as connection:
            try:
                for statement in _BEGIN[self.engine.name]:
                    connection.exec_driver_sql(statement)
                yield connection
                connection.exec_driver_sql("COMMIT")
            except BaseException:
                if not connection.invalidated:
                    with suppress(DBAPIError):  # the database may have rolled back by itself
                        connection.exec_driver_sql("ROLLBACK")
                raise

    async def read(self, job: Job[Result], *, quick: bool = False) -> Result:
        """A `quick` job does not queue behind an operator's long queries."""

        def run() -> Result:
            with self.engine.connect() as connection:
                return job(connection)

        return await asyncio.wrap_future((self._doorkeeper if quick else self._readers).submit(run))

    async def write(self, job: Job[Result]) -> Result:
        """Jobs that wait together share one commit. A job may run twice, so it must touch only the database."""
        future: Future[Result] = Future()
        future.set_running_or_notify_cancel()
        self._waiting.put((job, future))
        return await asyncio.wrap_future(future)

    def _write_until_closed(self) -> None:
        group: list[_Waiting] = []
        while waiting := self._waiting.get():
            group.append(waiting)
            if self._waiting.empty() or len(group) == _MOST_IN_A_COMMIT:
                self._commit(group)
                group = []
        if group:
            self._commit(group)

    def _commit(self, group: list[_Waiting]) -> None:
        while group:
            running = None
            try:
                with self.transaction() as connection:
                    results = []
                    for running in group:
                        results.append(running[0](connection))
                    running = None
            except Exception as error:  # noqa: BLE001 (whoever waits for the job raises it)
                # A job's failure is its own, and the rest run again. A failure to begin or commit is everyone's.
                at = group.index(running) if running else 0
                for _, future in [running] if running else group:
                    future.set_exception(error)
                self._commit(group[:at])
                group = group[at + 1 :] if running else []
            else:
                for (_, future), result in zip(group, results, strict=True):
                    future.set_result(result)
                return

    def _migrate(self) -> None:
        config = Config()
        config.set_main_option("script_location", str(_MIGRATIONS).replace("%", "%%"))
        known = {script.revision for script in ScriptDirectory.from_config(config).walk_revisions()}
        with self.transaction() as connection:
            versions = MigrationContext.configure(connection, opts={"version_table": VERSION_TABLE}).get_current_heads()
            if not known.issuperset(versions):
                raise CancError(f"{self.name} was written by a newer canc, and is left as it is; upgrade canc")
            if not versions and inspect(connection).get_table_names():
                raise CancError(f"{self.name} holds another program's tables; give the fleet a database of its own")
            if not self._file and connection.exec_driver_sql("SHOW server_encoding").scalar() != "UTF8":
                raise CancError(f"{self.name} cannot hold all text; create the database with ENCODING 'UTF8'")
            config.attributes["connection"] = connection
            command.upgrade(config, "head")
        if self._file:
            _make_private(self._file)
            with self.engine.connect() as connection:
                connection.exec_driver_sql("PRAGMA journal_mode = WAL")  # which changes the file, so it comes last


def cause_of(error: DBAPIError) -> str:
    """The driver's first line. The later ones can quote stored values."""
    return str(error.orig).partition("\n")[0]


def _parse(place: str) -> URL:
    """No message here repeats `place`, since it may hold a password."""
    example = "postgresql://user@host/name"
    if "://" not in place and "password=" not in place and not place.startswith(("postgres:", "postgresql:")):
        return URL.create("sqlite", database=os.path.abspath(place))
    try:
        url = make_url(place)
    except (ArgumentError, ValueError):
        raise CancError(f"the database is a file's path, or a URL such as {example}") from None
    if url.get_backend_name() == "sqlite" and url.database not in (None, "", ":memory:"):
        return URL.create("sqlite", database=os.path.abspath(url.database or ""))
    if url.get_backend_name() not in ("postgres", "postgresql"):
        raise CancError(f"the database is a SQLite file or PostgreSQL, such as fleet.db or {example}")
    if place.count("@") > 1 or ("@" in place and url.username is None):
        raise CancError("the database's URL is ambiguous; write an @ in a password as %40, and a / as %2F")
    return url.set(drivername="postgresql+psycopg")


def _engine(url: URL) -> Engine:
    backend = url.get_backend_name()
    arguments: dict[str, object] = {"timeout": _WAIT_SECONDS}
    if backend == "postgresql":
        require("postgresql")
        arguments = {"connect_timeout": url.query.get("connect_timeout", _WAIT_SECONDS), "client_encoding": "utf8"}
    try:
        # Reads then take one round trip, and `transaction` says BEGIN itself, which sqlite3 omits before DDL.
        engine = create_engine(
            url, isolation_level="AUTOCOMMIT", pool_size=_READERS + 2, connect_args=arguments, hide_parameters=True
        )
    except ArgumentError:
        raise CancError("the hosts or ports in the database's URL are malformed") from None

    @event.listens_for(engine, "connect")
    def configure(connection: Any, _: object) -> None:
        for setting in _SETTINGS[backend]:
            connection.execute(setting)

    return engine


def _create_private(path: Path) -> None:
    """SQLite gives its journals the mode of the file."""
    if not path.exists():
        make_parent(path)
        path.touch(0o600)
    elif not path.is_file():
        raise CancError(f"{path} is not a file, so it cannot be the database")


def _make_private(path: Path) -> None:
    for file in (path, Path(f"{path.resolve()}-wal"), Path(f"{path.resolve()}-shm")):
        if file.exists() and (mode := stat.S_IMODE(file.stat().st_mode)) & 0o077:
            file.chmod(mode & 0o700)
            warnings.warn(f"{file} was open to other users, and now is not", Note, stacklevel=1)
