"""Injecting labelled attacks into any capture."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from canc.payload.pages import Place
from canc.traffic import injections, masquerades
from canc.traffic.kinds import ATTACK_KINDS
from canc.traffic.placement import buses_of
from canc.traffic.victims import Edit, Overheard, Window
from canc.traffic.windows import plan_windows
from canc_runtime.errors import CancError
from canc_runtime.frames import NORMAL, SECOND, Frames

_MOVING_SIGNAL = "a continuous signal that is moving"
# The most demanding kinds come first, and so get the first choice of windows.
_ATTACKERS: dict[str, tuple[Callable[[Overheard, Window, np.random.Generator], Edit | None], str]] = {
    "playback": (masquerades.playback, _MOVING_SIGNAL),
    "plateau": (masquerades.plateau, _MOVING_SIGNAL),
    "drift": (masquerades.drift, _MOVING_SIGNAL),
    "suppress": (masquerades.suppress, "a periodic ID"),
    "spoof": (injections.spoof, "an ID that repeats, with a payload"),
    "replay": (injections.replay, "earlier traffic"),
    "fuzz": (injections.fuzz, "idle time on a bus"),
    "flood": (injections.flood, "idle time on a bus"),
}
_PLANS = 6
_SHORTEST_SECONDS = 0.01


@dataclass(frozen=True)
class Attack:
    """Its frames lie from `start_us` up to `end_us`. `stream` is a key from `Frames.stream`, or None for several."""

    kind: str
    start_us: int
    end_us: int
    stream: int | None


@dataclass(frozen=True)
class Injection:
    frames: Frames
    attacks: tuple[Attack, ...]


def inject(
    frames: Frames,
    kinds: Sequence[str],
    seed: int,
    *,
    events: int | None = None,
    seconds: float = 2.0,
    aim: Sequence[Place] = (),
) -> Injection:
    """Add `events` attacks of each kind, or as many as fit, each lasting about `seconds`.

    Both parts of the result are in time order. A suppress attack has no frame to label, so it is only in `attacks`.
    Given `aim`, every kind but fuzz picks its victim among those signals.
    """
    _check(kinds, seed, events, seconds)
    wanted = [kind for kind in _ATTACKERS if kind in kinds]
    frames, random = frames.sorted_by_time(), np.random.default_rng(seed)
    edits = _Planner(Overheard(frames, aim), random).plan(wanted, events, round(seconds * SECOND))
    attacks = sorted(edits, key=lambda attack: attack.start_us)
    return Injection(_apply(frames, edits), tuple(attacks))


def _check(kinds: Sequence[str], seed: int, events: int | None, seconds: float) -> None:
    unknown = [kind for kind in kinds if kind not in ATTACK_KINDS]
    if unknown or not kinds:
        problem = f"there is no attack kind {unknown[0]!r}" if unknown else "no attack kind was given"
        raise CancError(f"{problem}; choose from {', '.join(ATTACK_KINDS)}")
    if events is not None and events < 1:
        raise CancError(f"events must be at least 1, not {events}")
    if not _SHORTEST_SECONDS <= seconds < math.inf:
        raise CancError(f"an attack must last at least {_SHORTEST_SECONDS} s, not {seconds}")
    if seed < 0:
        raise CancError(f"a seed cannot be negative, and {seed} is")


class _Planner:
    def __init__(self, heard: Overheard, random: np.random.Generator) -> None:
        self._heard, self._random = heard, random
        self._buses = buses_of(heard.frames)

    def plan(self, kinds: Sequence[str], events: int | None, length_us: int) -> dict[Attack, Edit]:
        least = events or 1
        # Other windows may catch a signal that these missed.
        for _ in range(_PLANS):
            windows = plan_windows(self._heard, least * len(kinds), length_us, self._random)
            free = [windows[index] for index in self._random.permutation(len(windows))]
            edits: dict[Attack, Edit] = {}
            for done, kind in enumerate(kinds):
                found = self._take(kind, events or len(free) // (len(kinds) - done), free)
                if len(found) < least:
                    break
                edits |= found
            else:
                return edits
        raise CancError(
            f"only {len(found)} of {least} {kind} attacks fit this capture, as each needs {_ATTACKERS[kind][1]}; "
            f"use a longer capture of a moving vehicle, or leave {kind} out"
        )

    def _take(self, kind: str, count: int, free: list[Window]) -> dict[Attack, Edit]:
        """Mount up to `count` attacks, and remove their windows from `free`."""
        edits: dict[Attack, Edit] = {}
        for window in list(free):
            if len(edits) < count and (edit := self._mount(kind, window)):
                edits[Attack(kind, window.start_us, window.end_us, edit.stream)] = edit
                free.remove(window)
        return edits

    def _mount(self, kind: str, window: Window) -> Edit | None:
        edit = _ATTACKERS[kind][0](self._heard, window, self._random)
        if edit is None or edit.added is None or len(edit.removed):
            return edit
        placed = self._buses[int(edit.added.bus[0])].place(edit.added, window)
        return replace(edit, added=placed) if len(placed) else None


def _apply(frames: Frames, edits: dict[Attack, Edit]) -> Frames:
    kept = np.ones(len(frames), np.bool_)
    parts, places = [], []
    for attack, edit in sorted(edits.items(), key=lambda item: ATTACK_KINDS.index(item[0].kind)):
        kept[edit.removed] = False
        if (added := edit.added) is not None:
            parts.append(replace(added, label=np.ones_like(added.label), classes=(NORMAL, attack.kind)))
            # Among equal timestamps a rewritten frame keeps its place, and an injected one goes last.
            places.append(edit.removed if len(edit.removed) else np.full(len(added), len(frames)))
    merged = Frames.concatenate([frames[kept], *parts])
    return merged[np.lexsort((np.concatenate([np.flatnonzero(kept), *places]), merged.time_us))]
