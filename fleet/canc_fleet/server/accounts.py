"""Operators, terminals and their tokens. A token has 256 random bits, so a plain hash of it is safe to store."""

from __future__ import annotations

import hashlib
import re
import secrets
from http import HTTPStatus
from typing import Any

from sqlalchemy import Connection, bindparam, select

from canc_fleet import messages
from canc_fleet.server import releases, tables
from canc_fleet.server.calls import AnyRow, Call, Caller, Refusal

_TABLES = {"operator": tables.operators, "terminal": tables.terminals}
_TOKEN = re.compile(r"canc_(operator|terminal)_[A-Za-z0-9_-]{43}")
_HOLDER = {
    role: select(table.c.number, table.c.name).where(table.c.token_hash == bindparam("hash"))
    for role, table in _TABLES.items()
}
_CHECK_IN = (
    tables.terminals.update()
    .where(tables.terminals.c.number == bindparam("caller"))
    .returning(tables.terminals.c.variant)
)


def authenticate(connection: Connection, token: str) -> Caller:
    if shape := _TOKEN.fullmatch(token):
        role: Any = shape[1]
        if holder := connection.execute(_HOLDER[role], {"hash": _hash(token)}).first():
            return Caller(role, *holder)
    raise Refusal(HTTPStatus.UNAUTHORIZED, "the token is missing, wrong or revoked")


def _hash(token: str) -> str:
    return hashlib.sha256(token.encode()).hexdigest()


def _issue(call: Call, role: messages.Role, name: str) -> messages.Credential:
    token = f"canc_{role}_{secrets.token_urlsafe(32)}"
    _set_hash(call, role, name, _hash(token))
    return messages.Credential(name=name, token=token)


def _set_hash(call: Call, role: messages.Role, name: str, token_hash: str | None) -> None:
    table = _TABLES[role]
    call.one(select(table.c.number).where(table.c.name == name), f"{role} `{name}`")
    call.connection.execute(table.update().where(table.c.name == name).values(token_hash=token_hash))


def is_enrolled(call: Call, role: messages.Role, name: str | None = None) -> bool:
    """Without a name, whether anyone is."""
    table = _TABLES[role]
    query = select(table.c.number).limit(1)
    return call.connection.scalar(query if name is None else query.where(table.c.name == name)) is not None


def _enrol(call: Call, role: messages.Role, name: str, **values: Any) -> messages.Credential:
    if is_enrolled(call, role, name):
        raise Refusal(HTTPStatus.CONFLICT, f"the {role} `{name}` exists; replace its token, or choose another name")
    call.connection.execute(_TABLES[role].insert(), {"name": name, "enrolled_at": call.now, **values})
    call.record("enrol", f"{role} {name}", values.get("variant", ""))
    return _issue(call, role, name)


def enrol_operator(call: Call, new: messages.NewOperator) -> messages.Credential:
    return _enrol(call, "operator", new.name)


def enrol_terminal(call: Call, new: messages.NewTerminal) -> messages.Credential:
    releases.ensure_variant(call, new.variant)
    return _enrol(call, "terminal", new.name, variant=new.variant, reports=0, stored_bytes=0)


def replace_token(call: Call, name: str, role: messages.Role) -> messages.Credential:
    call.record("replace token", f"{role} {name}")
    return _issue(call, role, name)


def revoke_operator(call: Call, name: str) -> messages.Operator:
    _set_hash(call, "operator", name, None)
    if not call.connection.scalar(select(tables.operators.c.number).where(tables.operators.c.token_hash.is_not(None))):
        raise Refusal(HTTPStatus.CONFLICT, "that is the last operator; replace its token instead")
    call.record("revoke", f"operator {name}")
    return _get_operator(call, name)


def revoke_terminal(call: Call, name: str) -> messages.Terminal:
    _set_hash(call, "terminal", name, None)
    call.record("revoke", f"terminal {name}")
    return get_terminal(call, name)


def _operator(row: AnyRow) -> messages.Operator:
    return messages.Operator(name=row.name, enrolled_at=row.enrolled_at, revoked=row.token_hash is None)


def _get_operator(call: Call, name: str) -> messages.Operator:
    return _operator(call.one(select(tables.operators).where(tables.operators.c.name == name), f"operator `{name}`"))


def who_am_i(call: Call) -> messages.Operator:
    return _get_operator(call, call.caller.name)


def list_operators(call: Call, paging: messages.Paging) -> dict[str, Any]:
    return call.page(select(tables.operators), paging, _operator)


def _terminal(row: AnyRow, ranks: releases.Ranks) -> messages.Terminal:
    status = messages.CheckIn.model_validate_json(row.status) if row.status else None
    numbers = ranks.get((row.variant, row.layout), {})
    return messages.Terminal(
        **{name: getattr(row, name) for name in ("name", "variant", "enrolled_at", "seen_at", "reports")},
        status=status,
        revoked=row.token_hash is None,
        release=numbers.get(status.loaded) if status and status.loaded else None,
        newest=max(numbers, default=None),
    )


def get_terminal(call: Call, name: str) -> messages.Terminal:
    row = call.one(select(tables.terminals).where(tables.terminals.c.name == name), f"terminal `{name}`")
    return _terminal(row, releases.ranks(call))


def list_terminals(call: Call, query: messages.VariantQuery) -> dict[str, Any]:
    ranks = releases.ranks(call)
    return call.page(select(tables.terminals), query, lambda row: _terminal(row, ranks), variant=query.variant)


def check_in(call: Call, status: messages.CheckIn) -> messages.Welcome:
    said = {"status": status.model_dump_json(), "layout": status.layout, "capacity": status.capacity}
    variant = call.connection.scalar(_CHECK_IN, said | {"seen_at": call.now, "caller": call.caller.number})
    return messages.Welcome(name=call.caller.name, variant=variant, release=releases.offer(call))
