"""Two detectors on the same log."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from canc.diffing.verdicts import LogDifference, grouped, judged, other_bits, summarise
from canc_runtime.artifact import Artifact
from canc_runtime.buses import Channels
from canc_runtime.frames import SECOND, Frames, join_stream, spells_extended
from canc_runtime.logs import spelling
from canc_runtime.replay import Result

_MOST_IDS = 10_000  # a fuzzer's further IDs share one group, so that memory stays bounded
_OTHER_IDS = "others"


def compare_on_frames(
    old: Artifact, new: Artifact, name: str, chunks: Iterable[Frames], channels: Channels | None
) -> LogDifference:
    """Holds only the chunks whose verdicts are not yet final."""
    found, tally = LogDifference(name, "frame"), _Tally()
    streams = (each.stream(own, channels) for each, own in zip((old, new), _twice(chunks), strict=True))
    for before, after in zip(*streams, strict=True):
        found.count += len(after.frames)
        found.other_scores += int(other_bits(before.score, after.score).sum())
        tally.add(before, after)
    summarise(found, tally.verdicts, bool(tally.attack_seconds))
    found.events = tally.event_groups()
    return found


def _twice(chunks: Iterable[Frames]) -> list[Iterable[Frames]]:
    """itertools.tee frees its items only 57 at a time, which is millions of frames."""
    source = iter(chunks)
    waiting: tuple[list[Frames], list[Frames]] = ([], [])

    def reader(own: list[Frames], other: list[Frames]) -> Iterable[Frames]:
        while True:
            if own:
                yield own.pop(0)
            elif (chunk := next(source, None)) is None:
                return
            else:
                other.append(chunk)
                yield chunk

    return [reader(*waiting), reader(*reversed(waiting))]


class _Tally:
    def __init__(self) -> None:
        self.verdicts = pl.DataFrame()
        self.attack_seconds: set[int] = set()
        self._attacked: list[NDArray[np.uint64]] = []  # keys of a stream in a second
        self._buses: tuple[str, ...] = ()
        self._ids: set[str] = set()
        self._events: Counter[tuple[Any, ...]] = Counter()  # by kind, bus, ID, rule, side and second

    def add(self, old: Result, new: Result) -> None:
        frames = new.frames
        attacks, self._buses = frames[frames.is_attack], frames.buses
        self.attack_seconds.update(np.unique(attacks.time_us // SECOND).tolist())
        self._attacked.append(np.unique(_key(attacks.stream, attacks.time_us // SECOND)))
        before, after = (
            Counter((e.kind, e.bus, e.id, e.rule, e.time_us, e.verdict) for e in each.events) for each in (old, new)
        )
        for side, events in (("gone", before - after), ("added", after - before)):
            self._events.update((*event[:4], side, event[4] // SECOND) for event in events.elements())

        in_new = np.array([new.classes.index(name) if name in new.classes else -1 for name in old.classes])
        if not len(rows := np.flatnonzero(in_new[old.label] != new.label)):
            return
        own = frames[rows]
        columns = {"bus": _names(own.bus, own.buses), "id": spelling.ids(own), "place": own.time_us / SECOND}
        columns["truth"] = _names(own.label, own.classes)
        for side, result in (("old", old), ("new", new)):
            stages = result.interface["stages"] if result.interface else []
            columns[side] = _names(result.label[rows], result.classes)
            columns[f"{side}_stage"] = _names(
                np.where(result.label[rows], result.stage[rows], len(stages)), [*stages, None]
            )
        table = pl.DataFrame(columns).with_columns(pl.col("id").cast(pl.String))
        unseen = [id for id in table["id"].unique(maintain_order=True) if id not in self._ids]
        self._ids.update(unseen[: _MOST_IDS - len(self._ids)])
        table = table.with_columns(
            id=pl.when(pl.col("id").is_in(list(self._ids))).then("id").otherwise(pl.lit(_OTHER_IDS))
        )
        parts = [self.verdicts] * bool(len(self.verdicts))
        self.verdicts = grouped(pl.concat([*parts, grouped(judged(table))]))

    def event_groups(self) -> list[dict[str, Any]]:
        """An alarm is better if it is new within a second or two of an attack on its ID, or gone anywhere else."""
        attacked = np.sort(np.concatenate([np.empty(0, np.uint64), *self._attacked]))
        groups: dict[tuple[Any, ...], Counter[str]] = {}
        for (*key, side, second), count in self._events.items():
            (_, bus, id, _), seconds = key, np.arange(second - 1, second + 2)
            near = not self.attack_seconds.isdisjoint(seconds.tolist())
            if near and id and bus in self._buses:
                stream = join_stream(self._buses.index(bus), spells_extended(id), int(id, 16))
                keys = _key(np.uint64(stream), seconds)
                near = bool((np.searchsorted(attacked, keys, "right") > np.searchsorted(attacked, keys)).any())
            groups.setdefault(tuple(key), Counter()).update(
                {side: count, "better" if near == (side == "added") else "worse": count}
            )
        return [
            dict(zip(("kind", "bus", "id", "rule"), key, strict=True))
            | {side: own[side] for side in ("gone", "added")}
            | {way: own[way] if self.attack_seconds and key[0] == "alarm" else None for way in ("better", "worse")}
            for key, own in sorted(groups.items(), key=lambda group: -group[1].total())
        ]


def _key(stream: Any, second: NDArray[np.int64]) -> NDArray[np.uint64]:
    """A stream takes 40 bits, which leaves room for 194 days."""
    return second.astype(np.uint64) << np.uint64(40) | stream


def _names(codes: NDArray[Any], names: Iterable[str | None]) -> pl.Series:
    return pl.Series(list(names), dtype=pl.String).gather(codes)
