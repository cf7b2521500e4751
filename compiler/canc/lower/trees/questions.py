"""What a caller wants to know of an ensemble, as bounds on its sums that settle it without the exact scores."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from canc.lower.graphs.trees import TreeGraph

_ROUNDING = 2.0**-24  # of one float32 operation, relative to its result
_TRANSFORM_ERROR = 2e-6  # in a probability: it covers canc_math.h and the subtraction that gives a detector's score


@dataclass(frozen=True, eq=False)
class Answer:
    """It is certain if each of `contrasts` @ sums is above `lead`, in whatever order or precision they were added."""

    label: int
    contrasts: NDArray[np.float64]  # [rivals, scores]
    lead: float


@dataclass(frozen=True)
class Question:
    answers: tuple[Answer, ...]
    rounding: float  # bounds the error in one contrast, and is already in each lead
    is_class: bool  # if not, an input without an answer gets its scores


def which_class(graph: TreeGraph) -> Question:
    rounding = rounding_error(graph)
    if graph.scores > 1:
        lead = rounding + graph.divisor * (max(graph.offset) - min(graph.offset))
        return Question(tuple(Answer(c, _against_all(graph, c), lead) for c in range(graph.scores)), rounding, True)
    cut = _as_sum(graph, 0.5 if graph.transform == "complement" else 0.0)
    sides = Answer(0, np.array([[-1.0]]), rounding - cut), Answer(1, np.array([[1.0]]), rounding + cut)
    return Question(sides, rounding, True)


def is_quiet(graph: TreeGraph, threshold: float) -> Question | None:
    """Is 1 minus the first output below the threshold? None if no bound can show that."""
    rounding, share = rounding_error(graph), threshold - _TRANSFORM_ERROR * (1 + graph.scores / 16)
    if not 0 < share < 1:
        return None
    logit, first = math.log(share / (1 - share)), np.eye(1, graph.scores)
    if graph.transform == "softmax":
        # If no rival comes closer than this, together they hold less than the share.
        lead = graph.divisor * (math.log(graph.scores - 1) - logit + max(graph.offset) - graph.offset[0])
        return Question((Answer(0, _against_all(graph, 0), lead + rounding),), rounding, False)
    sign, edge = {
        "complement": (-1, share),
        "opposite": (-1, share - 1),
        "opposite_logistic": (-1, logit),
        "logistic": (1, -logit),
        "none": (1, 1 - share),
    }[graph.transform]
    return Question((Answer(0, sign * first, sign * _as_sum(graph, edge) + rounding),), rounding, False)


def additions(graph: TreeGraph, answer: Answer) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """[trees, rivals]: the least and the most that each tree adds to each of the answer's contrasts."""
    leaves, firsts = graph.tree_leaves
    values = graph.weights[leaves] @ answer.contrasts.T
    return np.minimum.reduceat(values, firsts), np.maximum.reduceat(values, firsts)


def _against_all(graph: TreeGraph, label: int) -> NDArray[np.float64]:
    contrasts = -np.delete(np.eye(graph.scores), label, axis=0)
    contrasts[:, label] = 1
    return contrasts


def _as_sum(graph: TreeGraph, score: float) -> float:
    return (score - graph.offset[0]) * graph.divisor


def rounding_error(graph: TreeGraph) -> float:
    """Each addition errs by a rounding of the sum so far, and each weight by one of itself or of 1.

    A contrast holds two sums. The rest is for the transform, which can make close scores equal.
    """
    leaves, firsts = graph.tree_leaves
    sizes = np.maximum.reduceat(np.abs(graph.weights[leaves]), firsts)
    reach = (np.abs(graph.start) + np.abs(graph.offset) * graph.divisor + sizes.cumsum(axis=0)).clip(min=1)
    errors = (reach * (sizes > 0)).sum(axis=0) + sizes.sum(axis=0) + len(sizes) + 8 * reach[-1]
    if reach.max() > 1e37:  # the sums can overflow
        return math.inf
    return float(2.1 * _ROUNDING * errors.max())
