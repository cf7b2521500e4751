"""Run the fleet's server."""

from __future__ import annotations

import sys
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from canc_runtime.extras import require


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--database", default="fleet.db", help="a SQLite file (default: fleet.db), or postgresql://USER@HOST/NAME")
    add("--host", default="127.0.0.1", help="the IP address to listen on (default: 127.0.0.1)")
    add("--port", type=_whole(0, 65535), help="(default: 8470; 0 takes a free one)")
    add("--tls-cert", type=Path, metavar="PEM", help="serve HTTPS with this certificate chain")
    add("--tls-key", type=Path, metavar="PEM", help="its private key, if that is in another file")
    add("--behind-proxy", action="store_true", help="allow plain HTTP beyond loopback, for a proxy that ends TLS")
    add(
        "--token-file",
        type=Path,
        default=Path("operator.token"),
        metavar="FILE",
        help="where a new operator's token is written, at the first start or on a reset (default: operator.token)",
    )
    add("--reset-operator", metavar="NAME", help="only give this operator a new token, in place of a lost one")
    add("--rate", type=_whole(1, 10**6), help="requests a second for each terminal (default: 20)")
    add("--storage", type=_whole(1, 10**6), metavar="MIB", help="for each terminal's reports (default: 64)")
    add("--keep-days", type=_whole(1, 36500), metavar="DAYS", help="only older reports make room (default: 30)")


def _whole(least: int, most: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        with suppress(ValueError):
            if least <= int(text) <= most:
                return int(text)
        raise ArgumentTypeError(f"write a whole number from {least} to {most}")

    return parse


def execute(options: Namespace) -> None:
    require("fleet")
    if options.reset_operator is None:
        _serve(options)
    else:
        _reset(options)


def _reset(options: Namespace) -> None:
    from canc_fleet.server.console import issue_operator_token
    from canc_fleet.server.database import Database

    with Database(options.database, create=False) as database:
        issue_operator_token(database, options.token_file, options.reset_operator)
    print(f"wrote a new token for the operator `{options.reset_operator}` to {options.token_file}")


def _serve(options: Namespace) -> None:
    from canc_fleet.messages import DEFAULT_PORT
    from canc_fleet.server.console import FIRST_OPERATOR, issue_operator_token
    from canc_fleet.server.database import Database
    from canc_fleet.server.limits import Limits
    from canc_fleet.server.listening import Address, http_server

    given = {"rate": options.rate, "keep_days": options.keep_days, "storage_bytes": (options.storage or 0) << 20}
    limits = Limits(**{name: value for name, value in given.items() if value})
    port = DEFAULT_PORT if options.port is None else options.port
    address = Address(options.host, port, options.tls_cert, options.tls_key, options.behind_proxy)
    with address.listen() as listener, Database(options.database) as database:
        if issue_operator_token(database, options.token_file):
            print(
                f"wrote the token of the first operator, `{FIRST_OPERATOR}`, to {options.token_file}", file=sys.stderr
            )
        server = http_server(database, limits, address)
        with suppress(KeyboardInterrupt):  # the usual way to stop, which uvicorn raises again once it has finished
            print(f"serving on {address.url(listener)}", flush=True)
            server.run([listener])
