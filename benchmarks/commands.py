"""Whole commands by the wall clock: `python -m benchmarks.commands ROAD_TRAINING_FOLDER`."""

from __future__ import annotations

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

from benchmarks import report
from canc_runtime import read_log, write_log

_FRAMES = 10_000_000
_EPOCH_US = 1_700_000_000_000_000
_CANC = Path(sys.executable).with_name("canc")
_ONLY_READ = "import can, sys; print(sum(1 for _ in can.LogReader(sys.argv[1])))"


def measure(cache: Path, *command: object, repeats: int = 1) -> tuple[float, float]:
    """The median seconds, and the largest process's peak MiB. Python's bytecode is kept, as it is after an install."""
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    environment |= {"XDG_CACHE_HOME": str(cache), "ZIG_GLOBAL_CACHE_DIR": str(cache / "zig")}
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        # Through GNU time, since a child's own count starts from the size of its parent.
        timed = ["time", "--quiet", "--format=%M", *map(str, command)]
        finished = subprocess.run(timed, env=environment, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)
        times.append(time.perf_counter() - start)
        if finished.returncode > 1:  # 1 is an answer, such as `diff`'s
            raise RuntimeError(finished.stderr)
    return statistics.median(times), int(finished.stderr.split()[-1]) / 1024


def seconds(cache: Path, *command: object, repeats: int = 1) -> float:
    return measure(cache, *command, repeats=repeats)[0]


def write_long_log(capture: Path, path: Path, count: int = _FRAMES) -> None:
    """The capture's normal frames, over and over."""
    frames = read_log(capture)
    frames = frames[~frames.is_attack]
    time_us, span = frames.time_us - frames.time_us[0] + _EPOCH_US, frames.duration_us + 1000
    starts = enumerate(range(0, count, len(frames)))
    write_log((replace(frames, time_us=time_us + n * span)[: count - start] for n, start in starts), path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("captures", type=Path)
    captures = sorted(parser.parse_args().captures.resolve().glob("*.gz"))
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        cache, spec, log = folder / "cache", folder / "car.canspec", folder / "long.log"
        seconds(cache, _CANC, "init", *captures, "-o", spec)
        write_long_log(captures[0], log)
        build = (_CANC, "build", spec, "--target")
        print(report.heading(["Command", "Seconds"]))
        for label, repeats, command in (
            ("`canc --help`", 7, (_CANC, "--help")),
            ("`canc check`", 7, (_CANC, "check", spec)),
            ("First build, for x86-64, with empty caches", 1, (*build, "x86-64", "-o", folder / "host")),
            ("Again, for Cortex-M7", 1, (*build, "cortex-m7", "-o", folder / "device")),
            (f"`canc run`, {_FRAMES:,} frames", 5, (_CANC, "run", folder / "host", log)),
            ("The same with `--verdicts`", 3, (_CANC, "run", folder / "host", log, "--verdicts", folder / "v.csv")),
            ("python-can, only reading them", 1, (sys.executable, "-c", _ONLY_READ, log)),
        ):
            print(report.row([label, f"{seconds(cache, *command, repeats=repeats):.2f}"]), flush=True)


if __name__ == "__main__":
    main()
