"""A fitted scikit-learn tree, forest or boosting model as a tree ensemble."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from sklearn import ensemble, tree

from canc.export.ensemble import Ensemble, EnsembleWriter, Split, Weights
from canc.lower.graphs.trees import round_down
from canc_runtime.errors import ModelError

_VOTING = (ensemble.RandomForestClassifier, ensemble.ExtraTreesClassifier, tree.DecisionTreeClassifier)
_AVERAGING = (ensemble.RandomForestRegressor, ensemble.ExtraTreesRegressor, tree.DecisionTreeRegressor)
_BOOSTING = (ensemble.GradientBoostingClassifier, ensemble.GradientBoostingRegressor)
_HISTOGRAM = (ensemble.HistGradientBoostingClassifier, ensemble.HistGradientBoostingRegressor)
TREE_MODELS = (*_VOTING, *_AVERAGING, *_BOOSTING, *_HISTOGRAM, ensemble.IsolationForest)

_NO_CHILD = -1
_VOTE_GRID = 2.0**24


def sklearn_ensemble(model: Any, input: str, output: str) -> Ensemble:
    """As in `predict_proba`, a regressor's `predict`, or an isolation forest's `decision_function`."""
    if not isinstance(model, TREE_MODELS) or not hasattr(model, "n_features_in_"):
        raise ModelError(f"only a fitted tree model can be exported, and this {type(model).__name__} is not one")
    writer, features = EnsembleWriter(), model.n_features_in_
    if isinstance(model, ensemble.IsolationForest):
        return Ensemble(_isolation(model, writer, input, output), features, [("Exp", None), *_negated(model.offset_)])
    if isinstance(model, (*_BOOSTING, *_HISTOGRAM)):
        bases = (_boosting if isinstance(model, _BOOSTING) else _histogram_boosting)(model, writer)
        if hasattr(model, "classes_"):
            cut = -math.ulp(0) if isinstance(model, _BOOSTING) else 0.0  # which class a margin of zero gives
            node = writer.boosted(input, output, bases, model.classes_)
            return Ensemble(writer.with_doubles(node, bases, cut=cut), features)
        after = [("Exp", None)] if model.loss in ("poisson", "gamma") else []
        return Ensemble(writer.regressor(input, output, bases), features, after)

    trees = [member.tree_ for member in getattr(model, "estimators_", [model])]
    if isinstance(model, _AVERAGING):
        for member in trees:
            _add(writer, member, member.value[:, :, 0])
        return Ensemble(writer.regressor(input, output, [0] * model.n_outputs_, aggregate_function="AVERAGE"), features)
    if model.n_outputs_ != 1 or len(model.classes_) < 2:
        raise ModelError("a forest must predict one label, with at least two classes, to be exported")
    for member in trees:
        # On this grid float32 sums of votes are exact in any order: a tie stays a tie, and none leaves 0 to 1.
        shares = member.value[:, 0] / member.value[:, 0].sum(axis=1, keepdims=True)
        votes = np.floor(shares / len(trees) * _VOTE_GRID) / _VOTE_GRID
        _add(writer, member, votes[:, 1:] if len(model.classes_) == 2 else votes)
    node = writer.classifier(input, output, model.classes_, post_transform="NONE")
    if not all(np.isin(member.value[member.children_left == _NO_CHILD], (0, 1)).all() for member in trees):
        unrounded = EnsembleWriter()
        for member in trees:
            _add(unrounded, member, member.value[:, 0])
        unrounded.with_doubles(node, [0.0] * len(model.classes_), len(trees))
    return Ensemble(node, features)


def _negated(offset: float) -> list[tuple[str, float | None]]:
    return [("Neg", None), ("Sub", offset)]


def _add(writer: EnsembleWriter, source: Any, values: Any, first: int = 0, columns: Any = None) -> None:
    """`values` is [node, score], for the scores from `first` on. `columns` are the features that the tree was given."""
    features = source.feature if columns is None else columns[np.maximum(source.feature, 0)]
    lists = (features, source.threshold, source.children_left, source.children_right, source.missing_go_to_left)
    writer.add_tree(0, _reader(*lists, values, first))


def _reader(
    features: Any, thresholds: Any, lefts: Any, rights: Any, missing: Any, values: Any, first: int
) -> Callable[[int], Split | Weights]:
    # For a float32 x and a double t, x <= t exactly when x <= t rounded down.
    columns = (features, round_down(thresholds), lefts, rights, missing, values)
    rows = list(zip(*(column.tolist() for column in columns), strict=True))

    def read(node: int) -> Split | Weights:
        feature, bound, left, right, missing_is_left, own = rows[node]
        if left != _NO_CHILD:
            return Split(feature, [bound], left, right, missing_is_left)
        return {score: value for score, value in enumerate(own, first) if value or len(own) == 1}

    return read


def _boosting(model: Any, writer: EnsembleWriter) -> Sequence[float]:
    if model.init not in (None, "zero"):
        raise ModelError("gradient boosting that starts from another estimator cannot be exported")
    scale = 2 if model.loss == "exponential" else 1
    for members in model.estimators_:
        for score, member in enumerate(members):
            _add(writer, member.tree_, member.tree_.value[:, 0] * model.learning_rate * scale, score)
    return list(model._raw_predict_init(np.zeros((1, model.n_features_in_), np.float32))[0] * scale)


def _histogram_boosting(model: Any, writer: EnsembleWriter) -> Sequence[float]:
    if model.is_categorical_ is not None:
        raise ModelError("HistGradientBoosting's categorical features cannot be exported; encode them as numbers")
    for members in model._predictors:
        for score, nodes in enumerate(member.nodes for member in members):
            lefts = np.where(nodes["is_leaf"], _NO_CHILD, nodes["left"].astype(np.int64))
            lists = (nodes["feature_idx"], nodes["num_threshold"], lefts, nodes["right"], nodes["missing_go_to_left"])
            writer.add_tree(0, _reader(*lists, nodes["value"][:, None], score))
    return list(model._baseline_prediction.ravel())


def _isolation(model: Any, writer: EnsembleWriter, input: str, output: str) -> Any:
    """The sum is the logarithm of the anomaly score."""
    from sklearn.ensemble._iforest import _average_path_length

    usual = len(model.estimators_) * _average_path_length([model.max_samples_])[0]
    for member, columns in zip(model.estimators_, model.estimators_features_, strict=True):
        lengths = member.tree_.compute_node_depths() + _average_path_length(member.tree_.n_node_samples) - 1
        is_subset = len(columns) < model.n_features_in_
        _add(writer, member.tree_, -np.log(2) * lengths[:, None] / (usual or 1), 0, columns if is_subset else None)
    return writer.regressor(input, output, [0 if usual else -np.log(2)])
