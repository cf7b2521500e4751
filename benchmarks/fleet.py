"""Simulated terminals against a real `canc fleet serve`, on both databases: `python -m benchmarks.fleet`.

The terminals are tasks of this process, on the same machine. Like a real one, each opens a connection for each request.
It needs Linux, for the server's memory and processor time.
"""

from __future__ import annotations

import argparse
import asyncio
import json
import os
import re
import resource
import statistics
import tempfile
import time
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path

from benchmarks.report import heading, row
from canc_fleet import messages
from canc_runtime.packs import PrivateKey
from tests.fleet import LAYOUT, VARIANT, Fleet, batch, in_process, postgresql, postgresql_programs, signed_pack

_SIGNATURES, _TABLE_BYTES = 64, 4096
_REPORTS_A_VISIT, _FRAMES = 5, 8
_STEADY_ROUNDS = 3
_GROWTH = 10
_CLASSES = ("spoof", "flood", "fuzz", "anomaly")
_QUERIES = {
    "500 terminals": (messages.LIST_TERMINALS, {"limit": 500}),
    "The newest 100 reports": (messages.LIST_REPORTS, {"newest_first": True}),
    "500 alarms of a variant": (messages.LIST_REPORTS, {"variant": VARIANT, "kind": "alarm", "limit": 500}),
    "A terminal's newest reports": (messages.LIST_REPORTS, {"terminal": "car-0", "newest_first": True}),
    "A candidate's evidence": (messages.LIST_REPORTS, {"candidate": 1}),
    "Alarms by hour and class": (messages.COUNT_ALARMS, {}),
    "64 candidates": (messages.LIST_CANDIDATES, {}),
}


@dataclass
class Terminal:
    token: str
    port: int
    latencies: list[float] = field(default_factory=list)
    acknowledged: int = 0
    loaded: list[int] | None = None
    pack: bytes = b""

    async def request(self, route: messages.Route, body: object = None) -> bytes:
        """HTTP by hand, as httpx would take more of the machine than the server does."""
        content = b"" if body is None else json.dumps(body).encode()
        head = f"{route.method} {messages.PREFIX}{route.path} HTTP/1.1\r\nHost: fleet\r\nConnection: close\r\n"
        head += f"Authorization: Bearer {self.token}\r\nContent-Length: {len(content)}\r\n\r\n"
        started = time.perf_counter()
        reader, writer = await asyncio.open_connection("127.0.0.1", self.port)
        writer.write(head.encode() + content)
        reply = await reader.read()
        writer.close()
        self.latencies.append(time.perf_counter() - started)
        if not reply.startswith(b"HTTP/1.1 200"):
            raise SystemExit(f"{route.path} failed: {reply[:400]!r}")
        return reply.partition(b"\r\n\r\n")[2]

    async def upload(self, count: int) -> None:
        ids = map(str, range(self.acknowledged, self.acknowledged + count))
        body = batch(*ids, frames=_FRAMES, verdict=_CLASSES[self.acknowledged // _REPORTS_A_VISIT % len(_CLASSES)])
        self.acknowledged += json.loads(await self.request(messages.UPLOAD_REPORTS, body))["stored"]

    async def visit(self, delay: float = 0) -> None:
        await asyncio.sleep(delay)
        status = {"layout": LAYOUT, "capacity": _SIGNATURES, "loaded": self.loaded}
        offer = json.loads(await self.request(messages.CHECK_IN, status))["release"]
        await self.upload(_REPORTS_A_VISIT)
        if offer["rank"] != self.loaded:
            self.pack, self.loaded = await self.request(messages.FETCH_RELEASE), offer["rank"]


def _cpu_seconds(fleet: Fleet) -> float:
    fields = Path(f"/proc/{fleet.process.pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def _peak_megabytes(fleet: Fleet) -> float:
    return int(re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{fleet.process.pid}/status").read_text())[0]) / 1024


def _phase(name: str, fleet: Fleet, terminals: list[Terminal], work: Callable[[], Iterable[Awaitable[None]]]) -> None:
    async def run() -> None:
        await asyncio.gather(*work())

    for terminal in terminals:
        terminal.latencies.clear()
    before, cpu, started = sum(each.acknowledged for each in terminals), _cpu_seconds(fleet), time.perf_counter()
    asyncio.run(run())
    seconds, cpu = time.perf_counter() - started, _cpu_seconds(fleet) - cpu
    latencies = [1000 * latency for terminal in terminals for latency in terminal.latencies]
    percentiles = statistics.quantiles(latencies, n=100, method="inclusive")
    rates = (len(latencies) / seconds, (sum(each.acknowledged for each in terminals) - before) / seconds)
    times = (percentiles[49], percentiles[98], 1000 * cpu / len(latencies))
    cells = [*(f"{rate:,.0f}" for rate in rates), *(f"{each:,.1f}" for each in times), f"{_peak_megabytes(fleet):.0f}"]
    print(row([name, *cells]), flush=True)


def _query_milliseconds(fleet: Fleet) -> list[float]:
    def once(route: messages.Route, query: dict[str, object]) -> float:
        started = time.perf_counter()
        fleet.send(route, query).raise_for_status()
        return 1000 * (time.perf_counter() - started)

    return [statistics.median(once(*query) for _ in range(5)) for query in _QUERIES.values()]


def _enrol(fleet: Fleet, name: str) -> str:
    while (reply := fleet.send(messages.ENROL_TERMINAL, {"name": name, "variant": VARIANT})).status_code == 429:
        time.sleep(int(reply.headers["Retry-After"]))
    return reply.raise_for_status().json()["token"]


def measure(fleet: Fleet, count: int, period: float) -> None:
    key, names = PrivateKey(), [f"signature {index}" for index in range(_SIGNATURES)]
    fleet.call(messages.SET_KEYS, {"keys": [key.public.hex()]}, variant=VARIANT)
    terminals = [Terminal(_enrol(fleet, f"car-{index}"), int(fleet.url.rpartition(":")[2])) for index in range(count)]

    def release(counter: int, name: str, rounds: int, spread: float) -> None:
        pack = signed_pack(key, counter, names=names, table=bytes(_TABLE_BYTES))
        fleet.call(messages.PUBLISH, pack, variant=VARIANT)

        async def visits(terminal: Terminal, delay: float) -> None:
            for turn in range(rounds):
                await terminal.visit(started + delay + turn * period - time.perf_counter())

        started = time.perf_counter()
        _phase(name, fleet, terminals, lambda: (visits(each, spread * at / count) for at, each in enumerate(terminals)))
        if any(terminal.pack != pack for terminal in terminals):
            raise SystemExit("a terminal did not get the release")

    async def backlog(some: list[Terminal], total: int) -> None:
        for terminal in some:
            while terminal.acknowledged < total:
                await terminal.upload(min(messages.MAX_BATCH_REPORTS, total - terminal.acknowledged))

    print(heading(["Load", "Requests/s", "Reports/s", "Median ms", "p99 ms", "Server's CPU ms/request", "Peak MiB"]))
    release(1, f"Each every {period:g} s", _STEADY_ROUNDS, period)
    release(2, "All at the same instant", 1, 0)
    usual = sum(terminal.acknowledged for terminal in terminals)
    for name in names:
        fields = {"variant": VARIANT, "name": name, "label": "spoof", "text": name, "patterns": 1}
        fleet.call(messages.PROPOSE, fields | {"reports": list(range(1, usual, max(1, usual // 200)))})
    few = _query_milliseconds(fleet)
    total = _GROWTH * usual // count
    _phase("Backlogs, 16 at a time", fleet, terminals, lambda: (backlog(terminals[at::16], total) for at in range(16)))
    many = _query_milliseconds(fleet)
    print(f"\n{heading(['Query, ms', f'{usual:,} reports', f'{_GROWTH * usual:,} reports'])}")
    for name, *times in zip(_QUERIES, few, many, strict=True):
        print(row([name, *(f"{each:,.0f}" for each in times)]))
    _check_nothing_is_lost(fleet, terminals)


def _check_nothing_is_lost(fleet: Fleet, terminals: list[Terminal]) -> None:
    sent = [(f"car-{index}", str(id)) for index, each in enumerate(terminals) for id in range(each.acknowledged)]
    stored, query = [], {"limit": messages.MAX_PAGE}
    while query.get("cursor", True):
        reply = fleet.send(messages.LIST_REPORTS, query)
        if reply.status_code == 429:
            time.sleep(int(reply.headers["Retry-After"]))
            continue
        page = reply.raise_for_status().json()
        stored += [(each["terminal"], each["id"]) for each in page["items"]]
        query["cursor"] = page["next"]
    if sorted(stored) != sorted(sent):
        raise SystemExit(f"{len(sent):,} reports were acknowledged, and the {len(stored):,} read back are not those")
    print(f"\nAll {len(sent):,} acknowledged reports were read back, once each.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--terminals", type=int, default=1000)
    parser.add_argument("--period", type=float, default=10, help="seconds between a terminal's visits")
    parser.add_argument("--only", choices=("sqlite", "postgresql"))
    options = parser.parse_args()
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))

    def run(title: str, database: str | None) -> None:
        print(f"\n## {title}, {options.terminals:,} simulated terminals\n")
        with tempfile.TemporaryDirectory() as folder, in_process(folder, database) as fleet:
            measure(fleet, options.terminals, options.period)

    if options.only != "postgresql":
        run("SQLite", None)
    if options.only != "sqlite":
        if not postgresql_programs():
            raise SystemExit("PostgreSQL's server programs are not installed")
        with postgresql() as server:
            run("PostgreSQL", server.new_database())


if __name__ == "__main__":
    main()
