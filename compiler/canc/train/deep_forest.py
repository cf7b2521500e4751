"""Growing a deep forest: layers of tree ensembles, each fed the class probabilities of the one before.

The libraries' probabilities differ from the compiled ones in their last bits, and a tree would turn on those. So a
probability passes to the next layer as a whole number of 256ths.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from canc.export.graph import Graph
from canc.operators.trees import DeepForest, Trained
from canc.progress import Progress, quiet
from canc.train.augmentation import derive_seed
from canc.train.balancing import balanced, without_empty_classes
from canc.train.examples import Examples, Session
from canc.train.recall import mean_recall

Layer = list[Trained]
Probabilities = NDArray[np.float32]  # [rows, members, classes]

_GRID = 256
_DOUBT = 2e-5  # a probability this near the middle of two grid points may round either way


def grow_layers(forest: DeepForest, train: Examples, validation: Examples, session: Session) -> list[Layer]:
    """The layers that ship learn from every row. Those of the folds only give the next layer its inputs."""
    by_validation = len(np.unique(validation.labels)) > 1
    judge = "validation" if by_validation else "out-of-fold"
    layers: list[Layer] = []
    inputs, held_out, best = train, validation.rows, -np.inf
    for number in range(1, forest.layers + 1):
        seed = derive_seed(session.seed, number)
        layer = _train_layer(forest, inputs, seed, quiet if layers else session.progress)
        if by_validation:
            validated = _probabilities(layer, held_out)
            recall = mean_recall(validation.labels, validated.mean(axis=1))
        else:
            unseen = out_of_fold(forest, inputs, seed)
            recall = mean_recall(train.labels, unseen.mean(axis=1))
        improves = recall > best + forest.gain
        session.progress(f"layer {number}: mean {judge} recall {recall:.2%}" + ", so it is left out" * (not improves))
        if not improves:
            break
        layers.append(layer)
        best = recall
        if number == forest.layers or best + forest.gain >= 1:
            break
        if by_validation:
            unseen, held_out = out_of_fold(forest, inputs, seed), _extended(validation.rows, validated)
        inputs = train.with_rows(_extended(train.rows, unseen))
    return layers


def out_of_fold(forest: DeepForest, train: Examples, seed: int) -> Probabilities:
    """Each row's probabilities from members that saw neither it nor any row that balancing made out of it."""
    probabilities = np.zeros((len(train.rows), len(forest.members), len(train.classes)), np.float32)
    folds = _folds(train.labels, forest.folds)
    for fold in np.unique(folds):
        held = folds == fold
        rest = train[~held]
        present = np.unique(rest.labels)  # a class of one row is absent from one fold's training
        cells = np.ix_(np.flatnonzero(held), np.arange(len(forest.members)), present)
        if len(present) > 1:
            probabilities[cells] = _probabilities(_train_layer(forest, rest, seed, quiet), train.rows[held])
        else:
            probabilities[cells] = 1
    return probabilities


def predict_layers(layers: list[Layer], rows: NDArray[np.float32]) -> NDArray[np.float32]:
    """The libraries' own result. A row is masked if compiled code may rightly round it to another grid point."""
    inputs, doubtful = rows, np.zeros(len(rows), bool)
    for layer in layers[:-1]:
        passed = _probabilities(layer, inputs)
        doubtful |= (_on_grid(passed - _DOUBT) != _on_grid(passed + _DOUBT)).any(axis=(1, 2))
        inputs = _extended(rows, passed)
    mean = _probabilities(layers[-1], inputs).mean(axis=1)
    return np.ma.masked_array(mean, np.broadcast_to(doubtful[:, None], mean.shape))


def export_layers(layers: list[Layer], graph: Graph) -> None:
    features = graph.value
    for layer in layers:
        with graph.layer("tree_layer"):
            inputs = graph.value
            outputs = [graph.add_node(member.export, inputs) for member in layer]
            if layer is layers[-1]:
                graph.add("Mul", graph.add("Sum", *outputs), 1 / len(layer))
            else:
                scaled = graph.add("Mul", graph.add("Concat", *outputs, axis=1), _GRID)
                graph.add("Concat", features, graph.add("Floor", graph.add("Add", scaled, 0.5)), axis=1)


def _train_layer(forest: DeepForest, train: Examples, seed: int, progress: Progress) -> Layer:
    """The members tell apart the classes that have rows, in their order."""
    even = without_empty_classes(balanced(forest.balance, train, seed, progress))
    # Libraries take a seed of 31 bits.
    return [member.train(even, derive_seed(seed, number) >> 1) for number, member in enumerate(forest.members)]


def _folds(labels: NDArray[Any], count: int) -> NDArray[np.intp]:
    """Each class is cut into stretches, so that a frame's near copies, which lie next to it, are held out with it."""
    folds = np.empty(len(labels), np.intp)
    for label in np.unique(labels):
        (own,) = np.nonzero(labels == label)
        folds[own] = np.arange(len(own)) * count // len(own)
    return folds


def _probabilities(layer: Layer, rows: NDArray[np.float32]) -> Probabilities:
    return np.stack([member.predict(rows) for member in layer], axis=1).astype(np.float32)


def _on_grid(probabilities: Probabilities) -> Probabilities:
    return np.floor(probabilities * _GRID + 0.5)


def _extended(rows: NDArray[np.float32], probabilities: Probabilities) -> NDArray[np.float32]:
    return np.hstack([rows, _on_grid(probabilities).reshape(len(rows), -1)])
