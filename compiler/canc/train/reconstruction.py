"""Turning how badly a network gives its input back into the probabilities of normal and anomaly."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from canc.export.graph import Graph
from canc.export.tensor import Tensor
from canc.operators.convolutions import GlobalPool
from canc.train.descent import in_batches
from canc.train.network import LEAST_SPREAD, Network

Floats = NDArray[np.float32]

_LEAST_USUAL_SHARE = 0.1  # of the mean over channels, or one that never moved would decide every score


@dataclass(frozen=True, eq=False)
class ErrorScore:
    network: Network
    kind: Literal["mean", "worst", "relative"]
    # For `relative`. A channel's size counts only up to the largest in training, or a wild one would excuse its error.
    largest: Floats
    floor: float
    divisors: Floats  # of each channel's error, which bring the normal quantile to 1

    @staticmethod
    def calibrated(
        network: Network, kind: Literal["mean", "worst", "relative"], train: Floats, held_out: Floats, share: float
    ) -> ErrorScore:
        """One under which `share` of the held-out rows score below 0.5."""
        sizes = _sizes(train)
        largest = sizes.max(axis=0)
        floor = float(sizes[:, largest > 0].mean()) if largest.any() else 1.0
        score = ErrorScore(network, kind, largest, floor, np.ones_like(largest))
        errors = in_batches(score._channel_errors, held_out)
        if kind == "worst":
            least = max(_LEAST_USUAL_SHARE * float(errors.mean()), LEAST_SPREAD)
            score = replace(score, divisors=np.maximum(errors.mean(axis=0), least))
        quantile = max(float(np.quantile(score._overall(errors), share)), LEAST_SPREAD)
        return replace(score, divisors=score.divisors * quantile)

    def __call__(self, rows: Floats) -> Floats:
        normal = 1 / (1 + self._overall(self._channel_errors(rows)))
        return np.stack([normal, 1 - normal], axis=1)

    def export(self, graph: Graph) -> None:
        given = Tensor.newest(graph, self.network.shape)
        errors = _exported_sizes(self.network.export(graph).reshaped(given.shape).then("Sub", given.name))
        if self.kind == "relative":
            errors = errors.then("Div", _exported_sizes(given).then("Min", self.largest).then("Add", self.floor).name)
        reduction = "ReduceMean" if self.kind == "mean" else "ReduceMax"
        overall = errors.then("Mul", 1 / self.divisors).then(reduction, np.array([1], np.int64))
        # 1 / (1 + e), and 1 less that, stay probabilities when the error overflows.
        overall.then("Add", 1.0).then("Reciprocal").then("Mul", [1.0, -1.0]).then("Add", [0.0, 1.0])

    def _channel_errors(self, rows: Floats) -> Floats:
        errors = _sizes(self.network(rows).reshape(rows.shape) - rows)
        if self.kind == "relative":
            errors /= np.minimum(_sizes(rows), self.largest) + self.floor
        return errors

    def _overall(self, channel_errors: Floats) -> Floats:
        errors = channel_errors / self.divisors
        return errors.mean(axis=1) if self.kind == "mean" else errors.max(axis=1)


def _sizes(rows: Floats) -> Floats:
    """Each channel's mean absolute value."""
    return np.abs(rows).reshape(len(rows), -1, rows.shape[-1]).mean(axis=1)


def _exported_sizes(x: Tensor) -> Tensor:
    return GlobalPool().export(x.then("Abs"), {}) if len(x.shape) > 1 else x.then("Abs")
