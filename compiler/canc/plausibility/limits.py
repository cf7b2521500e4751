"""From a check's scores in training to a limit that drives not yet seen will keep.

The constants were chosen on splits of eight vehicles' logs. Scores have heavy tails there: with a short drive to learn
from, about one check in ten is later broken threefold. So the room given grows as the evidence shrinks.
"""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from canc.plausibility.candidates import Candidate
from canc.plausibility.model import Freeze, Jump

_FOLDS = 3
_TAIL, _TAIL_POWER = 6, 0.25
_FEWEST_BLOCKS, _DOUBTFUL_BLOCKS = 8, 10
_FEWEST_MOVES_FOR_JUMPS, _AMPLE_BLOCKS = 1000, 60
_LEAST_COUNTS, _LEAST_FROZEN_SHARE, _LEAST_ERROR = 2, 0.12, 0.3


def find_limit(candidate: Candidate, peaks: NDArray[np.float32], margin: float) -> float | None:
    """None if training shows too little, or if a stretch of it breaks the limit that the rest would have set."""
    blocks = min(series.active_blocks for series in candidate.involved)
    moves = np.count_nonzero(candidate.series.steps)
    few_moves = isinstance(candidate.check, Jump) and moves < _FEWEST_MOVES_FOR_JUMPS and blocks < _AMPLE_BLOCKS
    if blocks < _FEWEST_BLOCKS or few_moves:
        return None
    least, room = _least_peak(candidate), margin * (1 + _DOUBTFUL_BLOCKS / blocks)
    for held_out in np.array_split(np.arange(len(peaks)), _FOLDS):
        if peaks[held_out].max(initial=0) > room * _worst_to_expect(np.delete(peaks, held_out), least):
            return None
    return round(room * _worst_to_expect(peaks, least), 3)


def _worst_to_expect(peaks: NDArray[np.float32], least: float) -> float:
    """The further the worst block stands out from the next few, the worse the next drive's may be."""
    top = np.sort(np.append(peaks, np.zeros(_TAIL)))[-_TAIL:].clip(least)
    return float(top[-1] * (top[-1] / top[0]) ** _TAIL_POWER)


def _least_peak(candidate: Candidate) -> float:
    if isinstance(candidate.check, Jump):
        return _LEAST_COUNTS
    if isinstance(candidate.check, Freeze):
        return max(_LEAST_COUNTS, _LEAST_FROZEN_SHARE * float(candidate.reach.mean()))
    return _LEAST_ERROR
