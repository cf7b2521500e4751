"""Operators' tokens for whoever can open the database: the first one, and one in place of a lost one."""

from __future__ import annotations

import time
from pathlib import Path

from pydantic import ValidationError

from canc_fleet import messages
from canc_fleet.server import accounts
from canc_fleet.server.calls import Call, Caller
from canc_fleet.server.database import Database
from canc_fleet.server.limits import Limits
from canc_runtime.errors import CancError
from canc_runtime.files import create_file

FIRST_OPERATOR = "admin"
_CONSOLE = Caller("operator", 0, "(console)")  # a name that no operator can have


def issue_operator_token(database: Database, file: Path, name: str | None = None) -> bool:
    """Write a new token for `name`. Without a name, do so only if there is no operator yet, and say whether."""
    try:
        new = messages.NewOperator(name=FIRST_OPERATOR if name is None else name)
    except ValidationError:
        raise CancError("an operator's name has 1 to 64 letters, digits, dots, hyphens and underscores") from None
    with database.explaining_errors(), database.transaction() as connection:
        call = Call(connection, _CONSOLE, int(time.time()), Limits())
        if not accounts.is_enrolled(call, "operator", name):
            credential = accounts.enrol_operator(call, new)
        elif name is not None:
            credential = accounts.replace_token(call, name, "operator")
        else:
            return False
        if file.exists():
            raise CancError(f"{file} exists, and a token is never overwritten; remove it, or give another --token-file")
        create_file(file, f"{credential.token}\n".encode(), 0o600)  # before the commit, so no token is valid and lost
    return True
