"""Two artifacts on the same log or table."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from canc.regression.verdicts import one_nan
from canc.samples import read_samples
from canc.tables.labelled import labelled
from canc_runtime.artifact import Artifact
from canc_runtime.buses import Channels
from canc_runtime.errors import CancError
from canc_runtime.frames import NORMAL, SECOND, Frames, join_stream, spells_extended
from canc_runtime.logs import spelling
from canc_runtime.replay import Result
from canc_runtime.table_inputs import numeric_columns
from canc_runtime.tables import read_table

_GROUP = ("bus", "id", "old", "old_stage", "new", "new_stage")
_MOST_IDS = 10_000  # a fuzzer's further IDs share one group, so that memory stays bounded
_OTHER_IDS = "others"


@dataclass
class LogDifference:
    """`better` and `worse` are None without labels, here and in each group."""

    name: str
    noun: str
    count: int = 0
    changed: int = 0
    other_scores: int = 0
    better: int | None = None
    worse: int | None = None
    largest_change: float | None = None  # of a model's outputs
    verdicts: list[dict[str, Any]] = field(default_factory=list)
    events: list[dict[str, Any]] = field(default_factory=list)

    @property
    def same(self) -> bool:
        return not (self.changed or self.other_scores or self.events)


def compare_on_frames(
    old: Artifact, new: Artifact, name: str, chunks: Iterable[Frames], channels: Channels | None
) -> LogDifference:
    """Holds only the chunks whose verdicts are not yet final."""
    found, tally = LogDifference(name, "frame"), _Tally()
    streams = (each.stream(own, channels) for each, own in zip((old, new), _twice(chunks), strict=True))
    for before, after in zip(*streams, strict=True):
        found.count += len(after.frames)
        found.other_scores += int(_other_bits(before.score, after.score).sum())
        tally.add(before, after)
    _summarise(found, tally.verdicts, bool(tally.attack_seconds))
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
        self.verdicts = _grouped(pl.concat([*parts, _grouped(_judged(table))]))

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


def compare_on_table(old: Artifact, new: Artifact, path: Path) -> LogDifference:
    """Each reads the table by its own layout, and predictions are matched by their last row."""
    before, after = (artifact.predict_table(path) for artifact in (old, new))
    classes = bool(new.manifest["classes"])
    if classes != bool(old.manifest["classes"]):
        raise CancError("one model predicts a class and the other a value; compare them without tables")
    both = before.join(after, "row", how="full", coalesce=True, suffix=" new").sort("row")
    outputs = (
        [name for name in before.columns if name.startswith("p(") and name in after.columns]
        if classes
        else ["predicted"]
    )
    found = LogDifference(str(path), "prediction")
    _compare_outputs(found, both.select(outputs).to_numpy(), both.select(f"{name} new" for name in outputs).to_numpy())
    found.count = len(both)
    truth = _truth(new, path)
    table = both.select("row", old="predicted", new="predicted new").filter(pl.col("old").ne_missing(pl.col("new")))
    table = table.with_columns(truth=None) if truth is None else table.join(truth, "row", how="left")
    if classes:
        absent = dict.fromkeys(("bus", "id", "old_stage", "new_stage"))
        table = table.with_columns(pl.col("truth").cast(pl.String), place="row", **absent)
        _summarise(found, _grouped(_judged(table)), truth is not None)
    else:
        found.changed = len(table)
        if truth is not None:
            gain = (table["old"] - table["truth"]).abs() - (table["new"] - table["truth"]).abs()
            found.better, found.worse = int((gain > 0).sum()), int((gain < 0).sum())
    return found


def compare_on_samples(old: Artifact, new: Artifact, path: Path) -> LogDifference:
    (before,), (after,) = (artifact.manifest["models"].values() for artifact in (old, new))
    if (before["input_shape"], before["output_shape"]) != (after["input_shape"], after["output_shape"]):
        raise CancError("the models' inputs or outputs differ in shape; compare them without samples")
    rows = read_samples(path, tuple(after["input_shape"]))
    then, now = (artifact.predict(rows).reshape(len(rows), -1) for artifact in (old, new))
    found = LogDifference(str(path), "sample", len(rows))
    _compare_outputs(found, then, now)
    classifies = old.manifest["classes"] and new.manifest["classes"]
    found.changed = int((then.argmax(axis=1) != now.argmax(axis=1)).sum()) if classifies else found.other_scores
    return found


def _compare_outputs(found: LogDifference, old: NDArray[Any], new: NDArray[Any]) -> None:
    found.other_scores = int(_other_bits(old, new).any(axis=1).sum())
    with np.errstate(invalid="ignore"):
        gaps = np.abs(new.astype(np.float64) - old)
    found.largest_change = float(gaps[np.isfinite(gaps)].max(initial=0))


def _other_bits(old: NDArray[Any], new: NDArray[Any]) -> NDArray[np.bool_]:
    before, after = (one_nan(np.ascontiguousarray(each, np.float32)).view(np.uint32) for each in (old, new))
    return before != after


def _truth(artifact: Artifact, path: Path) -> pl.DataFrame | None:
    layout, values = artifact.manifest["table"], not artifact.manifest["classes"]
    table = read_table(path, numbers=numeric_columns(layout) + [layout["label"]] * values)
    if layout["label"] not in table.columns:
        return None
    part = labelled(table, layout, values, str(path))
    return pl.DataFrame({"row": part.inputs.rows[part.inputs.ends] + 1, "truth": part.labels})


def _names(codes: NDArray[Any], names: Iterable[str | None]) -> pl.Series:
    return pl.Series(list(names), dtype=pl.String).gather(codes)


def _judged(table: pl.DataFrame) -> pl.DataFrame:
    """Telling attack from normal counts first, and naming the class second."""
    truth = pl.col("truth")
    old, new = (
        ((side == NORMAL) == (truth == NORMAL)).cast(pl.Int64) + (side == truth).cast(pl.Int64)
        for side in (pl.col("old"), pl.col("new"))
    )
    ways = {"better": (new > old).cast(pl.Int64), "worse": (new < old).cast(pl.Int64)}
    return table.select(*_GROUP, count=pl.lit(1, pl.Int64), **ways, first="place")


def _grouped(table: pl.DataFrame) -> pl.DataFrame:
    return table.group_by(_GROUP, maintain_order=True).agg(pl.sum("count", "better", "worse"), pl.first("first"))


def _summarise(found: LogDifference, groups: pl.DataFrame, has_labels: bool) -> None:
    found.verdicts = sorted(groups.to_dicts(), key=lambda group: -group["count"])
    found.changed = sum(group["count"] for group in found.verdicts)
    if has_labels:
        found.better, found.worse = (sum(group[way] for group in found.verdicts) for way in ("better", "worse"))
    else:
        found.verdicts = [group | {"better": None, "worse": None} for group in found.verdicts]
