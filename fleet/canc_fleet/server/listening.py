"""The listening socket, and the HTTP server on it."""

from __future__ import annotations

import asyncio
import ipaddress
import resource
import socket
import ssl
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import uvicorn
from uvicorn.protocols.http.h11_impl import H11Protocol

from canc_fleet import messages
from canc_fleet.server.app import create_app
from canc_fleet.server.database import Database
from canc_fleet.server.limits import Limits
from canc_runtime.errors import CancError

_BACKLOG = 2048
_MOST_HEAD_BYTES = 16 << 10
_STOP_SECONDS = 5


@dataclass(frozen=True)
class Address:
    host: str = "127.0.0.1"
    port: int = messages.DEFAULT_PORT
    certificate: Path | None = None
    key: Path | None = None
    behind_proxy: bool = False

    def listen(self) -> socket.socket:
        """Every check comes before the socket is made."""
        try:
            host = ipaddress.ip_address("127.0.0.1" if self.host == "localhost" else self.host)
        except ValueError:
            raise CancError(f"--host is an IP address of this machine, such as 127.0.0.1, not {self.host!r}") from None
        if self.key and not self.certificate:
            raise CancError("--tls-key needs --tls-cert")
        if self.certificate:
            self._check_certificate(self.certificate)
        elif not (host.is_loopback or self.behind_proxy):
            raise CancError(
                f"on {host}, plain HTTP would show tokens to the network; give --tls-cert and --tls-key, "
                "or --behind-proxy if only a proxy that ends TLS can reach this port"
            )
        family = socket.AF_INET6 if host.version == 6 else socket.AF_INET
        try:
            listener = socket.create_server((str(host), self.port), family=family, backlog=_BACKLOG)
        except OSError as error:
            cause = str(error.strerror).partition(" (")[0]
            raise CancError(f"cannot listen on {host}, port {self.port}: {cause}") from None
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # or a reply's body waits 40 ms behind its head
        return listener

    def _check_certificate(self, certificate: Path) -> None:
        try:
            ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(certificate, self.key, password="")
        except OSError as error:
            is_content = isinstance(error, ssl.SSLError)
            cause = "they must be in PEM, belong together, and need no passphrase" if is_content else error.strerror
            raise CancError(f"cannot use the certificate {certificate} and its key: {cause}") from None

    def url(self, listener: socket.socket) -> str:
        host, port = listener.getsockname()[:2]
        return f"{'https' if self.certificate else 'http'}://{f'[{host}]' if ':' in host else host}:{port}"


def http_server(database: Database, limits: Limits, address: Address) -> uvicorn.Server:
    """Start it with `run([address.listen()])`."""
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):  # each connection is a file, and the usual limit is 1,024
        resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    config = uvicorn.Config(
        create_app(database, limits),
        http=_impatient_protocol(limits.head_seconds),
        ws="none",
        lifespan="off",
        log_config=None,
        access_log=False,
        proxy_headers=False,  # nothing depends on a sender's address
        server_header=False,
        backlog=_BACKLOG,
        h11_max_incomplete_event_size=_MOST_HEAD_BYTES,
        timeout_graceful_shutdown=_STOP_SECONDS,
        ssl_certfile=address.certificate,
        ssl_keyfile=address.key,
    )
    return uvicorn.Server(config)


def _impatient_protocol(seconds: float) -> type[asyncio.Protocol]:
    class Impatient(H11Protocol):
        """uvicorn waits for ever for a request's head. This closes a connection that spends a period without one."""

        def connection_made(self, transport: Any) -> None:
            super().connection_made(transport)
            self._watch = self.loop.call_later(seconds, self._look, None)

        def connection_lost(self, exc: Exception | None) -> None:
            self._watch.cancel()
            super().connection_lost(exc)

        def _look(self, answered: object) -> None:
            is_idle = self.cycle is None or self.cycle.response_complete
            if is_idle and self.cycle is answered:
                self.transport.close()
            else:
                self._watch = self.loop.call_later(seconds, self._look, self.cycle if is_idle else None)

    return Impatient
