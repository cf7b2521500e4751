"""Reweighting and resampling training rows. Validation and test rows never come here."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from canc.operators.balancing import Balancer
from canc.progress import Progress
from canc.train.examples import Examples, column_means
from canc_runtime.errors import ModelError
from canspec.diagnostics import suggest

_MOST_FLOATS = 1 << 28  # 1 GiB of rows


def balanced(balancers: Collection[Balancer], train: Examples, seed: int, progress: Progress) -> Examples:
    for balancer in balancers:
        before = _sizes(train)
        train = balancer.apply(train, seed)
        changes = zip(train.classes, before, _sizes(train), strict=True)
        if changed := [f"{name} {old:,} to {new:,}" for name, old, new in changes if old != new]:
            progress(f"{balancer.keyword} took the rows of {', '.join(changed)}")
    return train


def without_empty_classes(train: Examples) -> Examples:
    """Tree libraries take no gaps in the labels."""
    present, labels = np.unique(train.labels, return_inverse=True)
    return replace(train, labels=labels, classes=[train.classes[label] for label in present])


def mean_class_size(train: Examples) -> int:
    return len(train.rows) // int(np.count_nonzero(_sizes(train)))


def weigh_classes(train: Examples, weights: Mapping[str, float]) -> Examples:
    if not weights:
        return _with_equal_classes(train, _weights(train))
    factors = np.ones(len(train.classes), np.float32)
    factors[_numbers(train, weights)] = list(weights.values())
    return replace(train, weights=_weights(train) * factors[train.labels])


def weigh_distinct_rows(train: Examples) -> Examples:
    labelled = np.ascontiguousarray(np.column_stack([_flat(train), train.labels]), np.float32)
    as_bytes = labelled.view(np.dtype((np.void, labelled[0].nbytes))).ravel()  # so that NaN equals NaN
    _, distinct, copies = np.unique(as_bytes, return_inverse=True, return_counts=True)
    return _with_equal_classes(train, _weights(train) / copies[distinct])


def undersample(train: Examples, count: int | None, classes: list[str], seed: int) -> Examples:
    from imblearn.under_sampling import RandomUnderSampler

    count = count or mean_class_size(train)
    targets = {label: count for label, size in _chosen(train, classes).items() if size > count}
    return _resampled(train, RandomUnderSampler(sampling_strategy=targets, random_state=seed)) if targets else train


def oversample(train: Examples, count: int | None, classes: list[str], seed: int) -> Examples:
    from imblearn.over_sampling import RandomOverSampler

    count = count or mean_class_size(train)
    targets = dict.fromkeys(_short_of(count, train, classes), count)
    return _resampled(train, RandomOverSampler(sampling_strategy=targets, random_state=seed)) if targets else train


def smote(train: Examples, count: int, classes: list[str], neighbours: int, seed: int) -> Examples:
    """The new rows come after the given ones, each with the mean weight of its class."""
    rows, labels, weights = [train.rows], [train.labels], [_weights(train)]
    for label in _short_of(count, train, classes):
        own = train.labels == label
        new = _between_neighbours(_flat(train)[own], count, neighbours, seed)
        rows.append(new.reshape(-1, *train.rows.shape[1:]))
        labels.append(np.full(len(new), label, train.labels.dtype))
        weights.append(np.full(len(new), weights[0][own].mean()))
    joined = None if train.weights is None else np.concatenate(weights)
    return replace(train, rows=np.concatenate(rows), labels=np.concatenate(labels), weights=joined)


def _between_neighbours(rows: NDArray[np.float32], count: int, neighbours: int, seed: int) -> NDArray[np.float32]:
    """The rows that bring one class up to `count`. A value is missing if it is in the nearer of the two parents."""
    from imblearn.over_sampling import SMOTE

    if len(rows) == 1:
        return np.repeat(rows, count - 1, axis=0)
    missing = np.isnan(rows)
    gappy = missing.any(axis=0)
    filled = np.column_stack([np.where(missing, column_means(rows), rows), missing[:, gappy]])
    # imbalanced-learn insists on a second class, which takes no part in this one's rows.
    inputs, labels = np.vstack([filled, filled[:1]]), np.arange(len(rows) + 1) // len(rows)
    sampler = SMOTE(sampling_strategy={0: count}, k_neighbors=min(neighbours, len(rows) - 1), random_state=seed)
    new, new_missing = np.hsplit(sampler.fit_resample(inputs, labels)[0][len(inputs) :], [rows.shape[1]])
    new[:, gappy] = np.where(new_missing > 0.5, np.nan, new[:, gappy])
    return new.astype(np.float32)


def _resampled(train: Examples, sampler: Any) -> Examples:
    """Samples the rows' numbers, so that shapes and missing values do not matter."""
    sampler.fit_resample(np.arange(len(train.rows))[:, None], train.labels)
    return train[sampler.sample_indices_]


def _with_equal_classes(train: Examples, weights: NDArray[Any]) -> Examples:
    """The mean weight is 1, so that a learner's regularisation keeps its meaning."""
    weights = weights / np.bincount(train.labels, weights)[train.labels]
    return replace(train, weights=(weights / weights.mean()).astype(np.float32))


def _short_of(count: int, train: Examples, classes: list[str]) -> list[int]:
    short = [label for label, size in _chosen(train, classes).items() if size < count]
    if len(short) * count * train.rows[0].size > _MOST_FLOATS:
        raise ModelError(f"{len(short)} classes of {count:,} rows would take more than 1 GiB; balance to a lower count")
    return short


def _chosen(train: Examples, classes: list[str]) -> dict[int, int]:
    """The size of each class that is named, or of every class, if it has rows."""
    sizes = _sizes(train)
    return {label: sizes[label] for label in _numbers(train, classes or train.classes) if sizes[label]}


def _numbers(train: Examples, names: Iterable[str]) -> list[int]:
    for name in names:
        if name not in train.classes:
            raise ModelError(f"`balance` names `{name}`, which is not a training class; {suggest(name, train.classes)}")
    return [train.classes.index(name) for name in names]


def _sizes(train: Examples) -> list[int]:
    return np.bincount(train.labels, minlength=len(train.classes)).tolist()


def _weights(train: Examples) -> NDArray[np.float32]:
    return np.ones(len(train.rows), np.float32) if train.weights is None else train.weights


def _flat(train: Examples) -> NDArray[np.float32]:
    return train.rows.reshape(len(train.rows), -1)
