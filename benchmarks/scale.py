"""`eval`, `inspect` and `tune` in one process, by default, and on a loopback cluster: `python -m benchmarks.scale`."""

from __future__ import annotations

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import distributed

from benchmarks import report
from canc.spreading.machine import cores
from canc.traffic.simulator import simulate
from canc_runtime import write_log

_PROGRAMS = Path(sys.executable).parent
_DETECTOR = "canspec 1\ndata { train = simulate(20 s) }\ndetector rules = profile()\n"
_SEARCH = """canspec 1
data { train = simulate(15 s, seed = 1, ecus = 2), validate = simulate(12 s, seed = 2, ecus = 2) }
generator attacks = inject(fuzz)
detector trees = fields([id, payload]) |> xgboost(range(5, 60), range(2, 6), augment = attacks)
"""


@contextmanager
def loopback_cluster(folder: Path) -> Iterator[str]:
    """A scheduler, and a worker for each core."""
    file = folder / "scheduler.json"
    with ExitStack() as stack:

        def start(*arguments: object) -> None:
            local = "--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"
            command = [_PROGRAMS / "dask", *arguments, "--scheduler-file", file, *local]
            stack.callback(stack.enter_context(subprocess.Popen(command, stderr=subprocess.DEVNULL)).kill)

        start("scheduler", "--port", "0")
        for _ in range(cores()):
            start("worker", "--nthreads", "1", "--no-nanny")
        with distributed.Client(scheduler_file=str(file)) as client:
            client.wait_for_workers(cores(), 60)
        yield json.loads(file.read_text())["address"]


def timed(folder: Path, *arguments: str) -> tuple[float, tuple[bytes, bytes]]:
    start = time.perf_counter()
    finished = subprocess.run([_PROGRAMS / "canc", *arguments], cwd=folder, capture_output=True, check=True)
    return time.perf_counter() - start, (finished.stdout, finished.stderr)


def write_fleet(folder: Path, seconds: int, logs: int) -> int:
    """Copies of one simulated drive. Returns the frames in all."""
    frames = write_log(simulate(seconds, 1), folder / "0.log")
    for number in range(1, logs):
        os.link(folder / "0.log", folder / f"{number}.log")
    return frames * logs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--logs", type=int, default=24, help="of ten minutes each, in the large fleet")
    parser.add_argument("--trials", type=int, default=0, help="also compare a search of this many real builds")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        os.environ["XDG_CACHE_HOME"] = str(folder / "cache")  # the cluster's workers inherit it
        (folder / "car.canspec").write_text(_DETECTOR)
        (folder / "search.canspec").write_text(_SEARCH)
        timed(folder, "build", "car.canspec", "-o", "car")
        cases = {}
        for fleet, seconds, logs in (("small", 10, 4), ("large", 600, options.logs)):
            size = f"{logs} logs, {write_fleet(folder / fleet, seconds, logs):,} frames"
            cases |= {f"`eval`, {size}": ["eval", "car", fleet], f"`inspect`, {size}": ["inspect", fleet]}
        timed(folder, "build", "car.canspec", "--target", "cortex-m7", "-o", "device")
        frames = write_fleet(folder / "emulated", 600, 8)
        cases[f"`eval` in the Cortex-M7 emulator, 8 logs, {frames:,} frames"] = ["eval", "device", "emulated"]
        if options.trials:
            cases[f"`tune`, {options.trials} trials"] = [
                "tune",
                "search.canspec",
                "-q",
                "--force",
                f"--trials={options.trials}",
            ]

        print(
            report.heading([f"Seconds on {cores()} cores", "`--jobs 1`", "Default", "Dask on loopback", "Same output"])
        )
        with loopback_cluster(folder) as address:
            for title, arguments in cases.items():
                runs = []
                for way in (["--jobs", "1"], [], ["--scheduler", address]):
                    (folder / "search.study").unlink(missing_ok=True)
                    shutil.rmtree(folder / "cache" / "canc", ignore_errors=True)  # so that each search trains
                    runs.append(timed(folder, *arguments, *way, "--json"))
                same = len({output for _, output in runs}) == 1
                print(
                    report.row([title, *(f"{seconds:.1f}" for seconds, _ in runs), "yes" if same else "NO"]), flush=True
                )


if __name__ == "__main__":
    main()
