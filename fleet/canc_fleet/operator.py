"""What an operator asks of a fleet server. Mining and signing need the compiler, and are in `canc.releasing`."""

from __future__ import annotations

import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal, TypeVar

from pydantic import BaseModel, TypeAdapter, ValidationError

from canc_fleet import messages as m
from canc_fleet.client import Client, FleetError, Unavailable
from canc_runtime.errors import CancError
from canc_runtime.files import StrPath, create_file
from canc_runtime.text import printable

MAX_PAGES = 2000
_MOST_WAITS, _LONGEST_WAIT_SECONDS = 5, 10
_NAME = TypeAdapter(m.Name)
_NAME_RULE = "letters, digits, `.`, `_` and `-`, starting with a letter or digit"

Request = TypeVar("Request", bound=BaseModel)


class Fleet(Client):
    """`Fleet(url, token_file, ca=None)`. Listings fetch their pages as they are read."""

    def enrol(self, name: str, variant: str | None, token_file: StrPath) -> None:
        """Add a terminal of `variant`, or with None an operator. Its token goes into a new file, and nowhere else."""
        if variant is None:
            self._issue(Path(token_file), m.ENROL_OPERATOR, checked(m.NewOperator, name=name))
        else:
            self._issue(Path(token_file), m.ENROL_TERMINAL, checked(m.NewTerminal, name=name, variant=variant))

    def replace_token(self, name: str, token_file: StrPath, role: m.Role = "terminal") -> None:
        """The old token stops working. This also admits a revoked terminal or operator again."""
        route = m.REPLACE_TERMINAL_TOKEN if role == "terminal" else m.REPLACE_OPERATOR_TOKEN
        self._issue(Path(token_file), route, name=name)

    def revoke(self, name: str, role: m.Role = "terminal") -> None:
        self._ask(m.REVOKE_TERMINAL if role == "terminal" else m.REVOKE_OPERATOR, name=name)

    def operators(self) -> Iterator[m.Operator]:
        return self._list(m.LIST_OPERATORS, m.Paging)

    def terminals(self, variant: str | None = None) -> Iterator[m.Terminal]:
        return self._list(m.LIST_TERMINALS, m.VariantQuery, variant=variant)

    def reports(
        self,
        variant: str | None = None,
        kind: Literal["alarm", "status"] | None = None,
        since: int | None = None,
        candidate: int | None = None,
    ) -> Iterator[m.StoredReport]:
        """Newest first. `since` is when they were received, and `candidate` picks the evidence for one."""
        wanted = {"variant": variant, "kind": kind, "since": since, "candidate": candidate}
        return self._list(m.LIST_REPORTS, m.ReportQuery, newest_first=True, **wanted)

    def newest_report(self, variant: str) -> int:
        """The number of the newest alarm, or 0."""
        query = checked(m.ReportQuery, variant=variant, kind="alarm", newest_first=True, limit=1)
        return max((report.number for report in self._ask(m.LIST_REPORTS, query).items), default=0)

    def candidates(self, variant: str | None = None, state: m.State | None = None) -> Iterator[m.Candidate]:
        return self._list(m.LIST_CANDIDATES, m.CandidateQuery, variant=variant, state=state)

    def history(self, candidate: int | None = None) -> Iterator[m.HistoryEntry]:
        return self._list(m.LIST_HISTORY, m.HistoryQuery, candidate=candidate)

    def releases(self, variant: str | None = None) -> Iterator[m.Release]:
        """Newest first."""
        return self._list(m.LIST_RELEASES, m.VariantQuery, variant=variant, newest_first=True)

    def propose(self, candidate: m.NewCandidate) -> m.Candidate:
        return self._ask(m.PROPOSE, candidate)

    def approve(self, number: int, shadow: bool = False, reason: str = "", priority: int | None = None) -> m.Candidate:
        return self._decide(number, "shadow" if shadow else "live", reason, priority)

    def reject(self, number: int, reason: str = "") -> m.Candidate:
        return self._decide(number, "rejected", reason)

    def retire(self, number: int, reason: str = "") -> m.Candidate:
        return self._decide(number, "retired", reason)

    def select(self, variant: str, capacity: int, among: list[int]) -> m.Selection:
        return self._ask(m.SELECT, checked(m.SelectionRequest, capacity=capacity, among=among), variant=variant)

    def keys(self, variant: str) -> list[str]:
        """The root keys under which the server checks this variant's releases."""
        return self._ask(m.GET_VARIANT, variant=variant).keys

    def set_keys(self, variant: str, keys: list[str]) -> None:
        self._ask(m.SET_KEYS, checked(m.VariantKeys, keys=keys), variant=variant)

    def pack(self, release: int) -> bytes:
        """Unverified."""
        return self._ask(m.GET_PACK, number=release)

    def publish(self, variant: str, pack: bytes) -> m.Release:
        return self._ask(m.PUBLISH, pack, variant=variant)

    def _decide(
        self,
        number: int,
        state: Literal["live", "shadow", "rejected", "retired"],
        reason: str,
        priority: int | None = None,
    ) -> m.Candidate:
        return self._ask(m.DECIDE, checked(m.Decision, state=state, reason=reason, priority=priority), number=number)

    def _issue(self, path: Path, route: m.Route, request: BaseModel | None = None, **places: str) -> None:
        """The file is made first, as the server shows a token only once."""
        create_file(path, b"", 0o600)
        try:
            token = self._ask(route, request, **places).token
        except BaseException:
            path.unlink()
            raise
        path.write_text(f"{printable(token)}\n", encoding="utf-8")

    def _list(self, route: m.Route, model: type[m.Paging], /, **wanted: object) -> Iterator[Any]:
        query = checked(model, limit=m.MAX_PAGE, **wanted)
        for _ in range(MAX_PAGES):
            page = self._ask(route, query)
            yield from page.items
            if page.next is None:
                return
            query = query.model_copy(update={"cursor": page.next})
        raise FleetError(f"{self.url} lists more than {MAX_PAGES:,} pages")

    def _ask(self, route: m.Route, request: BaseModel | bytes | None = None, **places: str | int) -> Any:
        """Waits out the server's rate limit, which many enrolments or decisions can reach."""
        names, waits = {key: checked_name(str(value)) for key, value in places.items()}, 0
        while True:
            try:
                return self.call(route, request, **names)
            except Unavailable as error:
                seconds, waits = error.retry_after or 1, waits + 1
                if error.status != 429 or seconds > _LONGEST_WAIT_SECONDS or waits > _MOST_WAITS:
                    raise
                time.sleep(seconds)


def checked(model: type[Request], /, **fields: object) -> Request:
    """A request, or an error that names the field which the server would refuse."""
    try:
        return model.model_validate(fields)
    except ValidationError as error:
        first = error.errors()[0]
        named = first["loc"][0] in ("name", "variant") and first["type"] == "string_pattern_mismatch"
        cause = f"it takes up to 64 (for a variant, 32) {_NAME_RULE}" if named else first["msg"]
        raise CancError(printable(f"cannot use the {first['loc'][0]} `{str(first['input'])[:80]}`: {cause}")) from None


def checked_name(name: str) -> str:
    """Safe in a URL's path, and as a file's name."""
    try:
        return _NAME.validate_python(name)
    except ValidationError:
        raise CancError(printable(f"cannot use `{name[:80]}`: it takes up to 64 {_NAME_RULE}")) from None
