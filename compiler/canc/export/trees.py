"""XGBoost, LightGBM and scikit-learn ensembles as one ai.onnx.ml TreeEnsembleClassifier node.

Two classes are always written as one score, under class ID 0. In the other forms onnxruntime returns wrong labels,
or ignores the second class's weights.
"""

from __future__ import annotations

import json
import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import onnx

from canc.lower.trees.graph import round_down
from canc_runtime.errors import ModelError

if TYPE_CHECKING:
    import lightgbm
    import xgboost
    from sklearn.ensemble import ExtraTreesClassifier, RandomForestClassifier

ML_DOMAIN, ML_OPSET = "ai.onnx.ml", 3

_NO_CHILD = -1
_VOTE_GRID = 2.0**24
_LIGHTGBM_INFINITY = 1e300  # as its dumps write it
_LIGHTGBM_ZERO = float(np.float32(1e-35))  # it reads any input up to this size as zero


class _NodeWriter:
    """Collects trees, one node at a time, in the operator's parallel lists."""

    def __init__(self) -> None:
        self._lists: dict[str, list[Any]] = defaultdict(list)
        self._tree = -1

    @property
    def has_negative_weight(self) -> bool:
        return any(weight < 0 for weight in self._lists["class_weights"])

    def start_tree(self) -> None:
        self._tree += 1

    def branch(self, node: int, mode: str, feature: int, value: float, children: Sequence[int], missing: int) -> None:
        """`children` is the true child and then the false one. A true `missing` sends NaN to the first."""
        self._append(
            nodes_treeids=self._tree,
            nodes_nodeids=node,
            nodes_modes=mode,
            nodes_featureids=feature,
            nodes_values=float(value),
            nodes_truenodeids=children[0],
            nodes_falsenodeids=children[1],
            nodes_missing_value_tracks_true=int(missing),
        )

    def leaf(self, node: int, weights: Mapping[int, float]) -> None:
        self.branch(node, "LEAF", 0, 0.0, (0, 0), 0)
        for class_id, weight in weights.items():
            self._append(class_treeids=self._tree, class_nodeids=node, class_ids=class_id, class_weights=float(weight))

    def finish(self, input: str, output: str, **attributes: Any) -> onnx.NodeProto:
        outputs = [f"{output}_label", output]
        attributes |= self._lists
        return onnx.helper.make_node("TreeEnsembleClassifier", [input], outputs, domain=ML_DOMAIN, **attributes)

    def _append(self, **values: Any) -> None:
        for name, value in values.items():
            self._lists[name].append(value)


def export_xgboost(booster: xgboost.Booster, input: str, output: str) -> onnx.NodeProto:
    """All of the booster's trees, as in `Booster.predict`. `output` is the probabilities, [batch, classes]."""
    learner = json.loads(booster.save_raw("json"))["learner"]
    _check_booster(learner)
    model = learner["gradient_booster"]["model"]
    margins = _base_margins(learner)
    classes = max(len(margins), 2)
    # A softmax of two margins is the logistic function of their difference.
    signs = [-1, 1] if len(margins) == 2 else [1] * len(margins)

    writer = _NodeWriter()
    for tree, group in zip(model["trees"], model["tree_info"], strict=True):
        _write_boosted_tree(writer, tree, group if classes > 2 else 0, signs[group])
    return _finish_boosted(writer, input, output, margins if classes > 2 else [float(np.dot(signs, margins))])


def export_lightgbm(booster: lightgbm.Booster, input: str, output: str) -> onnx.NodeProto:
    """All of the booster's trees, as in `Booster.predict`. `output` is the probabilities, [batch, classes]."""
    model = booster.dump_model()
    scores = model["num_tree_per_iteration"]
    objective = f"multiclass num_class:{scores}" if scores > 2 else "binary sigmoid:1"
    if model.get("objective") != objective or model["average_output"]:
        raise ModelError("only boosted LightGBM models can be exported: binary, or multiclass with over two classes")
    writer = _NodeWriter()
    for tree in model["tree_info"]:
        _write_lightgbm_tree(writer, tree["tree_structure"], tree["tree_index"] % scores)
    return _finish_boosted(writer, input, output, [0.0] * scores)  # LightGBM adds its base to the first trees' leaves


def export_forest(forest: RandomForestClassifier | ExtraTreesClassifier, input: str, output: str) -> onnx.NodeProto:
    """`output` is the probabilities, [batch, classes], in the order of `forest.classes_`.

    Each vote is rounded down to a multiple of 2^-24. Float32 sums of votes are then exact in any order, so a tie
    stays a tie and no probability leaves 0 to 1.
    """
    if not hasattr(forest, "estimators_") or not hasattr(forest, "classes_"):
        raise ModelError("only a fitted random forest or extra trees classifier can be exported")
    if forest.n_outputs_ != 1 or len(forest.classes_) < 2:
        raise ModelError("a forest must predict one label, with at least two classes, to be exported")

    writer = _NodeWriter()
    for estimator in forest.estimators_:
        _write_voting_tree(writer, estimator.tree_, len(forest.estimators_))
    if forest.classes_.dtype.kind in "biuf":
        labels: dict[str, list[Any]] = {"classlabels_int64s": [int(label) for label in forest.classes_]}
    else:
        labels = {"classlabels_strings": [str(label) for label in forest.classes_]}
    return writer.finish(input, output, post_transform="NONE", **labels)


def _finish_boosted(writer: _NodeWriter, input: str, output: str, margins: list[float]) -> onnx.NodeProto:
    """One margin stands for two classes."""
    is_binary = len(margins) == 1
    if is_binary and not writer.has_negative_weight:
        # Otherwise onnxruntime takes the margin for a probability when it picks the label.
        writer.start_tree()
        writer.leaf(0, {0: -float(np.finfo(np.float32).tiny)})
    return writer.finish(
        input,
        output,
        classlabels_int64s=list(range(len(margins) + is_binary)),
        base_values=margins,
        post_transform="LOGISTIC" if is_binary else "SOFTMAX",
    )


def _check_booster(learner: dict[str, Any]) -> None:
    objective, booster = learner["objective"]["name"], learner["gradient_booster"]
    if objective not in ("binary:logistic", "multi:softprob"):
        raise ModelError(f"the XGBoost objective {objective} cannot be exported; use binary:logistic or multi:softprob")
    if booster["name"] != "gbtree":
        raise ModelError(f"the XGBoost booster {booster['name']} cannot be exported; use gbtree")
    trees = booster["model"]["trees"]
    if not trees:
        raise ModelError("the XGBoost model has no trees; train it for at least one round")
    if int(learner["learner_model_param"]["num_target"]) > 1 or int(trees[0]["tree_param"]["size_leaf_vector"]) > 1:
        raise ModelError("XGBoost models with several targets or with vector leaves cannot be exported")
    if any(any(tree["split_type"]) for tree in trees):
        raise ModelError("XGBoost's categorical splits cannot be exported; encode the categories as numbers")


def _base_margins(learner: dict[str, Any]) -> list[float]:
    parameters = learner["learner_model_param"]
    scores = np.array(parameters["base_score"].strip("[]").split(","), np.float32)
    if learner["objective"]["name"] == "binary:logistic":
        return [-math.log(1 / scores[0] - 1)]  # the odds are rounded to float32, as in XGBoost
    return [float(score) for score in np.broadcast_to(scores, int(parameters["num_class"]))]


def _write_boosted_tree(writer: _NodeWriter, tree: dict[str, Any], class_id: int, sign: int) -> None:
    writer.start_tree()
    # Pruned nodes stay in XGBoost's arrays, so the reachable ones are numbered afresh.
    reached = [0]
    for node, source in enumerate(reached):
        value = tree["split_conditions"][source]
        if tree["left_children"][source] == _NO_CHILD:
            writer.leaf(node, {class_id: sign * value})
        else:
            children = (len(reached), len(reached) + 1)
            reached += [tree["left_children"][source], tree["right_children"][source]]
            writer.branch(
                node, "BRANCH_LT", tree["split_indices"][source], value, children, tree["default_left"][source]
            )


def _write_lightgbm_tree(writer: _NodeWriter, root: dict[str, Any], class_id: int) -> None:
    writer.start_tree()
    reached = [root]
    for node, source in enumerate(reached):
        if "leaf_coeff" in source or source.get("decision_type") == "==" or source.get("missing_type") == "Zero":
            raise ModelError("LightGBM's linear leaves, categorical splits and zero_as_missing cannot be exported")
        if "leaf_value" in source:
            writer.leaf(node, {class_id: source["leaf_value"]})
            continue
        threshold = source["threshold"]
        # A feature that was never missing in training reads NaN as zero.
        missing = source["default_left"] if source["missing_type"] == "NaN" else threshold >= 0
        children = (len(reached), len(reached) + 1)
        reached += [source["left_child"], source["right_child"]]
        writer.branch(node, "BRANCH_LEQ", source["split_feature"], _lightgbm_bound(threshold), children, missing)


def _lightgbm_bound(threshold: float) -> float:
    """The greatest float32 that LightGBM sends left."""
    if threshold >= _LIGHTGBM_INFINITY:
        return math.inf
    if -_LIGHTGBM_ZERO <= threshold < 0:
        return float(np.nextafter(np.float32(-_LIGHTGBM_ZERO), np.float32(-1)))
    return float(round_down(threshold))


def _write_voting_tree(writer: _NodeWriter, tree: Any, voters: int) -> None:
    writer.start_tree()
    shares = tree.value[:, 0] / tree.value[:, 0].sum(axis=1, keepdims=True)
    votes = (np.floor(shares / voters * _VOTE_GRID) / _VOTE_GRID).tolist()
    # For a float32 x and a double t, x <= t exactly when x <= t rounded down.
    thresholds = round_down(tree.threshold).tolist()
    features, missing = tree.feature.tolist(), tree.missing_go_to_left.tolist()
    for node, children in enumerate(zip(tree.children_left.tolist(), tree.children_right.tolist(), strict=True)):
        if children[0] != _NO_CHILD:
            writer.branch(node, "BRANCH_LEQ", features[node], thresholds[node], children, missing[node])
        elif len(votes[node]) == 2:
            writer.leaf(node, {0: votes[node][1]})
        else:
            writer.leaf(node, {class_id: vote for class_id, vote in enumerate(votes[node]) if vote})
