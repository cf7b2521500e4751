"""How two artifacts' verdicts differ on one log or table."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from canc.regression.verdicts import one_nan
from canc_runtime.frames import NORMAL

_GROUP = ("bus", "id", "old", "old_stage", "new", "new_stage")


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


def other_bits(old: NDArray[Any], new: NDArray[Any]) -> NDArray[np.bool_]:
    before, after = (one_nan(np.ascontiguousarray(each, np.float32)).view(np.uint32) for each in (old, new))
    return before != after


def judged(table: pl.DataFrame) -> pl.DataFrame:
    """Telling attack from normal counts first, and naming the class second."""
    truth = pl.col("truth")
    old, new = (
        ((side == NORMAL) == (truth == NORMAL)).cast(pl.Int64) + (side == truth).cast(pl.Int64)
        for side in (pl.col("old"), pl.col("new"))
    )
    ways = {"better": (new > old).cast(pl.Int64), "worse": (new < old).cast(pl.Int64)}
    return table.select(*_GROUP, count=pl.lit(1, pl.Int64), **ways, first="place")


def grouped(table: pl.DataFrame) -> pl.DataFrame:
    return table.group_by(_GROUP, maintain_order=True).agg(pl.sum("count", "better", "worse"), pl.first("first"))


def summarise(found: LogDifference, groups: pl.DataFrame, has_labels: bool) -> None:
    found.verdicts = sorted(groups.to_dicts(), key=lambda group: -group["count"])
    found.changed = sum(group["count"] for group in found.verdicts)
    if has_labels:
        found.better, found.worse = (sum(group[way] for group in found.verdicts) for way in ("better", "worse"))
    else:
        found.verdicts = [group | {"better": None, "worse": None} for group in found.verdicts]
