"""From a check's scores in training to a limit that drives not yet seen will keep.

The constants were chosen on time splits of eight vehicles' logs. Scores have heavy tails there: with a short drive to
learn from, about one check in ten is later broken threefold. So the room given grows as the evidence shrinks.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from canc.plausibility.candidates import Candidate
from canc.plausibility.model import Beat, Freeze, Jump, LoneJump, Relation

_FOLDS = 3
_TAIL = 6
_FEWEST_BLOCKS, _FEWEST_SLOW_BLOCKS, _AMPLE_BLOCKS = 8, 25, 60
_FEWEST_RELATED_BLOCKS, _FEWEST_NOISY_BLOCKS = 20, 30
_LEAST_COUNTS = 2
_LEAST_OF_STIR = 1 / 8  # a signal that often leaps in company will one day do so a little alone
_NOISE_CAUTION = 1.4  # a lull in noise is weaker evidence than a relative that moves away
_BEAT_SLACK = 1
_SLEWS_IN_A_SPAN = 10  # a slow signal covers far more in a drive than bears on one step


@dataclass(frozen=True)
class _Caution:
    room: float  # over the margin, with any amount of evidence
    doubt: float  # more room, which is divided by the number of active blocks
    tail_power: float
    least_peak: float  # of the signal's span for jumps, of a typical attack's score for freezes
    fewest_crossings: float
    fewest_moves: int = 0
    least_liveliness: float = 0


_CAUTION = {
    Jump: _Caution(1, 10, 0.25, least_peak=0.04, fewest_crossings=2, fewest_moves=1000),
    LoneJump: _Caution(0.6, 8, 0.25, least_peak=0.01, fewest_crossings=2),
    Freeze: _Caution(1.3, 5, 1, least_peak=0.14, fewest_crossings=2, least_liveliness=0.4),
    Relation: _Caution(1.2, 15, 0.75, least_peak=0.3, fewest_crossings=3),
}


def has_evidence(candidate: Candidate) -> bool:
    """Whether training shows enough of the check's signals in motion."""
    if isinstance(candidate.check, Beat):
        return True  # it was proposed only on hundreds of changes
    caution, series = _CAUTION[type(candidate.check)], candidate.series
    on_its_own = not isinstance(candidate.check, Jump) and candidate.partners in ((), (series,))
    crossed = all(other.accumulates or other.crossings >= caution.fewest_crossings for other in candidate.involved)
    return (
        candidate.active_blocks >= _fewest_blocks(candidate)
        and (crossed or (on_its_own and series.active_blocks >= _FEWEST_SLOW_BLOCKS))
        and (np.count_nonzero(series.steps) >= caution.fewest_moves or series.active_blocks >= _AMPLE_BLOCKS)
        and series.liveliness >= caution.least_liveliness
    )


def _fewest_blocks(candidate: Candidate) -> int:
    """Among many signals some look related, or always noisy, by chance; it takes longer to rule that out."""
    check = candidate.check
    if isinstance(check, Freeze) and check.measure == "frames":
        return _FEWEST_NOISY_BLOCKS
    return _FEWEST_RELATED_BLOCKS if isinstance(check, Relation) else _FEWEST_BLOCKS


def find_limit(candidate: Candidate, peaks: NDArray[np.float32], margin: float) -> float | None:
    """None if a stretch of training time breaks the limit that the rest would have set."""
    if isinstance(candidate.check, Beat):
        return None if peaks.max() > _BEAT_SLACK else max(_BEAT_SLACK, margin * float(peaks.max()))
    caution = _CAUTION[type(candidate.check)]
    least = _least_peak(candidate, caution)
    room = max(margin * (caution.room + caution.doubt / candidate.active_blocks), 1)

    def limit(seen: NDArray[np.float32]) -> float:
        """The further the worst block stands out from the next few, the worse the next drive's may be."""
        top = np.sort(np.append(seen, np.zeros(_TAIL)))[-_TAIL:].clip(least)
        return float(room * top[-1] * (top[-1] / top[0]) ** caution.tail_power)

    folds = np.array_split(np.arange(len(peaks)), _FOLDS)
    if any(peaks[held_out].max(initial=0) > limit(np.delete(peaks, held_out)) for held_out in folds):
        return None
    return round(limit(peaks), 3)


def _least_peak(candidate: Candidate, caution: _Caution) -> float:
    if isinstance(candidate.check, Relation):
        return caution.least_peak
    series = candidate.series
    if isinstance(candidate.check, Freeze):
        scale = float(candidate.reach.mean()) * (1 if candidate.check.measure == "position" else _NOISE_CAUTION)
    else:
        scale = min(series.span, _SLEWS_IN_A_SPAN * series.signal.slew)
    least = max(_LEAST_COUNTS, caution.least_peak * scale)
    return max(least, _LEAST_OF_STIR * series.signal.stir) if isinstance(candidate.check, LoneJump) else least
