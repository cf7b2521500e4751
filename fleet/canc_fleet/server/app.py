"""The HTTP side. Every route passes one gate, in this order: token, role, rate, size, form, and then its handler."""

from __future__ import annotations

import asyncio
import logging
import math
import time
from collections.abc import Awaitable, Callable
from functools import partial
from http import HTTPStatus
from pathlib import Path
from typing import Any

from fastapi import FastAPI, Request, Response
from pydantic import TypeAdapter, ValidationError
from sqlalchemy import Connection
from sqlalchemy.exc import DBAPIError, OperationalError
from starlette.requests import ClientDisconnect

from canc_fleet import messages
from canc_fleet.server import accounts, candidates, releases, reports
from canc_fleet.server.calls import Call, Caller, Refusal
from canc_fleet.server.database import Database, cause_of
from canc_fleet.server.limits import Allowance, Limits
from canc_fleet.server.nesting import nests_too_deeply
from canc_runtime.packs import MAX_PACK_BYTES
from canc_runtime.validation import first_fault

# Each takes the `Call`, then the request if its route has one, then the parts of the path by name.
_HANDLERS: dict[messages.Route, Callable[..., Any]] = {
    messages.CHECK_IN: accounts.check_in,
    messages.UPLOAD_REPORTS: reports.upload,
    messages.FETCH_RELEASE: releases.fetch_release,
    messages.WHO_AM_I: accounts.who_am_i,
    messages.LIST_OPERATORS: accounts.list_operators,
    messages.ENROL_OPERATOR: accounts.enrol_operator,
    messages.REPLACE_OPERATOR_TOKEN: partial(accounts.replace_token, role="operator"),
    messages.REVOKE_OPERATOR: accounts.revoke_operator,
    messages.LIST_TERMINALS: accounts.list_terminals,
    messages.GET_TERMINAL: accounts.get_terminal,
    messages.ENROL_TERMINAL: accounts.enrol_terminal,
    messages.REPLACE_TERMINAL_TOKEN: partial(accounts.replace_token, role="terminal"),
    messages.REVOKE_TERMINAL: accounts.revoke_terminal,
    messages.LIST_VARIANTS: releases.list_variants,
    messages.GET_VARIANT: releases.get_variant,
    messages.SET_KEYS: releases.set_keys,
    messages.LIST_LAYOUTS: releases.list_layouts,
    messages.SELECT: candidates.choose,
    messages.LIST_REPORTS: reports.list_reports,
    messages.COUNT_ALARMS: reports.count_alarms,
    messages.LIST_CANDIDATES: candidates.list_candidates,
    messages.GET_CANDIDATE: candidates.get_candidate,
    messages.PROPOSE: candidates.propose,
    messages.DECIDE: candidates.decide,
    messages.LIST_RELEASES: releases.list_releases,
    messages.GET_RELEASE: releases.get_release,
    messages.GET_PACK: releases.get_pack,
    messages.PUBLISH: releases.publish,
    messages.LIST_HISTORY: candidates.list_history,
}
_PATH_PARTS: dict[str, TypeAdapter[Any]] = {
    "name": TypeAdapter(messages.Name),
    "variant": TypeAdapter(messages.VariantName),
    "number": TypeAdapter(messages.Number),
}
_HEADERS = {"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"}
_PAGE = Path(__file__).with_name("page")
_PAGE_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
_PAGE_HEADERS = _HEADERS | {
    "Referrer-Policy": "no-referrer",
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'",
}
_DATABASE_RETRY_SECONDS = 5
_log = logging.getLogger(__name__)

Endpoint = Callable[[Request], Awaitable[Response]]


def create_app(database: Database, limits: Limits) -> FastAPI:
    app = FastAPI(openapi_url=None, redirect_slashes=False)
    gate = _Gate(database, limits)
    for route, handler in _HANDLERS.items():
        # Not `add_api_route`, whose parsing would read the whole body before any token is checked.
        app.add_route(messages.PREFIX + route.path, gate.endpoint(route, handler), methods=[route.method])
    for file in sorted(_PAGE.glob("*")):
        if file.suffix in _PAGE_TYPES:
            app.add_route("/" if file.name == "index.html" else f"/page/{file.name}", _static(file), methods=["GET"])
    return app


def _static(file: Path) -> Endpoint:
    content = file.read_bytes()

    async def endpoint(_: Request) -> Response:
        return Response(content, media_type=_PAGE_TYPES[file.suffix], headers=_PAGE_HEADERS)

    return endpoint


class _Gate:
    def __init__(self, database: Database, limits: Limits) -> None:
        self._database = database
        self._limits = limits
        self._allowances: dict[Caller, Allowance] = {}  # only for good tokens, so a stranger can spend nobody's

    def endpoint(self, route: messages.Route, handler: Callable[..., Any]) -> Endpoint:
        media_type = "application/octet-stream" if route.reply is bytes else "application/json"

        async def endpoint(request: Request) -> Response:
            try:
                return Response(await self._answer(route, handler, request), media_type=media_type, headers=_HEADERS)
            except Refusal as refusal:
                return _problem(refusal)
            except DBAPIError as error:
                if not (isinstance(error, OperationalError) or error.connection_invalidated):
                    raise
                _log.error("the database failed: %s", cause_of(error))
                reason = "the server's database is not available"
                return _problem(Refusal(HTTPStatus.SERVICE_UNAVAILABLE, reason, _DATABASE_RETRY_SECONDS))

        return endpoint

    async def _answer(self, route: messages.Route, handler: Callable[..., Any], request: Request) -> bytes:
        scheme, _, token = request.headers.get("Authorization", "").partition(" ")
        authenticate = partial(accounts.authenticate, token=token.strip() if scheme.lower() == "bearer" else "")
        caller = await self._database.read(authenticate, quick=True)
        if caller.role != route.role:
            raise Refusal(HTTPStatus.FORBIDDEN, f"this is for {route.role}s, and the token is of another role")
        allowance = self._admit(caller)
        try:
            arguments, parts = await self._parse(route, request, allowance)

            def job(connection: Connection) -> bytes:
                if caller.role == "operator":
                    authenticate(connection)  # it may have been revoked while it held its body back
                reply = handler(Call(connection, caller, int(time.time()), self._limits), *arguments, **parts)
                model: Any = route.reply
                return reply if model is bytes else model.model_validate(reply).model_dump_json().encode()

            if route.method == "GET":
                content = await self._database.read(job, quick=caller.role == "terminal")
            else:
                content = await self._database.write(job)
            if caller.role == "terminal":  # an operator must read a whole fleet's reports to mine them
                allowance.spend(size=len(content))
            return content
        finally:
            allowance.running -= 1

    def _admit(self, caller: Caller) -> Allowance:
        if caller not in self._allowances:
            self._allowances[caller] = Allowance(self._limits, caller.role)
        allowance = self._allowances[caller]
        if wait := allowance.seconds_to_wait():
            raise Refusal(
                HTTPStatus.TOO_MANY_REQUESTS, f"more than {allowance.rate} requests a second", math.ceil(wait)
            )
        if allowance.running >= allowance.at_once:
            raise Refusal(HTTPStatus.TOO_MANY_REQUESTS, f"more than {allowance.at_once} requests at once", 1)
        allowance.spend(requests=1)
        allowance.running += 1
        return allowance

    async def _parse(
        self, route: messages.Route, request: Request, allowance: Allowance
    ) -> tuple[list[Any], dict[str, Any]]:
        model: Any = route.request
        try:
            parts = {name: _PATH_PARTS[name].validate_python(text) for name, text in request.path_params.items()}
            if model is None:
                return [], parts
            if route.method == "GET":
                return [model.model_validate(dict(request.query_params))], parts
            if model is bytes:
                return [await self._body(request, MAX_PACK_BYTES, allowance)], parts
            body = await self._body(request, messages.MAX_BODY_BYTES, allowance)
            if nests_too_deeply(body):
                raise Refusal(HTTPStatus.UNPROCESSABLE_ENTITY, f"the JSON nests more than {messages.MAX_NESTING} deep")
            return [model.model_validate_json(body, strict=True)], parts
        except ValidationError as error:
            raise Refusal(HTTPStatus.UNPROCESSABLE_ENTITY, first_fault(error)) from None

    async def _body(self, request: Request, most: int, allowance: Allowance) -> bytes:
        too_large = Refusal(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, f"the body is larger than {most:,} bytes")
        if int(request.headers.get("Content-Length", 0)) > most:
            raise too_large
        body = bytearray()
        try:
            async with asyncio.timeout(self._limits.body_seconds):
                async for chunk in request.stream():
                    allowance.spend(size=len(chunk))
                    body += chunk
                    if len(body) > most:
                        raise too_large
        except (TimeoutError, ClientDisconnect):
            reason = f"the body did not arrive within {self._limits.body_seconds:g} s"
            raise Refusal(HTTPStatus.REQUEST_TIMEOUT, reason) from None
        return bytes(body)


def _problem(refusal: Refusal) -> Response:
    headers = dict(_HEADERS)
    if refusal.status == HTTPStatus.UNAUTHORIZED:
        headers["WWW-Authenticate"] = "Bearer"
    if refusal.retry_after:
        headers["Retry-After"] = str(refusal.retry_after)
    content = messages.Problem(detail=str(refusal)).model_dump_json()
    return Response(content, refusal.status, headers, media_type="application/json")
