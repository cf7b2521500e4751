"""Storing what terminals report, once each, and reading it back. Nothing here changes what any terminal is sent."""

from __future__ import annotations

from bisect import bisect_right
from collections import Counter
from collections.abc import Mapping, Sequence
from http import HTTPStatus
from itertools import accumulate
from typing import Any

from pydantic_core import from_json
from sqlalchemy import bindparam, case, exists, func, select, text

from canc_fleet import messages
from canc_fleet.server.calls import AnyRow, Call, Refusal
from canc_fleet.server.tables import alarm_counts, evidence, reports, terminals

ROW_BYTES = 256  # charged with each report, for its other columns and its indexes
_MINUTE, _DAY = 60, 86400
_FULL_RETRY_SECONDS = 3600
_MOST_EXPIRED = 4096  # at a time, which frees more than one batch can need

_OWN = reports.c.terminal == bindparam("caller")
_CALLER = terminals.c.number == bindparam("caller")
_KNOWN = select(reports.c.id).where(_OWN, reports.c.id.in_(bindparam("ids", expanding=True)))
_CHARGE = (
    terminals.update()
    .where(_CALLER)
    .values(
        reports=terminals.c.reports + bindparam("count"), stored_bytes=terminals.c.stored_bytes + bindparam("bytes")
    )
    .returning(terminals.c.variant, terminals.c.stored_bytes)
)
_INSERT = reports.insert()
_ADD_ALARMS = text(  # the same SQL on both databases, which SQLAlchemy can only build for one at a time
    "INSERT INTO alarm_counts (received_at, variant, label, alarms) VALUES (:received_at, :variant, :label, :alarms) "
    "ON CONFLICT (received_at, variant, label) DO UPDATE SET alarms = alarm_counts.alarms + excluded.alarms"
)
_DROP_EMPTY = alarm_counts.delete().where(
    alarm_counts.c.alarms == 0, *(column == bindparam(column.name) for column in alarm_counts.primary_key)
)


def upload(call: Call, batch: messages.ReportBatch) -> messages.Receipt:
    new = {report.id: report for report in reversed(batch.reports)}  # of two with one id, the first
    order = list(dict.fromkeys(report.id for report in batch.reports))
    known = set(call.connection.scalars(_KNOWN, {"caller": call.caller.number, "ids": order}))
    if rows := [_row(call, new[id]) for id in order if id not in known]:
        variant, stored_bytes = _charge(call, len(rows), sum(row["size"] for row in rows))
        if stored_bytes > call.limits.storage_bytes:
            _make_room(call, stored_bytes - call.limits.storage_bytes)
        rows = [row | {"variant": variant} for row in rows]
        call.connection.execute(_INSERT, rows)
        _tally(call, rows, +1)
    return messages.Receipt(stored=len(rows), duplicates=len(batch.reports) - len(rows))


def _row(call: Call, report: messages.Report) -> dict[str, Any]:
    body = report.model_dump_json()
    return {
        "terminal": call.caller.number,
        "id": report.id,
        "kind": report.event.kind,
        "label": report.event.verdict or "",
        "received_at": call.now,
        "size": len(body.encode()) + ROW_BYTES,
        "body": body,
    }


def _charge(call: Call, count: int, size: int) -> AnyRow:
    return call.connection.execute(_CHARGE, {"caller": call.caller.number, "count": count, "bytes": size}).one()


def _tally(call: Call, rows: Sequence[Mapping[str, Any]], sign: int) -> None:
    alarms = (row for row in rows if row["kind"] == "alarm")
    counts = Counter((row["received_at"] // _MINUTE * _MINUTE, row["variant"], row["label"]) for row in alarms)
    changes = [
        {"received_at": minute, "variant": variant, "label": label, "alarms": sign * count}
        for (minute, variant, label), count in counts.items()
    ]
    if changes:
        call.connection.execute(_ADD_ALARMS, changes)
        if sign < 0:
            call.connection.execute(_DROP_EMPTY, changes)


def _make_room(call: Call, needed: int) -> None:
    """Delete the caller's oldest reports, if they are old enough and no candidate's evidence."""
    expired = (
        select(*reports.c["number", "size", "kind", "received_at", "variant", "label"])
        .where(_OWN, reports.c.received_at <= call.now - call.limits.keep_days * _DAY)
        .where(~exists().where(evidence.c.report == reports.c.number))
        .order_by(reports.c.number)
        .limit(_MOST_EXPIRED)
    )
    rows = call.connection.execute(expired, {"caller": call.caller.number}).all()
    freed = list(accumulate(row.size for row in rows))
    count = bisect_right(freed, needed - 1) + 1
    if count > len(rows):
        if len(rows) < _MOST_EXPIRED:
            reason = f"this terminal's reports fill its {call.limits.storage_bytes:,} bytes; keep these, and try later"
            raise Refusal(HTTPStatus.TOO_MANY_REQUESTS, reason, _FULL_RETRY_SECONDS)
        count = len(rows)  # the limit was lowered, and later uploads delete the rest
    call.connection.execute(reports.delete().where(reports.c.number.in_([row.number for row in rows[:count]])))
    _charge(call, -count, -freed[count - 1])
    _tally(call, [row._asdict() for row in rows[:count]], -1)


def list_reports(call: Call, query: messages.ReportQuery) -> dict[str, Any]:
    sender = select(terminals.c.name).where(terminals.c.number == reports.c.terminal).scalar_subquery()
    found = select(reports, sender.label("sender"))
    if query.terminal is not None:
        named = select(terminals.c.number).where(terminals.c.name == query.terminal)
        found = found.where(reports.c.terminal == named.scalar_subquery())
    if query.since is not None:
        found = found.where(reports.c.received_at >= query.since)
    if query.candidate is not None:
        behind = select(evidence.c.report).where(evidence.c.candidate == query.candidate)
        found = found.where(reports.c.number.in_(behind))
    return call.page(found, query, _stored, lambda row: row.size, variant=query.variant, kind=query.kind)


def _stored(row: AnyRow) -> dict[str, Any]:
    added = {"number": row.number, "terminal": row.sender, "variant": row.variant, "received_at": row.received_at}
    return from_json(row.body) | added


def count_alarms(call: Call, query: messages.AlarmQuery) -> messages.AlarmCounts:
    width = query.bucket_seconds
    start = (call.now // width + 1 - query.buckets) * width
    rows, total = alarm_counts.c, func.sum(alarm_counts.c.alarms)
    within: list[Any] = [rows.received_at.between(start, start + width * query.buckets - 1)]
    if query.variant is not None:
        within.append(rows.variant == query.variant)
    # Terminals choose the classes, so only the commonest are told apart.
    commonest = select(rows.label).where(*within).group_by(rows.label)
    commonest = commonest.order_by(total.desc(), rows.label).limit(messages.MAX_COUNTED_CLASSES)
    classes = {label: [0] * query.buckets for label in call.connection.scalars(commonest)}
    bucket = ((rows.received_at - start) // width).label("bucket")
    common = case((rows.label.in_(list(classes)), rows.label)).label("common")
    counts = [0] * query.buckets
    grouped = select(bucket, common, total).where(*within).group_by("bucket", "common")
    for index, label, count in call.connection.execute(grouped):
        counts[index] += int(count)
        if label is not None:
            classes[label][index] = int(count)
    return messages.AlarmCounts(start_at=start, bucket_seconds=width, counts=counts, classes=classes)
