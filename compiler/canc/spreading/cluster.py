"""Worker processes on a Dask cluster.

Each Dask task hands its item to a process of `Processes`. So a log that crashes takes no Dask worker with it, and a
worker's threads share no warning filters, working folder or emulator.
"""

from __future__ import annotations

import logging
import pickle
import threading
import time
import uuid
import warnings
from concurrent.futures import CancelledError
from contextlib import suppress
from importlib.metadata import version

import distributed

from canc.cache import code_digest as code_digest
from canc.spreading.outcome import Outcome, WorkerDiedError
from canc.spreading.processes import Orders, Processes
from canc_runtime.errors import CancError
from canc_runtime.logs.places import without_credentials

_CONNECT_SECONDS = 5
_FIRST_WORKER_SECONDS = 10
_RETURN_SECONDS = 60  # for which a cluster that has lost all its workers may stay so
_LOST = (OSError, CancelledError, RuntimeError, distributed.client.ClosedClientError)

_runs: dict[str, Processes] = {}  # in a Dask worker
_runs_lock = threading.Lock()


class Cluster:
    def __init__(self, address: str, orders: Orders) -> None:
        self._name = without_credentials(address if "://" in address else f"tcp://{address}")
        self._run, self._edition = uuid.uuid4().hex, _edition()
        self._lost: str | None = None
        with warnings.catch_warnings(action="ignore"):  # Dask's own, on versions and on the size of the artifact
            self._client = self._connect()
            try:
                self.threads = self._check_workers()
                # A task's result, which unlike scattered data outlives the worker that holds it.
                self._orders = self._client.submit(bytes, pickle.dumps(orders), key=f"canc-orders-{self._run}")
            except BaseException:
                self._client.close()
                raise

    def run(self, item: bytes) -> bytes:
        """From a pickled item to its pickled Outcome. Dask gives a lost worker's task to another."""
        try:
            if not self._lost and (outcome := self._wait(item)):
                return outcome
        except distributed.KilledWorker:
            return pickle.dumps(Outcome(error=WorkerDiedError("every Dask worker that took it died")))
        except _LOST:
            self._lost = f"the connection to the scheduler at {self._name} was lost"
        return pickle.dumps(Outcome(error=CancError(self._lost)))

    def close(self) -> None:
        connected, self._lost = self._client.status == "running", "the run was stopped"
        if connected:
            with suppress(*_LOST):
                self._client.cancel(self._orders)
                self._client.run(_end_run, self._run, on_error="ignore")
        log = logging.getLogger("distributed.client")
        was_disabled, log.disabled = log.disabled, True  # closing a client that is reconnecting logs a traceback
        try:
            self._client.close()
        finally:
            log.disabled = was_disabled

    def _connect(self) -> distributed.Client:
        try:
            return distributed.Client(self._name, timeout=_CONNECT_SECONDS, set_as_default=False)
        except (OSError, ValueError, TypeError, RuntimeError):
            raise CancError(
                f"no Dask scheduler answers at {self._name}; give the address that `dask scheduler` prints, "
                "such as tcp://10.0.0.5:8786"
            ) from None

    def _check_workers(self) -> int:
        try:
            self._client.wait_for_workers(1, _FIRST_WORKER_SECONDS)
        except TimeoutError:
            raise CancError(f"the scheduler has no workers; start one with `dask worker {self._name}`") from None
        try:
            editions = self._client.run(_edition) | {self._name: self._client.run_on_scheduler(_edition)}
        except (ImportError, AttributeError, pickle.PickleError):
            raise CancError(f"install canc {self._edition} for the scheduler at {self._name} and its workers") from None
        for address, edition in editions.items():
            _require_same(address, edition, self._edition)
        return sum(self._client.nthreads().values())

    def _wait(self, item: bytes) -> bytes | None:
        future = self._client.submit(_run_item, self._run, self._edition, self._orders, item, pure=False)
        staffed = time.monotonic()
        while not self._lost:
            with suppress(TimeoutError):
                return future.result(timeout=1)
            if self._client.nthreads():
                staffed = time.monotonic()
            elif time.monotonic() - staffed > _RETURN_SECONDS:
                self._lost = f"the scheduler at {self._name} lost all its workers"
        return None


def _edition() -> str:
    """Installs from two commits can have one version number."""
    return f"{version('canc')} (code {code_digest()[:8]})"


def _require_same(address: str, theirs: str, ours: str) -> None:
    if theirs != ours:
        raise CancError(f"{address} runs canc {theirs}, and this is {ours}; install the same everywhere")


def _run_item(run: str, edition: str, orders: bytes, item: bytes) -> bytes:
    worker = distributed.get_worker()
    try:
        _require_same(worker.address, _edition(), edition)  # it may have joined since the run began
    except CancError as error:
        return pickle.dumps(Outcome(error=error))
    with _runs_lock:
        if run not in _runs:
            _runs[run] = Processes(pickle.loads(orders), threads=1)
    return _runs[run].run(item)


def _end_run(run: str) -> None:
    with _runs_lock:
        if processes := _runs.pop(run, None):
            processes.close()
