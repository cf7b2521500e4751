"""How many workers this machine has room for."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress
from itertools import accumulate
from pathlib import Path

_MEMORY_SHARE = 0.8
_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def cores() -> int:
    import joblib  # it knows of affinity and of a container's quota

    return int(joblib.cpu_count())


def fitting_in_memory(needs: Iterable[float]) -> int:
    """How many of these numbers of bytes fit at once, even if the largest meet. At least one."""
    room = _MEMORY_SHARE * _free_memory()
    return max(1, sum(total <= room for total in accumulate(sorted(needs, reverse=True))))


def _free_memory() -> int:
    import psutil

    free = int(psutil.virtual_memory().available)
    for limit in _CONTAINER_LIMITS:
        with suppress(OSError, ValueError):
            free = min(free, int(Path(limit).read_text()))
    return free
