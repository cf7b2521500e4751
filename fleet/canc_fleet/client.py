"""The HTTP client of terminals and operators. It believes nothing that the server says, and never retries by itself."""

from __future__ import annotations

import ipaddress
import json
import re
import socket
import ssl
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, Self

import httpx
from pydantic import BaseModel, ValidationError

from canc_fleet.messages import PREFIX, Route
from canc_runtime.errors import CancError
from canc_runtime.files import StrPath, read_within
from canc_runtime.packs import MAX_PACK_BYTES
from canc_runtime.text import decode, printable
from canc_runtime.validation import first_fault

MAX_REPLY_BYTES = 16 << 20
TIMEOUT_SECONDS = 30.0
MAX_RETRY_AFTER_SECONDS = 3600
_LONGEST_REASON = 300
_PASSING_STATUSES = frozenset({408, 425, 429, 500, 502, 503, 504})


class FleetError(CancError):
    """A request failed. Unless it is `Unavailable`, sending it again will not help."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(printable(message))
        self.status = status


class Unavailable(FleetError):
    """The server is out of reach, busy or broken. The request may have taken effect, and is worth repeating."""

    def __init__(self, message: str, status: int | None = None, retry_after: float | None = None) -> None:
        super().__init__(message, status)
        self.retry_after = retry_after


def read_token(path: StrPath) -> str:
    token = decode(read_within(Path(path), 1 << 20, "so it is not a token file", secret=True)).strip()
    if not re.fullmatch(r"[A-Za-z0-9._~+/=-]{16,512}", token):
        raise CancError(f"{path} is not a token file; `canc fleet enrol` writes one")
    return token


class Client:
    """One server and one token. `ca` is a PEM file of the only authorities to trust, in place of the system's."""

    def __init__(
        self, url: str, token_file: StrPath, ca: StrPath | None = None, timeout: float = TIMEOUT_SECONDS
    ) -> None:
        address = _checked_url(url)
        self.url = str(address).rstrip("/")
        self._timeout = timeout
        self._http = httpx.Client(
            base_url=address,
            # No compression, as a small reply could unpack into a huge one.
            headers={"Authorization": f"Bearer {read_token(token_file)}", "Accept-Encoding": "identity"},
            verify=_trusted(ca) if address.scheme == "https" else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT),
            trust_env=not _is_loopback(address.host),
            follow_redirects=False,
            timeout=timeout,
            limits=httpx.Limits(max_keepalive_connections=0),  # so that `_cut_off_after` sees each request's socket
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._http.close()

    def call(self, route: Route, request: BaseModel | bytes | None = None, **places: str) -> Any:
        """The route's reply, checked against its model. `places` fill its path, and must be safe there."""
        path = PREFIX + route.path.format(**places)
        query = request.model_dump() if route.method == "GET" and isinstance(request, BaseModel) else None
        body = None if route.method == "GET" else request
        if route.reply is bytes:
            return self.send(route.method, path, body, query, MAX_PACK_BYTES)
        model: Any = route.reply
        try:
            return model.model_validate_json(self.send(route.method, path, body, query))
        except ValidationError as error:
            cause = first_fault(error)[:_LONGEST_REASON]
            # A hotspot's sign-in page looks like this too, and goes away.
            raise Unavailable(f"{self.url} did not answer like a fleet server of this version ({cause})") from None

    def send(
        self,
        method: str,
        path: str,
        body: BaseModel | bytes | None = None,
        query: Mapping[str, str | int | None] | None = None,
        most_bytes: int = MAX_REPLY_BYTES,
    ) -> bytes:
        """The body of a 2xx reply. Query values that are None are left out."""
        kind = "application/json" if isinstance(body, BaseModel) else "application/octet-stream"
        try:
            with (
                _cut_off_after(self._timeout) as trace,
                self._http.stream(
                    method,
                    path,
                    content=body.model_dump_json() if isinstance(body, BaseModel) else body,
                    params={name: value for name, value in (query or {}).items() if value is not None},
                    headers={} if body is None else {"Content-Type": kind},
                    extensions={"trace": trace},
                ) as response,
            ):
                data = bytearray()
                for chunk in response.iter_raw():
                    data += chunk
                    if len(data) > most_bytes:
                        raise FleetError(f"{self.url} sent a reply of more than {most_bytes:,} bytes")
        except (TimeoutError, httpx.TimeoutException):
            raise Unavailable(f"{self.url} did not answer within {self._timeout:g} s") from None
        except httpx.HTTPError as error:
            hint = "; name its authority with --ca" if "CERTIFICATE_VERIFY_FAILED" in str(error) else ""
            raise Unavailable(f"cannot reach {self.url}: {str(error)[:_LONGEST_REASON]}{hint}") from None
        if not response.is_success:
            raise self._failure(response, bytes(data))
        return bytes(data)

    def _failure(self, response: httpx.Response, data: bytes) -> FleetError:
        status = response.status_code
        if response.is_redirect:
            return FleetError(
                f"{self.url} redirects elsewhere, where the token is not sent; give the final URL", status
            )
        reason = httpx.codes.get_reason_phrase(status)
        with suppress(ValueError, LookupError, TypeError, RecursionError):
            reason = str(json.loads(data)["detail"])[:_LONGEST_REASON]
        message = f"{self.url} answered {status}: {reason}"
        if status not in _PASSING_STATUSES:
            return FleetError(message, status)
        wait = response.headers.get("Retry-After", "")
        seconds = min(int(wait), MAX_RETRY_AFTER_SECONDS) if re.fullmatch(r"[0-9]{1,9}", wait) else None
        return Unavailable(message, status, seconds)


def _checked_url(url: str) -> httpx.URL:
    try:
        address = httpx.URL(url)
        usable = address.scheme in ("http", "https") and address.host and (address.port or 0) < 1 << 16
    except (httpx.InvalidURL, UnicodeError):
        usable = False
    if not usable:
        raise FleetError("a fleet server's URL looks like https://fleet.example.com or http://127.0.0.1:8000")
    if address.userinfo or address.query or address.fragment:
        raise FleetError("a fleet server's URL has no user, password or query; the token comes from its file")
    if address.scheme == "http" and not _is_loopback(address.host):
        raise FleetError(f"plain http would show the token to the network; use https://{address.netloc.decode()}")
    return address


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _trusted(ca: StrPath | None) -> ssl.SSLContext:
    try:
        return ssl.create_default_context(cafile=ca)
    except OSError as error:
        cause = "it holds no PEM certificate" if isinstance(error, ssl.SSLError) else error.strerror
        raise CancError(f"cannot read the authority {ca}: {cause}") from None


@contextmanager
def _cut_off_after(seconds: float) -> Iterator[Callable[[str, dict[str, Any]], None]]:
    """A `trace` hook that bounds a whole request. httpx bounds each read only, so a dripping reply would never end."""
    connections: list[socket.socket] = []
    late = threading.Event()

    def cut_off() -> None:
        late.set()
        for connection in connections:
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def trace(event: str, details: dict[str, Any]) -> None:
        if event.endswith("connect_tcp.complete"):  # a copy, since TLS takes the socket over
            connections.append(cleanup.enter_context(details["return_value"].get_extra_info("socket").dup()))
            if late.is_set():
                cut_off()

    timer = threading.Timer(seconds, cut_off)
    timer.daemon = True
    with ExitStack() as cleanup:
        cleanup.callback(timer.join)
        cleanup.callback(timer.cancel)
        timer.start()
        try:
            yield trace
        except httpx.HTTPError:
            if not late.is_set():
                raise
        if late.is_set():
            raise TimeoutError
