"""An XGBoost model, in the library's own JSON form, as a tree ensemble."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from canc.export.ensemble import Ensemble, EnsembleWriter, Split, Weights, just_below, range_bounds
from canc_runtime.errors import ModelError

CLASSIFYING = ("binary:logistic", "multi:softprob", "multi:softmax")

_EXPONENTIAL = ("count:poisson", "reg:gamma", "reg:tweedie", "survival:cox", "survival:aft")
_PLAIN = (
    *("reg:squarederror", "reg:linear", "reg:squaredlogerror", "reg:pseudohubererror", "reg:absoluteerror"),
    *("reg:quantileerror", "binary:logitraw", "rank:pairwise", "rank:ndcg", "rank:map"),
)
_LOGISTIC = ("binary:logistic", "reg:logistic")
_BOOSTER_FIELDS = {"name", "gbtree", "model", "weight_drop"}
_MODEL_FIELDS = {"cats", "gbtree_model_param", "iteration_indptr", "tree_info", "trees", "weight_drop"}
_NO_CHILD = -1
_MOST_SCORES = 1 << 16


def xgboost_ensemble(learner: Mapping[str, Any], input: str, output: str, rounds: int | None = None) -> Ensemble:
    """The first `rounds`, or all, as in `Booster.predict`. A classifier gives each class's probability."""
    objective, booster = learner["objective"]["name"], learner["gradient_booster"]
    parameters = learner["learner_model_param"]
    if objective not in (*CLASSIFYING, *_EXPONENTIAL, *_PLAIN, *_LOGISTIC):
        raise ModelError(f"the XGBoost objective {objective!r} is not supported; train with binary:logistic or another")
    if booster["name"] not in ("gbtree", "dart"):
        raise ModelError(f"the XGBoost booster {booster['name']!r} has no trees; export it with onnxmltools")
    model = booster.get("gbtree", booster)["model"]
    if unknown := (booster.keys() - _BOOSTER_FIELDS) | (model.keys() - _MODEL_FIELDS):
        raise ModelError(
            f"the XGBoost model has the field {min(unknown)!r}, which canc does not know and which could change its "
            "scores; upgrade canc, or train with an earlier XGBoost"
        )
    weights = model.get("weight_drop") or booster.get("weight_drop")  # dropout's; the place differs by version
    scores = max(int(parameters["num_class"]), int(parameters.get("num_target", 1)), 1)
    if scores > _MOST_SCORES:
        raise ModelError(f"the XGBoost model has {scores} outputs; the limit is {_MOST_SCORES}")
    margins = _base_margins(objective, parameters["base_score"], scores)
    is_softmax = objective.startswith("multi:")
    # A softmax of two margins is the logistic function of their difference.
    is_pair = is_softmax and scores == 2
    places = [(0, -1), (0, 1)] if is_pair else [(score, 1) for score in range(scores)]

    writer = EnsembleWriter()
    trees = model["trees"] if rounds is None else model["trees"][: model["iteration_indptr"][rounds]]
    for number, tree in enumerate(trees):
        score, sign = places[model["tree_info"][number]]
        writer.add_tree(0, _reader(tree, score, sign, weights[number] if weights else 1, is_pair))
    features = int(parameters["num_feature"])
    if is_softmax or (objective in CLASSIFYING and scores == 1):
        return Ensemble(writer.boosted(input, output, [margins[1] - margins[0]] if is_pair else margins), features)
    after = [("Exp", None)] if objective in _EXPONENTIAL else [("Sigmoid", None)] if objective in _LOGISTIC else []
    return Ensemble(writer.regressor(input, output, margins), features, after)


def _base_margins(objective: str, text: str, scores: int) -> list[float]:
    bases = np.broadcast_to(np.array(text.strip("[]").split(","), np.float32), scores)
    if objective in _LOGISTIC:
        return [-math.log(1 / base - 1) for base in bases]  # the odds are rounded to float32, as in XGBoost
    return [math.log(base) if objective in _EXPONENTIAL else float(base) for base in bases]


def _reader(
    tree: Mapping[str, Any], score: int, sign: int, weight: float, is_pair: bool
) -> Callable[[int], Split | Weights]:
    width = int(tree["tree_param"].get("size_leaf_vector", 1))
    sets = zip(*(tree.get(f"categories_{name}", ()) for name in ("nodes", "segments", "sizes")), strict=True)
    categories = {node: tree["categories"][start : start + size] for node, start, size in sets}

    def read(node: int) -> Split | Weights:
        left, right, value = (tree[name][node] for name in ("left_children", "right_children", "split_conditions"))
        if left == _NO_CHILD and width > 1:
            vectors, place = (tree["leaf_weights"], right) if "leaf_weights" in tree else (tree["base_weights"], node)
            vector = [weight * each for each in vectors[place * width : (place + 1) * width]]
            return {0: vector[1] - vector[0]} if is_pair else dict(enumerate(vector))
        if left == _NO_CHILD:
            return {score: sign * weight * value}
        feature, missing = tree["split_indices"][node], bool(tree["default_left"][node])
        if node in categories:  # a value's fraction is dropped, and a negative one goes left
            bounds = range_bounds((just_below(code), just_below(code + 1)) for code in categories[node])
            return Split(feature, bounds, left, right, missing)
        return Split(feature, [value], left, right, missing, "BRANCH_LT")

    return read
