"""Measuring features: which repeat others, and which help to tell the classes apart."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from canc.operators.trees import Forest, XGBoost
from canc.train.balancing import undersample, weigh_classes, without_empty_classes
from canc.train.examples import Examples, column_means
from canc.train.recall import mean_recall
from canc_runtime.errors import ModelError

_ROWS_A_CLASS = 5_000  # a ranking settles long before a model does
_MOST_SUBSETS = 16
_BOOSTER, _FOREST = XGBoost(rounds=20), Forest()


def uncorrelated(rows: NDArray[np.float32], above: float) -> list[int]:
    """A missing value counts as its column's mean. A constant column correlates with none."""
    centred = rows - column_means(rows)
    centred[np.isnan(rows)] = 0
    products = np.abs(centred.T @ centred)
    norms = np.sqrt(products.diagonal())
    kept: list[int] = []
    for column in range(rows.shape[1]):
        if not (products[column, kept] > above * norms[column] * norms[kept]).any():
            kept.append(column)
    return kept


def importances(train: Examples, by_splits: bool, seed: int) -> NDArray[np.float64]:
    """Each feature's share of XGBoost's splits, or the mean of its share of XGBoost's gain and a forest's."""
    sample = _even_sample(train, seed)
    booster = _BOOSTER.train(sample, seed).model.set_params(importance_type="weight" if by_splits else "gain")
    models = [booster] if by_splits else [booster, _FOREST.train(sample, seed).model]
    total = np.sum([model.feature_importances_ for model in models], axis=0, dtype=np.float64)
    if not total.sum() > 0:
        raise ModelError("`select` found no feature that tells the classes apart; add training rows, or remove it")
    return total / total.sum()


def best_count(ranked: list[int], cost: float, train: Examples, validation: Examples, seed: int) -> tuple[int, float]:
    """The number of leading features with the highest accuracy less `cost` for each, and that accuracy."""
    if len(np.unique(validation.labels)) < 2:
        raise ModelError(
            "`select(cost = ...)` compares subsets on validation data, which here has fewer than two classes; "
            "give `validate` some labelled attacks, or use `count` or `share`"
        )
    sample = _even_sample(train, seed)
    validation = undersample(validation, _ROWS_A_CLASS, [], seed)  # which leaves each class's recall much as it is
    present = np.unique(train.labels)
    labels = np.where(np.isin(validation.labels, present), present.searchsorted(validation.labels), -1)
    counts = range(1, len(ranked) + 1)
    accuracies = {}
    for count in counts if len(counts) <= _MOST_SUBSETS else _spread(len(counts)):
        columns = sorted(ranked[:count])
        trained = _BOOSTER.train(sample.with_rows(sample.rows[:, columns]), seed)
        accuracies[count] = mean_recall(labels, trained.predict(validation.rows[:, columns]))
    best = max(accuracies, key=lambda count: accuracies[count] - cost * count)
    return best, accuracies[best]


def _spread(most: int) -> list[int]:
    return np.unique(np.geomspace(1, most, _MOST_SUBSETS).round().astype(int)).tolist()


def _even_sample(train: Examples, seed: int) -> Examples:
    """Every class counts the same, or the features that find a rare one would be the first to go."""
    if not train.classes or len(np.unique(train.labels)) < 2:
        raise ModelError("`select` ranks features by how they tell classes apart, so it needs a classifier after it")
    return weigh_classes(undersample(without_empty_classes(train), _ROWS_A_CLASS, [], seed), {})
