"""C statements that answer a question from the array `score`: early where bounds allow it, and else at the end."""

from __future__ import annotations

import dataclasses
import math

import numpy as np

from canc.lower.code.values import c_float, c_literal
from canc.lower.graphs.trees import TreeGraph
from canc.lower.trees.questions import Answer, Question, additions, rounding_error

_MAX_EXITS = 8
_EXIT_SHARE = 0.04  # of the walk's instructions, that an input which takes no exit may spend on them
_INSTRUCTIONS_A_TEST, _INSTRUCTIONS_A_LEAF = 3, 3
# XGBoost compares a float32 probability with a half, and up to this margin it is exactly a half.
_LOGISTIC_TIE = 1.5 * 2.0**-24


def early_exits(graph: TreeGraph, question: Question) -> dict[int, list[str]]:
    """By the number of trees before them. They begin where an answer is first possible."""
    if not math.isfinite(question.rounding):
        return {}
    if graph.scores > 2 and graph.weights.min() >= 0 and question.is_class:
        return _majority_exits(graph, question)
    trees, needs = len(graph.roots), []
    first = trees
    for answer in question.answers:
        least, most = additions(graph, answer)
        needs.append(answer.lead - least[::-1].cumsum(axis=0)[::-1].min(axis=1))
        best = (answer.contrasts @ graph.start + most.cumsum(axis=0)).min(axis=1)
        first = min([first, *(1 + np.flatnonzero(best[:-1] > needs[-1][1:])[:1]).tolist()])
    places = _places(graph, first, 16 if _has_no_rivals(question) else 16 + 7 * graph.scores)
    return {
        place: certain_answers(
            question,
            [dataclasses.replace(a, lead=need[place]) for a, need in zip(question.answers, needs, strict=True)],
        )
        for place in places
    }


def _majority_exits(graph: TreeGraph, question: Question) -> dict[int, list[str]]:
    """Votes only add, so a class that holds over half of all that there can be has won."""
    leaves, firsts = graph.tree_leaves
    totals = np.maximum.reduceat(graph.weights[leaves].sum(axis=1), firsts).cumsum() + np.abs(graph.start).sum()
    needed = (totals[-1] + max(answer.lead for answer in question.answers)) / 2 + question.rounding
    checks = [f"if (score[{label}] > {c_float(needed)}) return {label}u;" for label in range(graph.scores)]
    first = int(np.searchsorted(totals, needed)) + 1
    return dict.fromkeys(_places(graph, first, 9 + 4 * graph.scores), checks)


def _places(graph: TreeGraph, first: int, instructions: int) -> list[int]:
    """As many as exits of this cost may have, evenly spaced from `first` on."""
    trees = len(graph.roots)
    walk = _INSTRUCTIONS_A_TEST * graph.tests + _INSTRUCTIONS_A_LEAF * trees
    count = int(np.clip(_EXIT_SHARE * walk / instructions, walk > 6 * instructions, _MAX_EXITS))
    return sorted({first + (trees - first) * index // count for index in range(count) if first < trees})


def certain_answers(question: Question, answers: list[Answer]) -> list[str]:
    """Statements that return the label of an answer whose contrasts are above its lead."""
    if _has_no_rivals(question):
        return [f"if ({_contrast(a)} > {c_float(a.lead)}) return {a.label}u;" for a in answers]
    leads = ", ".join(c_float(answer.lead) for answer in answers)
    scores = answers[0].contrasts.shape[1]
    return [
        "{",
        f"  static const float needed[] = {{{leads}}};",
        "  float lead;",
        f"  const uint32_t leader = canc_leader(score, {scores}u, &lead);",
        f"  if ({'leader == 0u && ' * (len(answers) == 1)}lead > needed[leader]) return leader;",
        "}",
    ]


def final_class(graph: TreeGraph, near_tie: str | None) -> list[str]:
    """`near_tie` is C for the class when rounding could have changed it. Without it the float32 scores decide."""
    if near_tie:
        is_clear = f"__builtin_expect(lead > {c_literal(rounding_error(graph))}, 1)"
        if graph.scores > 1:
            found = ["float lead;", f"const uint32_t leader = canc_leader(score, {graph.scores}u, &lead);"]
        else:
            found = [f"const float over = score[0] - {c_literal(_cut(graph))}, lead = __builtin_fabsf(over);"]
        return [
            *found,
            f"return {is_clear} ? {'leader' if graph.scores > 1 else '(uint32_t)(over > 0.0f)'} : {near_tie};",
        ]
    if graph.scores == 1:
        return [f"return score[0] > {c_literal(_cut(graph))};"]
    if graph.transform == "softmax":
        return [f"return canc_softmax_leader(score, {graph.scores}u);"]
    return ["float lead;", f"return canc_leader(score, {graph.scores}u, &lead);"]


def _cut(graph: TreeGraph) -> float:
    if graph.transform != "complement":
        return _LOGISTIC_TIE if graph.transform == "opposite_logistic" else 0.0
    # Whole votes tie often, and float32 can round their sum to just above a half.
    leaves = list(graph.leaves)
    votes = graph.weights[leaves, 0] * len(graph.roots) / graph.divisor
    is_whole = (votes == 0) | np.isclose(votes, 1, rtol=1e-6, atol=0)
    are_whole = is_whole @ [graph.visits[leaf] for leaf in leaves] > len(graph.roots) / 2
    return 0.5 + (len(graph.roots) + 4) * 2.0**-26 if are_whole else 0.5


def _has_no_rivals(question: Question) -> bool:
    return len(question.answers[0].contrasts) == 1


def _contrast(answer: Answer) -> str:
    terms = sorted((-sign, index) for index, sign in enumerate(answer.contrasts[0]) if sign)
    return "".join(f"{'-' * int(minus > 0)}score[{index}]" for minus, index in terms)
