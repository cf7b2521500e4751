"""A worker process. It is sent the work and then items, and ends, with all that it started, when its parent does."""

from __future__ import annotations

import os
import pickle
import shutil
import signal
import sys
import threading
import traceback
from dataclasses import replace
from functools import cache, partial
from multiprocessing.connection import Connection
from typing import Any

from canc.spreading.outcome import Outcome, attempt
from canc_runtime.errors import CancError

_IDLE_SECONDS = 600  # on a cluster the parent lives on, and a client that was killed tells it nothing


def serve(connection: Connection) -> None:
    packed = connection.recv_bytes()
    work = cache(lambda: pickle.loads(packed))

    def run(item: bytes) -> Any:
        return work()(pickle.loads(item), lambda _: None)

    while connection.poll(_IDLE_SECONDS):
        connection.send(_portable(attempt(partial(run, connection.recv_bytes()))))


def _portable(outcome: Outcome[Any]) -> Outcome[Any]:
    if (error := outcome.error) is None:
        return outcome
    trace = "".join(traceback.format_exception(error))
    try:
        error = pickle.loads(pickle.dumps(error))
    except (pickle.PickleError, TypeError, AttributeError):
        error = CancError(str(error)) if isinstance(error, CancError) else RuntimeError(repr(error))
    if not isinstance(error, CancError):
        error.add_note(f"In the worker:\n{trace}")
    return replace(outcome, error=error)


def _end_with_parent(folder: str) -> None:
    os.read(0, 1)  # nothing is ever written, so this returns when the parent's end closes
    _end(folder)


def _end(folder: str) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    os.killpg(0, signal.SIGKILL)


if __name__ == "__main__":
    descriptor, own_folder = sys.argv[1:]
    os.set_inheritable(int(descriptor), False)
    threading.Thread(target=_end_with_parent, args=[own_folder], daemon=True).start()
    try:
        serve(Connection(int(descriptor)))
    finally:
        _end(own_folder)
