"""What a route's handler is given, and how it refuses. Handlers know SQL, and nothing of HTTP but a status."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Callable
from dataclasses import dataclass
from http import HTTPStatus
from itertools import accumulate
from typing import Any, NamedTuple, TypeAlias

from sqlalchemy import Connection, Row, Select

from canc_fleet import messages
from canc_fleet.server import tables
from canc_fleet.server.limits import Limits
from canc_runtime.errors import CancError

AnyRow: TypeAlias = "Row[*tuple[Any, ...]]"  # in quotes, as SQLAlchemy 2.0 cannot evaluate these
Query: TypeAlias = "Select[*tuple[Any, ...]]"


class Refusal(CancError):
    """The request changes nothing, and its sender gets this status and reason."""

    def __init__(self, status: HTTPStatus, reason: str, retry_after: int | None = None) -> None:
        super().__init__(reason)
        self.status = status
        self.retry_after = retry_after


class Caller(NamedTuple):
    role: messages.Role
    number: int
    name: str


@dataclass(frozen=True)
class Call:
    connection: Connection
    caller: Caller
    now: int
    limits: Limits

    def one(self, query: Query, missing: str) -> AnyRow:
        row = self.connection.execute(query).first()
        if row is None:
            raise Refusal(HTTPStatus.NOT_FOUND, f"there is no {missing}")
        return row

    def page(
        self,
        query: Query,
        paging: messages.Paging,
        item: Callable[[AnyRow], object],
        size: Callable[[AnyRow], int] = lambda _: 0,
        **equal: object,
    ) -> dict[str, Any]:
        """The fields of a `Page`, of the rows whose columns have the values in `equal` that are not None.

        Rows that can be large need a `size` in bytes, or a full page could be more than a client takes.
        """
        rows = self.connection.execute(_paged(query, paging, **equal)).all()
        count = min(bisect_right(list(accumulate(map(size, rows))), messages.MAX_PAGE_BYTES), paging.limit)
        return {"items": list(map(item, rows[:count])), "next": rows[count - 1].number if len(rows) > count else None}

    def record(self, action: str, subject: str, detail: str = "", candidate: int | None = None) -> None:
        entry = {"action": action, "subject": subject, "detail": detail, "candidate": candidate}
        self.connection.execute(tables.history.insert(), entry | {"done_at": self.now, "operator": self.caller.name})


def _paged(query: Query, paging: messages.Paging, **equal: object) -> Query:
    """One row more than a page, by `number`, so that rows added meanwhile neither repeat nor hide any."""
    columns = query.selected_columns
    query = query.where(*(columns[name] == value for name, value in equal.items() if value is not None))
    if paging.cursor is not None:
        query = query.where(columns.number < paging.cursor if paging.newest_first else columns.number > paging.cursor)
    return query.order_by(columns.number.desc() if paging.newest_first else columns.number).limit(paging.limit + 1)
