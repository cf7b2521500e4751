"""Measures for each class, of frames or of windows. docs/evaluation.md says how `anomaly` verdicts count."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from canc_runtime.frames import NORMAL, normal_first
from canc_runtime.replay import ANOMALY, Result

_Tally = tuple[NDArray[np.float32], NDArray[np.intp]]  # distinct scores, and how many frames had each


@dataclass(frozen=True)
class ClassMeasures:
    frames: int
    precision: float | None
    recall: float | None
    f1: float | None
    specificity: float | None
    mcc: float | None
    auc: float | None

    @classmethod
    def of(cls, hits: int, misses: int, false: int, rejected: int, auc: float | None) -> ClassMeasures:
        specificity = ratio(rejected, rejected + false)
        if not hits + misses:
            return cls(0, None, None, None, specificity, None, None)
        margins = (hits + misses) * (hits + false) * (rejected + false) * (rejected + misses)
        return cls(
            frames=hits + misses,
            precision=ratio(hits, hits + false),
            recall=ratio(hits, hits + misses),
            f1=ratio(2 * hits, 2 * hits + misses + false),
            specificity=specificity,
            mcc=ratio(hits * rejected - false * misses, math.sqrt(margins)),
            auc=auc,
        )


class Classification:
    def __init__(self) -> None:
        self._cells: Counter[tuple[str, str]] = Counter()  # by true class and verdict
        self._scores: defaultdict[str, list[_Tally]] = defaultdict(list)  # by true class

    def add(self, result: Result, rows: NDArray[np.bool_] | slice = slice(None)) -> None:
        truths = result.frames.label[rows], result.frames.classes
        self.count(*truths, result.label[rows], result.classes, result.score[rows])

    def count(
        self,
        truths: NDArray[Any],
        true_names: Sequence[str],
        verdicts: NDArray[Any],
        verdict_names: Sequence[str],
        scores: NDArray[np.float32],
    ) -> None:
        for label, truth in enumerate(true_names):
            if (own := truths == label).any():
                self._scores[truth].append(np.unique(scores[own], return_counts=True))
                for verdict, count in zip(*np.unique(verdicts[own], return_counts=True), strict=True):
                    self._cells[truth, verdict_names[verdict]] += int(count)

    def merge(self, other: Classification) -> None:
        self._cells.update(other._cells)
        for truth, tallies in other._scores.items():
            self._scores[truth] += tallies

    @property
    def accuracy(self) -> float | None:
        """`anomaly` is right for any attack."""
        right = (
            n
            for (truth, verdict), n in self._cells.items()
            if verdict == truth or (verdict == ANOMALY and truth != NORMAL)
        )
        return ratio(sum(right), self._cells.total())

    @property
    def macro_f1(self) -> float | None:
        """The mean over the classes that occur, normal included."""
        normal = self._measures({NORMAL}, lambda _, verdict: verdict == NORMAL)
        scores = [own.f1 for own in (normal, *self.by_class.values()) if own.f1 is not None]
        return ratio(sum(scores), len(scores))

    def to_json(self) -> dict[str, Any]:
        return {
            "accuracy": self.accuracy,
            "macro_f1": self.macro_f1,
            "any_attack": asdict(self.any_attack),
            "classes": {name: asdict(measures) for name, measures in self.by_class.items()},
            "confusion": self.confusion,
        }

    @property
    def confusion(self) -> dict[str, dict[str, int]]:
        """Frames by true class, then by verdict."""
        verdicts = normal_first(verdict for _, verdict in self._cells)
        return {truth: {name: self._cells[truth, name] for name in verdicts} for truth in normal_first(self._scores)}

    @property
    def any_attack(self) -> ClassMeasures:
        return self._measures(set(self._scores) - {NORMAL}, lambda _, verdict: verdict != NORMAL)

    @property
    def by_class(self) -> dict[str, ClassMeasures]:
        named = {verdict for _, verdict in self._cells} - {ANOMALY}
        return {name: self._one_class(name) for name in sorted({*self._scores, *named} - {NORMAL})}

    def _one_class(self, name: str) -> ClassMeasures:
        return self._measures(
            {name}, lambda truth, verdict: verdict == name or (verdict == ANOMALY and truth in (name, NORMAL))
        )

    def _measures(self, positives: set[str], predicted: Callable[[str, str], bool]) -> ClassMeasures:
        counts: Counter[tuple[bool, bool]] = Counter()
        for (truth, verdict), count in self._cells.items():
            counts[truth in positives, predicted(truth, verdict)] += count
        hits, misses = counts[True, True], counts[True, False]
        auc = self._auc(positives) if hits + misses else None
        return ClassMeasures.of(hits, misses, counts[False, True], counts[False, False], auc)

    def _auc(self, positives: set[str]) -> float | None:
        """The chance that one of these classes' frames outscores a normal one, with a tie as half."""
        if NORMAL not in self._scores:
            return None
        (scores, counts), (normal_scores, normal_counts) = self._joined(sorted(positives)), self._joined([NORMAL])
        order = np.argsort(normal_scores)
        running = np.concatenate([[0], np.cumsum(normal_counts[order], dtype=np.float64)])
        below, up_to = (running[np.searchsorted(normal_scores[order], scores, side)] for side in ("left", "right"))
        return float(np.average(below + up_to, weights=counts) / (2 * running[-1]))

    def _joined(self, classes: Iterable[str]) -> _Tally:
        scores, counts = zip(*(tally for name in classes for tally in self._scores[name]), strict=True)
        return np.concatenate(scores), np.concatenate(counts)


def ratio(part: float, whole: float) -> float | None:
    return part / whole if whole else None
