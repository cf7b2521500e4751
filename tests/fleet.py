"""Fleet servers for tests and benchmarks, on loopback: in a thread or a process, on SQLite or a real PostgreSQL.

with in_thread(tmp_path) as fleet:  # or `in_process`, which runs `canc fleet serve`
    token = fleet.enrol("a")  # also written to fleet.token_file("a"); the operator's is in fleet.operator_file
    fleet.call(messages.UPLOAD_REPORTS, batch("r1", "r2"), token=token)
    fleet.call(messages.GET_TERMINAL, name="a").reports
"""

import os
import shutil
import signal
import socket
import ssl
import subprocess
import sys
import tempfile
import threading
from contextlib import contextmanager
from pathlib import Path

import httpx

from canc_fleet import messages
from canc_runtime import packs

VARIANT = "rav4-2017"
LAYOUT = "ab" * 16


class Fleet:
    """A running server, and a plain client of it that is independent of the product's."""

    def __init__(self, url, folder, trust=None):
        self.url, self.folder = url, Path(folder)
        self.operator_file = self.folder / "operator.token"
        self.operator = self.operator_file.read_text().strip()
        trust = trust or ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # loading the system's authorities is slow
        limits = httpx.Limits(keepalive_expiry=1)  # both ends' default is 5 s, when a request could cross the closing
        self.http = httpx.Client(base_url=url, trust_env=False, verify=trust, timeout=60, limits=limits)

    def send(self, route, request=None, *, token=None, **parts):
        """The raw response. `request` is a message, a dict or bytes, and the default token is the operator's."""
        if isinstance(request, messages.Message):
            request = request.model_dump(mode="json", exclude_none=True)
        where = "params" if route.method == "GET" else "json" if isinstance(request, dict) else "content"
        headers = {"Authorization": f"Bearer {token or self.operator}"}
        path = messages.PREFIX + route.path.format(**parts)
        return self.http.request(route.method, path, headers=headers, **{where: request})

    def call(self, route, request=None, **options):
        response = self.send(route, request, **options)
        assert response.status_code == 200, response.text
        return response.content if route.reply is bytes else route.reply.model_validate_json(response.content)

    def every(self, route, **query):
        """The items of all the pages."""
        page = self.call(route, query)
        yield from page.items
        while page.next:
            page = self.call(route, query | {"cursor": page.next})
            yield from page.items

    def token_file(self, name):
        return self.folder / f"{name}.token"

    def enrol(self, name, variant=VARIANT):
        token = self.call(messages.ENROL_TERMINAL, {"name": name, "variant": variant}).token
        self.token_file(name).touch(0o600)
        self.token_file(name).write_text(f"{token}\n")
        return token


def report(id, frames=1, **event):
    alarm = {"time_us": 1_000_000, "kind": "alarm", "rule": "model", "bus": "can0", "id": "0D0", "verdict": "spoof"}
    frame = {"time_us": 1_000_000, "bus": "can0", "id": 0xD0, "length": 8, "data": "0000000000ff0000"}
    return {"id": id, "event": alarm | event, "frames": [frame] * frames}


def batch(*ids, frames=1, **event):
    return {"reports": [report(id, frames, **event) for id in ids]}


def signed_pack(key, counter, variant=VARIANT, layout=LAYOUT, names=("speed spoof",), table=bytes(16)):
    """A pack that a server takes. Its table is filler, which no device would."""
    notes = packs.notes_section(packs.Named(name, "spoof") for name in names)
    sections = [packs.Section(packs.SectionType.SIGNATURES, 0, table), notes]
    unsigned = packs.bytes_to_sign(packs.Endorsement(), counter, variant, layout, sections)
    return unsigned + key.sign(unsigned)


@contextmanager
def in_thread(folder, database=None, port=0, **limits):
    """A server in this process, which starts quickly. It also has `database` and `app`."""
    from canc_fleet.server.console import issue_operator_token
    from canc_fleet.server.database import Database
    from canc_fleet.server.limits import Limits
    from canc_fleet.server.listening import Address, http_server

    address = Address(port=port)
    with address.listen() as listener, Database(database or str(Path(folder) / "fleet.db")) as opened:
        issue_operator_token(opened, Path(folder) / "operator.token")
        server = http_server(opened, Limits(**limits), address)
        fleet = Fleet(address.url(listener), folder)
        fleet.database, fleet.app = opened, server.config.app
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            with fleet.http:
                yield fleet
        finally:
            server.should_exit = True
            thread.join()


@contextmanager
def in_process(folder, database=None, port=0, options=(), trust=None):
    """`canc fleet serve` in `folder`, with its errors in `server.log` there. It also has `process`."""
    program = Path(sys.executable).with_name("canc")
    command = [program, "fleet", "serve", "--database", database or "fleet.db", "--port", str(port), *options]
    log = Path(folder) / "server.log"
    with (
        log.open("a") as errors,
        subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, stderr=errors, text=True) as process,
    ):
        try:
            line = process.stdout.readline()
            assert line.startswith("serving on "), log.read_text()
            fleet = Fleet(line.split()[-1], folder, trust)
            fleet.process = process
            with fleet.http:
                yield fleet
        finally:
            process.terminate()


def postgresql_programs():
    """The folder of PostgreSQL's server programs, or None."""
    on_path = [Path(found).resolve()] if (found := shutil.which("initdb")) else []
    installed = on_path or sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
    return installed[-1].parent if installed else None


class PostgreSQL:
    """A real server in a temporary folder, on a free port of loopback, with a password."""

    PASSWORD = "s3cret-of-the-test"

    def __init__(self, folder, fsync):
        self._settings = ["-c", f"fsync={fsync}", "-c", "lc_messages=C"]
        self._folder, self._programs, self._count = folder, postgresql_programs(), 0
        (folder / "password").write_text(self.PASSWORD)
        self._as_owner = {"cwd": folder}
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root
            self._as_owner |= {"user": "nobody", "group": 65534, "extra_groups": []}
            for path in (folder, folder / "password"):
                shutil.chown(path, "nobody")
        options = ["-U", "canc", "--pwfile=password", "-A", "password", "-E", "UTF8", "--no-locale", "--no-sync"]
        subprocess.run([self._programs / "initdb", *options, "data"], check=True, capture_output=True, **self._as_owner)
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]

    def start(self):
        options = ["-D", "data", "-h", "127.0.0.1", "-p", str(self.port), "-k", "", *self._settings]
        self._process = subprocess.Popen(
            [self._programs / "postgres", *options], stderr=subprocess.PIPE, text=True, **self._as_owner
        )
        lines = []
        for line in self._process.stderr:
            lines.append(line)
            if "ready to accept connections" in line:
                threading.Thread(target=self._drain, args=(self._process.stderr,), daemon=True).start()
                return
        raise RuntimeError("".join(lines))

    @staticmethod
    def _drain(stream):
        with stream:
            stream.read()

    def crash(self):
        """Stop with no checkpoint, so that the next start must recover from the log."""
        self._process.send_signal(signal.SIGQUIT)
        self._process.wait()

    def url(self, name):
        return f"postgresql://canc:{self.PASSWORD}@127.0.0.1:{self.port}/{name}"

    def new_database(self):
        import psycopg

        self._count += 1
        with psycopg.connect(self.url("postgres"), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE fleet{self._count}")
        return self.url(f"fleet{self._count}")


@contextmanager
def postgresql(fsync=True):
    """Without `fsync` it is much quicker, and still outlives its own crash, though not the machine's."""
    # Not under pytest's folder, which only its owner can enter.
    with tempfile.TemporaryDirectory(prefix="canc-postgresql-") as folder:
        server = PostgreSQL(Path(folder), fsync)
        server.start()
        try:
            yield server
        finally:
            server.crash()
