"""Worker processes on this machine, one for each thread that asks at the same time.

They are new interpreters. A fork would copy the locks of JAX's and polars' threads, multiprocessing's spawn would run
the user's script again, and the pools of both lose every item in hand when one process dies.
"""

from __future__ import annotations

import os
import pickle
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing import Pipe

from canc.spreading.outcome import Outcome, WorkerDiedError
from canc_runtime.errors import CancError

_THREAD_LIMITS = ("POLARS_MAX_THREADS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")


@dataclass(frozen=True)
class Orders:
    work: bytes  # a pickled function of an item and a progress callback
    folder: str  # that relative paths start from
    keeps_threads: bool


class Processes:
    def __init__(self, orders: Orders, threads: int) -> None:
        self._orders, self._threads = orders, threads
        self._lock = threading.Lock()
        self._all: list[_Process] = []
        self._idle: list[_Process] = []
        self._closed = False

    def run(self, item: bytes) -> bytes:
        """From a pickled item to its pickled Outcome."""
        for is_retry in (False, True):
            process = self._take(is_retry)
            try:
                outcome = process.run(item)
            except (EOFError, OSError):
                with self._lock:
                    status = process.end()
            else:
                self._idle.append(process)
                return outcome
        how = signal.strsignal(-status) if status < 0 else f"exit status {status}"
        hint = ", as when memory runs out" if status == -signal.SIGKILL else ""
        return pickle.dumps(Outcome(error=WorkerDiedError(f"its worker process died twice ({how}{hint})")))

    def close(self) -> None:
        with self._lock:
            self._closed = True
            for process in self._all:
                process.end()

    def _take(self, new: bool) -> _Process:
        with self._lock:
            if self._closed:
                raise CancError("the run was stopped")
            if new or not self._idle:
                self._all.append(_Process(self._orders, self._threads))
                return self._all[-1]
            return self._idle.pop()


class _Process:
    def __init__(self, orders: Orders, threads: int) -> None:
        self._work = orders.work
        self._folder = tempfile.mkdtemp(prefix="canc-worker-")
        limits = {} if orders.keeps_threads else dict.fromkeys(_THREAD_LIMITS, str(threads))
        imports = os.pathsep.join(os.path.abspath(folder) for folder in sys.path)
        self._connection, theirs = Pipe()
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "canc.spreading.worker", str(theirs.fileno()), self._folder],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                cwd=orders.folder if os.path.isdir(orders.folder) else self._folder,
                env={
                    "OMP_WAIT_POLICY": "passive",
                    **limits,
                    **os.environ,
                    "PYTHONPATH": imports,
                    "TMPDIR": self._folder,
                },
                start_new_session=True,  # Ctrl-C goes to the parent alone, and one signal ends the compilers too
            )

    def run(self, item: bytes) -> bytes:
        if self._work:
            self._connection.send_bytes(self._work)
            self._work = b""
        self._connection.send_bytes(item)
        return self._connection.recv_bytes()

    def end(self) -> int:
        if self._process.returncode is None:
            with suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)
            self._process.communicate()
            shutil.rmtree(self._folder, ignore_errors=True)
        return self._process.returncode
