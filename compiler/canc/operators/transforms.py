"""Operators that rescale or fill features, with constants fitted on the training rows."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, ClassVar, Literal

from canc.language.operator import Transform
from canc.language.types import Features

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

    from canc.export.graph import Graph
    from canc.train.examples import Examples, Session


class Impute(Transform):
    """Fills missing values with the column's mean or median, or with zero."""

    keyword: ClassVar = "impute"
    strategy: Literal["mean", "median", "zero"] = "mean"

    def result(self, input: Features) -> Features:
        return replace(input, missing=False)

    def fit(self, train: Examples, validation: Examples, graph: Graph, session: Session) -> None:
        from sklearn.impute import SimpleImputer

        strategy = "constant" if self.strategy == "zero" else str(self.strategy)
        fill = (
            SimpleImputer(strategy=strategy, fill_value=0, keep_empty_features=True).fit(_channels(train)).statistics_
        )
        values = graph.value
        graph.add("Where", graph.add("IsNaN", values), fill, values)


class MinMax(Transform):
    """Maps each column's training range to 0..1."""

    keyword: ClassVar = "minmax"

    def result(self, input: Features) -> Features:
        return replace(input, scaled=True)

    def fit(self, train: Examples, validation: Examples, graph: Graph, session: Session) -> None:
        from sklearn.preprocessing import MinMaxScaler

        scaler = MinMaxScaler().fit(_with_a_value_in_each_column(_channels(train)))
        graph.add("Mul", graph.add("Sub", graph.value, scaler.data_min_), scaler.scale_)


class Standardize(Transform):
    """Gives each column a mean of 0 and a standard deviation of 1 on the training rows."""

    keyword: ClassVar = "standardize"

    def result(self, input: Features) -> Features:
        return replace(input, scaled=True)

    def fit(self, train: Examples, validation: Examples, graph: Graph, session: Session) -> None:
        from sklearn.preprocessing import StandardScaler

        scaler = StandardScaler().fit(_with_a_value_in_each_column(_channels(train)))
        graph.add("Mul", graph.add("Sub", graph.value, scaler.mean_), 1 / scaler.scale_)


def _channels(train: Examples) -> NDArray[np.float32]:
    """Every step of a window shares one scale."""
    return train.rows.reshape(-1, train.rows.shape[-1])


def _with_a_value_in_each_column(rows: NDArray[np.float32]) -> NDArray[np.float32]:
    """A column that training never filled would get a scale of NaN."""
    import numpy as np

    return np.where(np.isnan(rows).all(axis=0), np.float32(0), rows)
