"""Reading logs beside python-can, and the time and memory of streaming very long ones.

python -m benchmarks.readers [LOG...]      speed, on a simulated drive or on these logs' frames
python -m benchmarks.readers --streaming   `canc run` and `canc inspect` on 10 and 100 million frames
"""

from __future__ import annotations

import argparse
import functools
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import can
import polars as pl

import canc
from canc.traffic.simulator import simulate
from canc_runtime import Frames, read_chunks, read_log, write_log

_FRAMES = 1_000_000
_EPOCH_US = 1_700_000_000_000_000


def best_seconds(read: Callable[[], int], repeats: int) -> tuple[float, int]:
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        count = read()
        times.append(time.perf_counter() - start)
    return min(times), count


@functools.cache
def peer_seconds(path: Path) -> tuple[float, int]:
    return best_seconds(lambda: sum(1 for _ in can.LogReader(path)), 2)


def compare(name: str, ours: Path, theirs: Path) -> None:
    own, count = best_seconds(lambda: sum(map(len, read_chunks(ours))), 7)
    peer, peer_count = peer_seconds(theirs)
    if count != peer_count:
        raise SystemExit(f"{name}: canc read {count} frames and python-can {peer_count}")
    print(f"| {name} | {own / count * 1e9:,.0f} | {peer / count * 1e9:,.0f} | {peer / own:.1f}x |", flush=True)


def speed(frames: Frames, folder: Path) -> None:
    for ending in (".log", ".log.gz", ".csv", ".parquet"):
        write_log(frames, folder / f"own{ending}")
    messages = list(can.LogReader(folder / "own.log"))
    for ending in (".csv", ".asc", ".blf", ".trc", ".mf4"):
        with can.Logger(folder / f"peer{ending}") as writer:
            for message in messages[: len(messages) // 20] if ending == ".mf4" else messages:  # it writes MF4 slowly
                writer(message)
    del messages
    print(f"{len(frames):,} frames\n\n| Format | canc, ns a frame | python-can | Ratio |\n|---|---|---|---|")
    compare("candump", folder / "own.log", folder / "own.log")
    compare("candump, gzipped", folder / "own.log.gz", folder / "own.log.gz")
    pl.read_csv(folder / "own.csv", columns=range(4), infer_schema=False).write_csv(folder / "four.csv")
    compare("`time,id,data,label`, against python-can on candump", folder / "four.csv", folder / "own.log")
    compare("`time,id,data,label`, against python-can on its CSV", folder / "four.csv", folder / "peer.csv")
    compare("python-can's CSV", folder / "peer.csv", folder / "peer.csv")
    for ending in (".asc", ".blf", ".trc", ".mf4"):
        compare(ending[1:].upper(), folder / f"peer{ending}", folder / f"peer{ending}")
    compare("Parquet, against python-can on BLF", folder / "own.parquet", folder / "peer.blf")


def streaming(frames: Frames, folder: Path) -> None:
    write_log(frames, folder / "train.log")
    artifact = canc.build(canc.init(folder / "train.log", folder / "a.canspec"), "x86-64", folder / "artifact").folder
    log, span = folder / "long.log", frames.duration_us + 1000
    (folder / "long.canspec").write_text((folder / "a.canspec").read_text().replace("train.log", log.name))
    print("| Frames | Command | Seconds | Peak MB |\n|---|---|---|---|")
    for copies in (10, 100):
        count = write_log((replace(frames, time_us=frames.time_us + n * span) for n in range(copies)), log)
        for command in (
            ["run", artifact, log],
            ["inspect", log],
            ["build", folder / "long.canspec", "-o", folder / "b"],
        ):
            start = time.perf_counter()
            # GNU time starts the command from a small process, whose own memory does not count towards the peak.
            timed = ["/usr/bin/time", "-f", "%M", Path(sys.executable).with_name("canc"), *command]
            done = subprocess.run(list(map(os.fspath, timed)), capture_output=True, text=True, check=True)
            seconds, peak = time.perf_counter() - start, int(done.stderr.split()[-1]) * 1024 / 1e6
            print(f"| {count:,} | `{command[0]}` | {seconds:.1f} | {peak:.0f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("logs", nargs="*", type=Path)
    parser.add_argument("--streaming", action="store_true")
    options = parser.parse_args()
    if options.logs:
        frames = Frames.concatenate([read_log(path) for path in options.logs]).sorted_by_time()
    else:
        frames = simulate(1500, seed=0)[:_FRAMES]
        frames = replace(frames, time_us=frames.time_us + _EPOCH_US)
    with tempfile.TemporaryDirectory() as folder:
        (streaming if options.streaming else speed)(frames, Path(folder))


if __name__ == "__main__":
    main()
