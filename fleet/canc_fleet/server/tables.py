"""The database's tables. Any change here needs a new file in `migrations/versions`."""

from __future__ import annotations

from typing import Any

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    ForeignKey,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    UniqueConstraint,
)

metadata = MetaData()
_NUMBER = BigInteger().with_variant(Integer, "sqlite")  # SQLite counts only in an INTEGER, which has 64 bits there


def _numbered(name: str, *parts: Any) -> Table:
    """A table that never gives a number twice, even after a deletion."""
    return Table(name, metadata, Column("number", _NUMBER, primary_key=True), *parts, sqlite_autoincrement=True)


def _required(kind: Any, *names: str) -> list[Column[Any]]:
    return [Column(name, kind, nullable=False) for name in names]


def _variant() -> Column[str]:
    return Column("variant", Text, ForeignKey("variants.name"), nullable=False)


def _account() -> list[Column[Any]]:
    return [
        Column("name", Text, nullable=False, unique=True),
        Column("token_hash", Text, unique=True),  # null once revoked
        Column("enrolled_at", BigInteger, nullable=False),
    ]


variants = _numbered(
    "variants",
    Column("name", Text, nullable=False, unique=True),
    *_required(Text, "root_keys"),  # in hex, with spaces between
    *_required(BigInteger, "revision"),  # rises with each change of the approved list
)

operators = _numbered("operators", *_account())

terminals = _numbered(
    "terminals",
    *_account(),
    _variant(),
    Column("seen_at", BigInteger),
    Column("status", Text),  # its last `CheckIn`, from which the next two are copied for queries
    Column("layout", Text),
    Column("capacity", Integer),
    *_required(BigInteger, "reports", "stored_bytes"),
)

reports = _numbered(
    "reports",
    Column("terminal", BigInteger, ForeignKey("terminals.number"), nullable=False),
    *_required(Text, "id", "variant", "kind", "label"),
    *_required(BigInteger, "received_at"),
    *_required(Integer, "size"),
    *_required(Text, "body"),  # the `Report`
    UniqueConstraint("terminal", "id"),
    Index("reports_by_terminal", "terminal", "number"),
    Index("reports_by_variant", "variant", "number"),
)

# How many of `reports` are alarms, so that a chart's cost does not grow with their number.
alarm_counts = Table(
    "alarm_counts",
    metadata,
    Column("received_at", BigInteger, primary_key=True),  # the start of a minute
    Column("variant", Text, primary_key=True),
    Column("label", Text, primary_key=True),
    *_required(BigInteger, "alarms"),
)

candidates = _numbered(
    "candidates",
    _variant(),
    *_required(Text, "sha256", "name", "label", "text", "note", "state"),
    *_required(Integer, "patterns", "priority"),
    *_required(BigInteger, "proposed_at"),
    UniqueConstraint("variant", "sha256"),
)

evidence = Table(
    "evidence",
    metadata,
    Column("candidate", BigInteger, ForeignKey("candidates.number"), primary_key=True),
    Column("report", BigInteger, ForeignKey("reports.number"), primary_key=True),
    *_required(BigInteger, "terminal"),
    Index("evidence_by_report", "report"),
)

releases = _numbered(
    "releases",
    _variant(),
    *_required(Text, "layout", "sha256", "released_by"),
    *_required(BigInteger, "root", "epoch", "counter", "revision", "released_at"),
    *_required(Integer, "size"),
    *_required(Boolean, "withdrawn"),
    *_required(Text, "signatures"),
    *_required(LargeBinary, "pack"),
    Index("releases_by_rank", "variant", "layout", "root", "epoch", "counter"),
)

history = _numbered(
    "history",
    *_required(BigInteger, "done_at"),
    *_required(Text, "operator", "action", "subject", "detail"),
    Column("candidate", BigInteger, ForeignKey("candidates.number")),
    Index("history_by_candidate", "candidate"),
)
