"""The plainest detector worth having, to compare others with. It never runs on a device and is in no cost."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

from canc_runtime.events import NO_STAGE
from canc_runtime.frames import NORMAL, Frames, format_id, split_stream
from canc_runtime.replay import ANOMALY, Result

BASELINE_FILE = "baseline.json"
BASELINE_STAGES = ("unknown_id", "short_gap")


class Baseline(BaseModel):
    """Alerts on an unknown ID, and on a frame that follows the last of its ID too closely."""

    # By "BUS ID": half the median gap, or less where normal traffic goes below that, so that it is no straw man.
    shortest_gap_us: dict[str, int]

    @classmethod
    def learn(cls, captures: Iterable[Frames]) -> Baseline:
        gaps: defaultdict[str, list[NDArray[np.int64]]] = defaultdict(list)
        for capture in captures:
            frames = capture[~capture.is_attack]
            for name, rows in _rows_by_name(frames).items():
                gaps[name].append(np.diff(frames.time_us[rows]))
        joined = {name: np.concatenate(parts) for name, parts in sorted(gaps.items())}
        return cls(shortest_gap_us={name: _shortest_gap(own) for name, own in joined.items()})

    def run(self, frames: Frames) -> Result:
        """The frames' buses must have the detector's names."""
        stage = np.full(len(frames), NO_STAGE, np.uint8)
        for name, rows in _rows_by_name(frames).items():
            if name in self.shortest_gap_us:
                gaps = np.diff(frames.time_us[rows]).clip(min=0)
                stage[rows[1:][gaps < self.shortest_gap_us[name]]] = BASELINE_STAGES.index("short_gap")
            else:
                stage[rows] = BASELINE_STAGES.index("unknown_id")
        alerted = stage != NO_STAGE
        return Result(frames, alerted.astype(np.uint8), stage, alerted.astype(np.float32), [], (NORMAL, ANOMALY))


def _shortest_gap(gaps: NDArray[np.int64]) -> int:
    return int(min(np.median(gaps) / 2, np.quantile(gaps, 0.001, method="lower"))) if len(gaps) else 0


def _rows_by_name(frames: Frames) -> dict[str, NDArray[np.intp]]:
    named = {}
    for stream, rows in frames.rows_by_stream().items():
        bus, extended, id = split_stream(stream)
        named[f"{frames.buses[bus]} {format_id(id, extended)}"] = rows
    return named
