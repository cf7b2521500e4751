"""The one way to spread work: outcomes and their notes come in the items' order, whoever worked on them."""

from __future__ import annotations

import math
import os
import pickle
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import Any, Generic, TypeVar

from canc.spreading import machine
from canc.spreading.outcome import Outcome, Value, attempt
from canc.spreading.processes import Orders, Processes
from canc_runtime.errors import CancError
from canc_runtime.extras import require

Item = TypeVar("Item")

_MOST_JOBS = 1024


@dataclass(frozen=True)
class Effort:
    """An estimate for one item."""

    seconds: float  # on the low side; once two items have been timed, only the ratios between items count
    memory: float  # in bytes, on the high side


class Workers(ExitStack, Generic[Item, Value]):
    """`work` takes an item and a progress callback, and must be picklable. Leaving the block ends every process.

    Without `jobs` or `scheduler`, work stays in this process until workers would save `worthwhile` seconds.
    With `keeps_threads`, libraries use as many threads in a worker as here, since their rounding depends on it.
    """

    def __init__(
        self,
        work: Callable[[Item, Any], Value],
        jobs: int | None,
        scheduler: str | None,
        worthwhile: float,
        keeps_threads: bool = False,
    ) -> None:
        super().__init__()
        if jobs is not None and not 1 <= jobs <= _MOST_JOBS:
            raise CancError(f"the number of jobs is from 1 to {_MOST_JOBS:,}, not {jobs:,}")
        self._work, self._jobs, self._scheduler = work, jobs, scheduler
        self._worthwhile, self._keeps_threads = worthwhile, keeps_threads
        self._paces: list[float] = []  # seconds taken here, over seconds estimated
        self._run: Callable[[bytes], bytes] | None = None

    def map(
        self,
        items: Sequence[Item],
        efforts: Sequence[Effort],
        progress: Callable[[Any], None],
        *,
        rounds: float = 1,
        deadline: float = math.inf,
    ) -> Iterator[Outcome[Value]]:
        """`progress` hears only from work in this process. No item starts after `deadline`, on time.monotonic().

        `rounds` is how many calls like this one are to come, with itself.
        """
        for outcome in self._outcomes(items, efforts, progress, rounds, deadline):
            outcome.warn()
            yield outcome

    def _outcomes(
        self, items: Sequence[Item], efforts: Sequence[Effort], progress: Any, rounds: float, deadline: float
    ) -> Iterator[Outcome[Value]]:
        done = 0
        while done < len(items) and not self._start_if_due(efforts[done:], rounds):
            if (started := time.monotonic()) >= deadline:
                return
            outcome = attempt(partial(self._work, items[done], progress))
            self._paces.append((time.monotonic() - started) / efforts[done].seconds)
            done += 1
            yield outcome
        if run := self._run:

            def run_in_time(item: Item) -> bytes | None:
                return run(pickle.dumps(item)) if time.monotonic() < deadline else None

            futures = deque(self._threads.submit(run_in_time, item) for item in items[done:])
            while futures:
                # polars' handler of SIGINT resumes a wait that has no timeout, so Ctrl-C would go unheard.
                if not wait([futures[0]], timeout=0.2).done:
                    continue
                if (packed := futures.popleft().result()) is None:
                    return
                yield pickle.loads(packed)

    def _start_if_due(self, efforts: Sequence[Effort], rounds: float) -> bool:
        if self._run:
            return True
        if self._scheduler:
            require("cluster")
            from canc.spreading.cluster import Cluster

            cluster = Cluster(self._scheduler, self._orders())
            self._start(cluster.run, cluster.close, self._jobs or cluster.threads)
        elif count := self._local_count(efforts, rounds):
            processes = Processes(self._orders(), max(1, machine.cores() // min(count, len(efforts))))
            self._start(processes.run, processes.close, count)
        return self._run is not None

    def _start(self, run: Callable[[bytes], bytes], close: Callable[[], None], count: int) -> None:
        self._run, self._threads = run, ThreadPoolExecutor(count)
        self.callback(self._threads.shutdown)
        self.callback(close)
        self.callback(self._threads.shutdown, wait=False, cancel_futures=True)

    def _orders(self) -> Orders:
        return Orders(pickle.dumps(self._work), os.getcwd(), self._keeps_threads)

    def _local_count(self, efforts: Sequence[Effort], rounds: float) -> int:
        """Zero to stay in this process."""
        if self._jobs:
            return self._jobs if self._jobs > 1 else 0
        pace = rounds * (min(self._paces[-2:]) if len(self._paces) > 1 else 1)  # the first also pays for imports
        seconds = [pace * effort.seconds for effort in efforts]
        total, longest = sum(seconds), max(seconds)
        if total < self._worthwhile or len(efforts) == 1:
            return 0
        if (fitting := machine.fitting_in_memory(effort.memory for effort in efforts)) == 1:
            return 1  # no faster, but an item that runs out of memory then costs no other
        count = min(machine.cores(), fitting)
        return count if total - max(longest, total / count) >= self._worthwhile else 0
