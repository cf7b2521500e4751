"""The queue of reports on disk. A report leaves it when the server has it, or as a counted loss."""

from __future__ import annotations

import sqlite3
import threading
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from pydantic import ValidationError

from canc_fleet.messages import MAX_BODY_BYTES, Report, ReportedEvent
from canc_fleet.terminal.evidence import new_report
from canc_runtime.errors import CancError

Batch = dict[int, Report]  # by row

_FILE = "reports.sqlite"
_LOSS = "reports_lost"
_BATCH_BYTES = MAX_BODY_BYTES - 1024  # the rest is for brackets and commas
_SETUP = """
PRAGMA journal_mode = WAL;
PRAGMA synchronous = FULL;
PRAGMA secure_delete = ON;
PRAGMA journal_size_limit = 4194304;
CREATE TABLE IF NOT EXISTS reports (
    number INTEGER PRIMARY KEY AUTOINCREMENT,
    kind TEXT NOT NULL,
    failures INTEGER NOT NULL DEFAULT 0,
    body BLOB NOT NULL
);
CREATE INDEX IF NOT EXISTS by_kind ON reports (kind, number);
CREATE INDEX IF NOT EXISTS by_turn ON reports (failures, number);
CREATE TABLE IF NOT EXISTS losses (untold INTEGER NOT NULL);
INSERT INTO losses SELECT 0 WHERE NOT EXISTS (SELECT * FROM losses);
"""


class Outbox:
    """Any thread may call it. No call waits for the network."""

    def __init__(self, folder: Path, most_bytes: int, say: Callable[[str], None]) -> None:
        self._path, self._most_bytes, self._say = folder / _FILE, most_bytes, say
        self._lock = threading.Lock()
        self._sending: set[int] = set()
        self._unwritten = 0  # losses that the disk has yet to take
        self._said: set[str] = set()
        self.sent = self.lost = 0  # since it was opened
        try:
            self._database = self._open()
        except sqlite3.OperationalError as error:
            raise CancError(f"cannot open {self._path}: {error}") from None
        except sqlite3.DatabaseError:
            say(f"{self._path} is damaged, and the reports in it are lost; it is kept as {_FILE}.damaged")
            self._path.replace(f"{self._path}.damaged")
            self._database = self._open()
        rows = self._database.execute("SELECT kind, sum(length(body)), count(*) FROM reports GROUP BY kind").fetchall()
        self._bytes: Counter[str] = Counter({kind: size for kind, size, _ in rows})
        self.waiting: int = sum(count for *_, count in rows)

    def close(self) -> None:
        with self._lock:
            self._database.close()

    def add(self, reports: list[Report]) -> None:
        """They are on the disk when this returns, or else counted as lost."""
        try:
            with self._transaction():
                self._insert(reports)
                dropped = self._make_room()
        except CancError as error:
            with self._lock:
                self._unwritten += len(reports)
            self._lose(len(reports), f"{error}; reports are being lost")
        else:
            self._lose(dropped, f"the queue is full at {self._most_bytes:,} bytes; reports are being lost")

    @contextmanager
    def batch(self, most: int) -> Iterator[Batch]:
        """The next reports to send, which are not dropped for room meanwhile. With none left, one about any losses."""
        batch: Batch = {}
        with self._transaction() as database:
            (untold,) = database.execute("SELECT untold FROM losses").fetchone()
            if untold and not self.waiting:
                self._insert([_loss_report(untold)])
                database.execute("UPDATE losses SET untold = 0")
            room = _BATCH_BYTES
            turn = database.execute("SELECT number, body FROM reports ORDER BY failures, number LIMIT ?", [most])
            for number, body in turn.fetchall():
                if (room := room - len(body)) < 0 and batch:
                    break
                try:
                    batch[number] = Report.model_validate_json(body)
                except ValidationError:
                    self._lose(self._delete([number], lost=True), "a queued report is damaged, and lost")
            self._sending = set(batch)
        try:
            yield batch
        finally:
            self._sending = set()

    def acknowledge(self, batch: Batch) -> None:
        with self._transaction():
            self.sent += self._delete(batch, lost=False)

    def give_up(self, batch: Batch, reason: str) -> None:
        with self._transaction():
            self._lose(self._delete(batch, lost=True), f"a report is lost, as {reason}")

    def put_last(self, batch: Batch) -> None:
        with self._transaction() as database:
            database.executemany("UPDATE reports SET failures = failures + 1 WHERE number = ?", [[n] for n in batch])

    def _open(self) -> sqlite3.Connection:
        self._path.touch(0o600)  # SQLite gives its other files the same mode
        database = sqlite3.connect(self._path, timeout=0.5, check_same_thread=False)
        try:
            database.executescript(_SETUP)
            if database.execute("PRAGMA quick_check(1)").fetchone() != ("ok",):
                raise sqlite3.DatabaseError
        except sqlite3.Error:
            database.close()
            raise
        return database

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        with self._lock:
            before = self._bytes.copy(), self.waiting
            try:
                with self._database as database:
                    if self._unwritten:
                        database.execute("UPDATE losses SET untold = untold + ?", [self._unwritten])
                    yield database
            except sqlite3.Error as error:
                self._bytes, self.waiting = before
                raise CancError(f"cannot write {self._path}: {error}") from None
            self._unwritten = 0

    def _insert(self, reports: list[Report]) -> None:
        for report in reports:
            kind = " ".join(filter(None, (report.event.rule, report.event.verdict)))
            body = report.model_dump_json().encode()
            self._database.execute("INSERT INTO reports (kind, body) VALUES (?, ?)", [kind, body])
            self._bytes[kind] += len(body)
            self.waiting += 1

    def _make_room(self) -> int:
        """Drop the oldest of the kind that takes most room, so that a flood of one kind cannot flush out another."""
        dropped, query = 0, "SELECT number FROM reports WHERE kind = ? ORDER BY number LIMIT ?"
        while self._bytes.total() > self._most_bytes:
            oldest = (
                number
                for kind, _ in self._bytes.most_common()
                for (number,) in self._database.execute(query, [kind, len(self._sending) + 1]).fetchall()
                if number not in self._sending
            )
            if (victim := next(oldest, None)) is None:
                break
            dropped += self._delete([victim], lost=True)
        return dropped

    def _delete(self, numbers: Iterable[int], lost: bool) -> int:
        """Returns how many were about events. Losing a report of losses must not breed another."""
        count = 0
        for number in numbers:
            query = "SELECT kind, length(body) FROM reports WHERE number = ?"
            kind, size = self._database.execute(query, [number]).fetchone()
            self._database.execute("DELETE FROM reports WHERE number = ?", [number])
            self._bytes[kind] -= size
            self.waiting -= 1
            count += kind != _LOSS
        if lost:
            self._database.execute("UPDATE losses SET untold = untold + ?", [count])
        return count

    def _lose(self, count: int, sentence: str) -> None:
        self.lost += count
        if count and (cause := sentence.partition(",")[0]) not in self._said:
            self._said.add(cause)
            self._say(sentence)


def _loss_report(count: int) -> Report:
    message = f"{count:,} reports were lost at the terminal"
    return new_report(
        ReportedEvent(
            time_us=0, kind="status", rule=_LOSS, bus="", observed=count, unit="reports", frames=0, message=message
        )
    )
