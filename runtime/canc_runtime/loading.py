"""Giving packs to a compiled detector, which alone decides whether to take them."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from os import PathLike
from typing import Any

import numpy as np
from numpy.typing import NDArray

from canc_runtime.errors import CancError
from canc_runtime.files import StrPath
from canc_runtime.frames import SECOND
from canc_runtime.machine import Machine
from canc_runtime.manifest import UpdatesEntry
from canc_runtime.packs import MAX_COUNTER, MAX_PACK_BYTES, Pack, PackError, Rank, peek_pack, read_pack_file

PackSource = bytes | StrPath
# Packs to load in turn before the first frame, or each at its time, in seconds on the log's clock.
Packs = PackSource | Sequence[PackSource] | Mapping[float, PackSource]

# In the order of canc_pack_status in canc_pack.h.
STATUSES = {
    "ok": "",
    "not_a_pack": "it is not a pack, or it is cut short; `canc pack` writes one",
    "other_format": "it has a format version that this detector does not read",
    "unknown_root": "it names a root key that this detector does not have",
    "unendorsed": "none of this detector's root keys endorsed its signing key",
    "bad_signature": "its signature does not hold: it was changed or cut short, or another key signed it",
    "other_variant": "it is for variant {pack.variant}, and this detector is {entry[variant]}",
    "other_layout": "it is for a build with another layout; make it again from this artifact",
    "retired": "its key is retired: its rank is {pack.rank}, and this detector has reached {least}",
    "rollback": "it is older: its rank is {pack.rank}, and this detector has reached {least}",
    "current": "its rank, {pack.rank}, is the one already loaded; a new pack needs a higher counter",
    "over_capacity": "its signatures are over this detector's capacity of {entry[capacity]} patterns",
    "unsupported": "it has a section that this detector does not take, such as limits",
    "bad_limits": "its limits are not ones that this detector's profile can have",
    "malformed": "it is signed, but malformed",
    "changed": "it changed while it was being read",
}
_NAMES = tuple(STATUSES)


class PackRefusedError(PackError):
    """The compiled code's own refusal. `status` is a key of STATUSES."""

    def __init__(self, status: str, reason: str) -> None:
        super().__init__(f"the pack is refused: {reason}")
        self.status = status


def scheduled(packs: Packs | None) -> list[tuple[float, bytes]]:
    """Each pack's time in microseconds, and its bytes, in the order of loading."""
    if isinstance(packs, Mapping):
        if not all(math.isfinite(time) for time in packs):
            raise CancError("a pack's time must be a number of seconds on the log's clock")
        return [(round(time * SECOND), _content(packs[time])) for time in sorted(packs)]
    sources = [packs] if isinstance(packs, bytes | bytearray | str | PathLike) else packs or []
    return [(-math.inf, _content(source)) for source in sources]


class _PackFile(bytes):
    """A pack that knows its file, for a refusal to name."""

    path: StrPath


def _content(source: PackSource) -> bytes:
    if isinstance(source, bytes | bytearray):
        return bytes(source)
    content = _PackFile(read_pack_file(source))
    content.path = source
    return content


@contextmanager
def _naming(data: bytes) -> Iterator[None]:
    try:
        yield
    except PackError as error:
        if isinstance(data, _PackFile):
            error.args = (f"{data.path}: {error}",)
        raise


class Loader:
    """The update calls on one state of the harness."""

    def __init__(self, machine: Machine, state: NDArray[Any], entry: UpdatesEntry) -> None:
        self._machine, self._state, self._entry = machine, state, entry
        self._floor = Rank(0, 0, 0)
        self.loaded: list[Pack] = []  # an event's `limit` counts these from 1

    def check(self, data: bytes) -> Pack:
        with _naming(data):
            self._call("canc_replay_check", data)
            return peek_pack(data)

    def load(self, data: bytes) -> Pack:
        with _naming(data):
            try:
                pack = peek_pack(data)  # first, as the device skips the notes and would take one that cannot be named
            except PackError:
                self._call("canc_replay_check", data)
                raise
            self._call("canc_replay_load", data)
        self.loaded.append(pack)
        return pack

    def rank(self) -> Rank | None:
        words = np.zeros(3, np.uint32)
        return Rank(*words.tolist()) if self._machine.call("canc_replay_rank", self._state, words) else None

    def set_floor(self, rank: Rank) -> None:
        if not all(0 <= part <= MAX_COUNTER for part in rank):
            raise CancError(f"each part of a rank is from 0 to {MAX_COUNTER:,}, unlike {rank}")
        self._machine.call("canc_replay_set_floor", self._state, np.array(rank, np.uint32))
        self._floor = max(self._floor, Rank(*rank))

    def _call(self, function: str, data: bytes) -> None:
        offered = np.frombuffer(data, np.uint8)[: MAX_PACK_BYTES + 1]
        if status := self._machine.call(function, self._state, offered, len(offered)):
            reason = STATUSES[_NAMES[status]]
            claimed = peek_pack(data) if "{pack" in reason else None
            least = max([self._floor, *(pack.rank for pack in self.loaded[-1:])])
            raise PackRefusedError(_NAMES[status], reason.format(pack=claimed, entry=self._entry, least=least))
