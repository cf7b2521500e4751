"""A LightGBM model, in the library's own text form, as a tree ensemble."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from canc.export.ensemble import Ensemble, EnsembleWriter, Split, Weights, just_below, range_bounds
from canc.lower.graphs.trees import round_down
from canc_runtime.errors import ModelError

_INFINITY = 1e300  # as some versions write it
_ZERO = float(np.float32(1e-35))  # it reads any input up to this size as zero
_TIE = 1.5 * 2.0**-53  # up to this margin, its probability is exactly a half
_IS_CATEGORICAL, _DEFAULT_LEFT, _ZERO_IS_MISSING, _NAN_IS_MISSING = 1, 2, 4, 8  # the bits of a decision_type
_AFTER: dict[str, list[tuple[str, float | None]]] = {
    **{name: [] for name in ("regression", "regression_l1", "huber", "fair", "quantile", "mape")},
    **{name: [] for name in ("lambdarank", "rank_xendcg", "custom")},
    **{name: [("Exp", None)] for name in ("poisson", "gamma", "tweedie")},
    **{name: [("Sigmoid", None)] for name in ("cross_entropy", "multiclassova")},
    "cross_entropy_lambda": [("Softplus", None)],
}


def lightgbm_ensemble(text: str, input: str, output: str, classes: Sequence[Any] = ()) -> Ensemble:
    """As in `Booster.predict`, but a binary classifier gives both classes' probabilities."""
    body, end, _ = text.partition("\nend of trees")
    if not end:
        raise ModelError("the LightGBM model is cut short; save it again")
    header, *trees = (
        dict(line.strip().partition("=")[::2] for line in part.splitlines()) for part in body.split("\nTree=")
    )
    objective, *options = header.get("objective", "custom").split()
    if objective not in (*_AFTER, "binary", "multiclass") or "sqrt" in options:
        raise ModelError(f"the LightGBM objective {header['objective']!r} is not supported")
    scores, features = int(header["num_tree_per_iteration"]), int(header["max_feature_idx"]) + 1
    if not 0 < scores <= len(trees):
        raise ModelError("the LightGBM model has no trees; train it for at least one round")
    scale = next((float(option.partition(":")[2]) for option in options if option.startswith("sigmoid:")), 1.0)
    scale /= len(trees) // scores if "average_output" in header else 1
    is_pair = objective == "multiclass" and scores == 2  # the logistic function of the two margins' difference
    places = [(0, -scale), (0, scale)] if is_pair else [(score, scale) for score in range(scores)]

    writer = EnsembleWriter()
    for tree, place in zip(trees, itertools.cycle(places)):
        writer.add_tree(0 if int(tree["num_leaves"]) > 1 else ~0, _reader(tree, *place))
    bases = [0.0] * (scores - is_pair)  # LightGBM adds its base to the first trees' leaves
    if objective in _AFTER:
        return Ensemble(writer.regressor(input, output, bases), features, _AFTER[objective])
    return Ensemble(writer.with_doubles(writer.boosted(input, output, bases, classes), bases, cut=_TIE), features)


def _reader(tree: Mapping[str, str], score: int, scale: float) -> Callable[[int], Split | Weights]:
    if tree.get("is_linear", "0") != "0":
        raise ModelError("LightGBM's linear leaves are not supported; train without linear_tree")
    features, kinds, lefts, rights, starts, words = (
        [int(word) for word in tree.get(name, "").split()]
        for name in ("split_feature", "decision_type", "left_child", "right_child", "cat_boundaries", "cat_threshold")
    )
    leaves, thresholds = (np.array(tree.get(name, "").split(), np.float64) for name in ("leaf_value", "threshold"))
    bounds = _bounds(thresholds)

    def read(node: int) -> Split | Weights:
        if node < 0:
            return {score: scale * leaves[~node]}
        feature, kind, bound, left, right = features[node], kinds[node], bounds[node], lefts[node], rights[node]
        if kind & _IS_CATEGORICAL:  # a value's fraction is dropped, so -0.5 is category 0
            own = words[starts[int(thresholds[node])] : starts[int(thresholds[node]) + 1]]
            codes = (32 * place + bit for place, word in enumerate(own) for bit in range(32) if word >> bit & 1)
            ranges = ((just_below(code) if code else -1.0, just_below(code + 1)) for code in codes)
            return Split(feature, range_bounds(ranges), right, left, True)
        # A feature that was never missing in training reads NaN as zero.
        missing = bool(kind & _DEFAULT_LEFT) if kind & (_ZERO_IS_MISSING | _NAN_IS_MISSING) else bound >= 0
        if kind & _ZERO_IS_MISSING and missing != (bound >= 0):  # zero changes sides
            return Split(feature, sorted({bound} ^ {just_below(-_ZERO), _ZERO}), left, right, missing)
        return Split(feature, [bound], left, right, missing)

    return read


def _bounds(thresholds: Any) -> list[float]:
    """The greatest float32 that LightGBM sends left."""
    bounds = np.where(thresholds >= _INFINITY, np.inf, round_down(thresholds))
    is_near_zero = np.abs(thresholds) <= _ZERO
    return list(np.where(is_near_zero, np.where(thresholds < 0, just_below(-_ZERO), _ZERO), bounds).tolist())
