"""The first tables. A migration is never edited once released, so it shares nothing with `tables.py`."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def _table(name: str, *parts: Any) -> None:
    number = sa.Column("number", sa.BigInteger().with_variant(sa.Integer, "sqlite"), primary_key=True)
    op.create_table(name, number, *parts, sqlite_autoincrement=True)


def _columns(**kinds: Any) -> list[sa.Column[Any]]:
    return [sa.Column(name, kind, nullable=False) for name, kind in kinds.items()]


def upgrade() -> None:
    text, big, small = sa.Text, sa.BigInteger, sa.Integer
    _table("variants", *_columns(name=text, root_keys=text, revision=big), sa.UniqueConstraint("name"))
    _table(
        "operators",
        *_columns(name=text, enrolled_at=big),
        sa.Column("token_hash", text, unique=True),
        sa.UniqueConstraint("name"),
    )
    _table(
        "terminals",
        *_columns(name=text, enrolled_at=big, variant=text, reports=big, stored_bytes=big),
        sa.Column("token_hash", text, unique=True),
        sa.Column("seen_at", big),
        sa.Column("status", text),
        sa.Column("layout", text),
        sa.Column("capacity", small),
        sa.UniqueConstraint("name"),
        sa.ForeignKeyConstraint(["variant"], ["variants.name"]),
    )
    _table(
        "reports",
        *_columns(terminal=big, id=text, variant=text, kind=text, label=text, received_at=big, size=small, body=text),
        sa.UniqueConstraint("terminal", "id"),
        sa.ForeignKeyConstraint(["terminal"], ["terminals.number"]),
    )
    op.create_index("reports_by_terminal", "reports", ["terminal", "number"])
    op.create_index("reports_by_variant", "reports", ["variant", "number"])
    op.create_table(
        "alarm_counts",
        *_columns(received_at=big, variant=text, label=text, alarms=big),
        sa.PrimaryKeyConstraint("received_at", "variant", "label"),
    )
    _table(
        "candidates",
        *_columns(variant=text, sha256=text, name=text, label=text, text=text, note=text, state=text),
        *_columns(patterns=small, priority=small, proposed_at=big),
        sa.UniqueConstraint("variant", "sha256"),
        sa.ForeignKeyConstraint(["variant"], ["variants.name"]),
    )
    op.create_table(
        "evidence",
        *_columns(candidate=big, report=big, terminal=big),
        sa.PrimaryKeyConstraint("candidate", "report"),
        sa.ForeignKeyConstraint(["candidate"], ["candidates.number"]),
        sa.ForeignKeyConstraint(["report"], ["reports.number"]),
    )
    op.create_index("evidence_by_report", "evidence", ["report"])
    _table(
        "releases",
        *_columns(variant=text, layout=text, sha256=text, released_by=text, root=big, epoch=big, counter=big),
        *_columns(revision=big, released_at=big, size=small, withdrawn=sa.Boolean),
        *_columns(signatures=text, pack=sa.LargeBinary),
        sa.ForeignKeyConstraint(["variant"], ["variants.name"]),
    )
    op.create_index("releases_by_rank", "releases", ["variant", "layout", "root", "epoch", "counter"])
    _table(
        "history",
        *_columns(done_at=big, operator=text, action=text, subject=text, detail=text),
        sa.Column("candidate", big, sa.ForeignKey("candidates.number")),
    )
    op.create_index("history_by_candidate", "history", ["candidate"])
