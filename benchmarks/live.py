"""`canc run --bus` at a set rate over python-can's virtual bus: `python -m benchmarks.live ARTIFACT LOG`.

The log's frames are sent over and over, evenly spaced, by a thread of this process, which the virtual bus requires.
"""

from __future__ import annotations

import argparse
import contextlib
import os
import queue
import resource
import signal
import sys
import tempfile
import threading
import time
from dataclasses import dataclass, field, replace
from pathlib import Path

import can
import numpy as np
import polars as pl
from can.interfaces import virtual

import canc_runtime
from canc.cli import main as canc_main
from canc_runtime.frames import EXTENDED, SECOND, Frames

_CHANNEL = "benchmark"
_DRIVER_BUFFER = 8192  # the virtual bus's own queue has no limit, and would hide a reader that falls behind


@dataclass
class Sent:
    refused: int = 0
    seconds: float = 0
    cpu_seconds: float = 0
    megabytes: list[float] = field(default_factory=list)  # at the end of each sixth of the run


def send(frames: Frames, rate: int, count: int, sent: Sent) -> None:
    fields = [
        {"arbitration_id": int(id), "is_extended_id": bool(flags & EXTENDED), "data": frames.payload(row)}
        for row, (id, flags) in enumerate(zip(frames.id, frames.flags, strict=True))
    ]
    while not virtual.channels.get(_CHANNEL):
        time.sleep(0.01)
    (driver_buffer,) = virtual.channels[_CHANNEL]  # the bus's `send` copies deeply, at twice the cost of all of canc
    start = time.time()
    for number in range(count):
        due = start + number / rate
        if due > time.time():
            time.sleep(0.001)
        try:
            driver_buffer.put_nowait(can.Message(timestamp=due, **fields[number % len(fields)]))
        except queue.Full:
            sent.refused += 1
        if (number + 1) % (count // 6) == 0:
            sent.megabytes.append(int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize() / 2**20)
    sent.seconds, sent.cpu_seconds = time.time() - start, time.thread_time()
    os.kill(os.getpid(), signal.SIGTERM)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("artifact")
    parser.add_argument("log")
    parser.add_argument("--rate", type=int, default=20_000)
    parser.add_argument("--seconds", type=int, default=60)
    options = parser.parse_args()
    frames, count, sent = canc_runtime.read_log(options.log), options.rate * options.seconds, Sent()
    with tempfile.TemporaryDirectory() as folder:
        verdicts, cpu_before = Path(folder, "verdicts.csv"), time.process_time()
        threading.Thread(target=send, args=(frames, options.rate, count, sent), daemon=True).start()
        bus = ("--bus", f"virtual:{_CHANNEL}", "--bus-option", f"rx_queue_size={_DRIVER_BUFFER}")
        with Path(folder, "events.json").open("w") as events, contextlib.redirect_stdout(events):
            if status := canc_main(["run", options.artifact, *bus, "--json", "--verdicts", str(verdicts)]):
                return status
        cpu_seconds = time.process_time() - cpu_before - sent.cpu_seconds
        rows = pl.read_csv(verdicts, infer_schema=False)
    print(f"sent {count:,} frames in {sent.seconds:.1f} s; {sent.refused:,} found the driver's buffer full")
    print(f"{len(rows):,} verdicts; {cpu_seconds / sent.seconds:.0%} of a core, without the sender")
    print(f"resident memory after each sixth: {', '.join(f'{size:.0f}' for size in sent.megabytes)} MiB")
    if sent.seconds > 1.005 * options.seconds:
        print("the sender fell behind, so this shows nothing about the rate; try a quieter machine")
        return 1
    if len(rows) != count or sent.refused:
        return 1
    time_us = (rows["time"].cast(pl.Decimal(38, 6)) * SECOND).cast(pl.Int64).to_numpy().copy()
    replayed = canc_runtime.load(options.artifact).run(replace(frames[np.arange(count) % len(frames)], time_us=time_us))
    differing = int((rows["verdict"].to_numpy() != replayed.verdicts).sum())
    print(f"{differing:,} verdicts differ from a replay")
    return int(differing > 0)


if __name__ == "__main__":
    sys.exit(main())
