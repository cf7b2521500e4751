"""Which pack a terminal runs: the saved one at the start, then newer ones, at once or when they are accepted."""

from __future__ import annotations

import json
import time
from collections import deque
from collections.abc import Callable
from pathlib import Path

from canc_fleet.messages import MAX_SENTENCE, CheckIn
from canc_fleet.terminal.folder import read_marker, write_marker
from canc_fleet.terminal.shelf import Shelf, State
from canc_runtime.artifact import Artifact
from canc_runtime.errors import CancError
from canc_runtime.manifest import rules_file
from canc_runtime.packs import Named, PackError, Rank
from canc_runtime.replay import Replay

_LOOK_EVERY_SECONDS = 0.2


class Updates:
    """The network's thread calls only `wants` and `arrive`, and reads `status`."""

    def __init__(self, folder: Path, artifact: Artifact, hold: bool, say: Callable[[str], None]) -> None:
        self._entry, self._hold, self._say = artifact.manifest.get("updates"), hold, say
        self._built_in = _built_in(artifact)
        self._shelf = self._open_shelf(folder, artifact)
        self._stored = self._shelf.newest()
        self._arrived: deque[bytes] = deque(maxlen=1)
        self._replay: Replay | None = None
        self._looked_at = 0.0
        self._refusal: str | None = None
        self._running: bytes | None = None
        self._unsaved = False
        self.loaded: Rank | None = None
        self.status = CheckIn()

    def wants(self, rank: Rank) -> bool:
        stored = dict(self._stored)
        # A saved pack that no longer loads may be fetched again. Its name still bars the older ones.
        floor = stored.pop("loaded", rank)
        return bool(self._entry) and rank >= floor and all(rank > r for r in (self.loaded, *stored.values()) if r)

    def arrive(self, data: bytes) -> None:
        self._arrived.append(data)

    def attend(self, replay: Replay, now: bool = False) -> bool:
        """Call it between frames. Returns whether `status` changed."""
        fresh = replay is not self._replay
        if not (now or fresh or self._arrived or time.monotonic() - self._looked_at > _LOOK_EVERY_SECONDS):
            return False
        self._replay, self._looked_at, before = replay, time.monotonic(), self.status
        if self._entry:
            if fresh:
                self._guarded(self._resume, replay)
            if self._arrived:
                self._guarded(self._take, replay)
            self._guarded(self._follow_decisions, replay)
            self._guarded(self._save, replay)
            rejected = self._stored.get("rejected")
            refusal = self._refusal or (rejected and f"version {rejected} was rejected at the terminal")
            self.status = CheckIn(
                layout=self._entry["layout"],
                capacity=self._entry["capacity"],
                loaded=self.loaded,
                held=self._stored.get("held"),
                refusal=refusal[:MAX_SENTENCE] if refusal else None,
            )
        return self.status != before

    def _guarded(self, step: Callable[[Replay], None], replay: Replay) -> None:
        """Neither a bad pack nor a full disk stops detection."""
        try:
            step(replay)
        except (CancError, OSError) as error:
            cause = f"cannot use {self._shelf.folder}: {error.strerror}" if isinstance(error, OSError) else str(error)
            if cause != self._refusal:
                running = f"version {self.loaded}" if self.loaded else "its built-in signatures"
                self._say(f"{cause}; the detector runs {running}")
            self._refusal = cause

    def _resume(self, replay: Replay) -> None:
        if self._running:
            replay.load(self._running)
        elif rank := self._stored.get("loaded"):
            replay.set_floor(rank)
            try:
                self._load(replay, self._shelf.read("loaded", rank), "from the terminal's folder")
                self._unsaved = False
            except CancError as error:
                raise PackError(f"the saved version {rank} does not load: {error}") from None

    def _take(self, replay: Replay) -> None:
        data = self._arrived.popleft()
        rank = replay.check(data).rank  # so that nobody is asked to accept what cannot load
        if not self.wants(rank):
            raise PackError(f"the pack is refused: version {rank} is no newer than one that this terminal has had")
        if self._hold:
            self._shelf.put("held", rank, data)
            self._refusal = None
            self._say(f"version {rank} is held; see it with `canc terminal show {self._shelf.folder}`")
        else:
            self._load(replay, data, "from the server")

    def _follow_decisions(self, replay: Replay) -> None:
        self._stored = self._shelf.newest()
        state: State = "held" if "held" in self._stored and not self._hold else "accepted"
        rank = self._stored.get(state)
        if rank and not (self.loaded and rank <= self.loaded):
            try:
                self._load(replay, self._shelf.read(state, rank), "which was held")
            except PackError:
                self._shelf.remove(state, rank)
                raise

    def _save(self, _: Replay) -> None:
        if self._unsaved and self.loaded and self._running:
            self._shelf.put("loaded", self.loaded, self._running)
            self._stored, self._unsaved, self._refusal = self._shelf.newest(), False, None

    def _load(self, replay: Replay, data: bytes, origin: str) -> None:
        pack = replay.load(data)
        self.loaded, self._running, self._unsaved, self._refusal = pack.rank, data, True, None
        shadows = sum(signature.shadow for signature in pack.notes)
        parts = [f"{len(pack.notes) - shadows} live", f"{shadows} shadow"]
        # A pack outlasts a new build of its layout, and hides what that build brought.
        if hidden := [f"`{own.name}`" for own in self._built_in if own not in pack.notes]:
            parts.append(f"without the built-in {', '.join(hidden)}")
        if pack.limits:
            parts.append("with limits in place of the built-in ones")
        self._say(f"loaded version {pack.rank}, {origin}: {', '.join(parts)}")

    def _open_shelf(self, folder: Path, artifact: Artifact) -> Shelf:
        """Versions mean something only under one variant, layout and list of keys, which a new build may change."""
        entry = self._entry
        binding = entry and {"variant": entry["variant"], "layout": entry["layout"], "keys": entry["keys"]}
        fields = {"updates": binding, "built_in": list(map(list, self._built_in))}
        marker = read_marker(folder)
        if marker is None:
            write_marker(folder, **fields)
        shelf = Shelf(folder)
        if marker and entry and marker.get("updates") != binding:
            for state, rank in shelf.listing():
                try:
                    artifact.replay().check(shelf.read(state, rank))
                except PackError:
                    shelf.remove(state, rank)
                    self._say(f"removed version {rank}, which was for another build of the detector")
        if marker and entry and any(marker.get(name) != value for name, value in fields.items()):
            write_marker(folder, **fields)
        return shelf


def _built_in(artifact: Artifact) -> list[Named]:
    if not (entry := artifact.manifest.get("updates")):
        return []
    stage = json.loads((artifact.folder / rules_file(entry["stage"])).read_bytes())
    return [Named(each["name"], each["attack"], each["shadow"]) for each in stage["signatures"]]
