"""Operators that fill, rescale or project features, with constants fitted on the training rows."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated, ClassVar, Literal, Self

from pydantic import Field, model_validator

from canc.language.arguments import Mistake, Share
from canc.language.operator import Transform
from canc.language.types import Features
from canc_runtime.errors import ModelError

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

    from canc.export.graph import Graph
    from canc.train.examples import Examples, Session


class Impute(Transform):
    """Fills missing values with the column's mean or median, or with zero."""

    keyword: ClassVar = "impute"
    strategy: Literal["mean", "median", "zero"] = Field(default="mean", description="what fills a missing value")

    def result(self, input: Features) -> Features:
        return replace(input, missing=False)

    def fit(self, train: Examples, validation: Examples, graph: Graph, session: Session) -> None:
        _fill_missing(channels(train), self.strategy, graph)


class Clean(Transform):
    """Drops constant columns, gives an infinite value its column's training extreme, and fills missing values."""

    keyword: ClassVar = "clean"
    strategy: Literal["mean", "median", "zero"] = Field(default="median", description="what fills a missing value")

    def result(self, input: Features) -> Features:
        return replace(with_width_unknown(input), missing=False)

    def fit(self, train: Examples, validation: Examples, graph: Graph, session: Session) -> None:
        import numpy as np

        rows = channels(train)
        finite = np.where(np.isfinite(rows), rows, np.nan)
        least, greatest = np.fmin.reduce(finite), np.fmax.reduce(finite)
        varies = least < greatest
        if not varies.any():
            raise ModelError("every feature is constant in the training data, so `clean` leaves none")
        names = np.array(graph.names(len(varies)))
        constant = f"; constant: {listed(names[~varies])}" if not varies.all() else ""
        session.progress(
            f"clean kept {varies.sum()} of {len(varies)} features, with {np.isnan(rows[:, varies]).sum():,} missing "
            f"and {np.isinf(rows[:, varies]).sum():,} infinite values replaced{constant}"
        )
        graph.keep(np.flatnonzero(varies).tolist(), len(varies))
        largest = np.finfo(np.float32).max
        for beyond, bound, extreme in (("Greater", largest, greatest), ("Less", -largest, least)):
            values = graph.value
            graph.add("Where", graph.add(beyond, values, bound), extreme[varies], values)
        _fill_missing(finite[:, varies], self.strategy, graph)


class MinMax(Transform):
    """Maps each column's training range to 0..1."""

    keyword: ClassVar = "minmax"

    def result(self, input: Features) -> Features:
        return replace(input, scaled=True)

    def fit(self, train: Examples, validation: Examples, graph: Graph, session: Session) -> None:
        from sklearn.preprocessing import MinMaxScaler

        scaler = MinMaxScaler().fit(_with_a_value_in_each_column(channels(train)))
        graph.add("Mul", graph.add("Sub", graph.value, scaler.data_min_), scaler.scale_)


class Standardize(Transform):
    """Gives each column a mean of 0 and a standard deviation of 1 on the training rows."""

    keyword: ClassVar = "standardize"

    def result(self, input: Features) -> Features:
        return replace(input, scaled=True)

    def fit(self, train: Examples, validation: Examples, graph: Graph, session: Session) -> None:
        from sklearn.preprocessing import StandardScaler

        scaler = StandardScaler().fit(_with_a_value_in_each_column(channels(train)))
        graph.add("Mul", graph.add("Sub", graph.value, scaler.mean_), 1 / scaler.scale_)


class Quantile(Transform):
    """Maps each value to its rank among the column's training values, from 0 to 1."""

    keyword: ClassVar = "quantile"
    quantiles: Annotated[int, Field(ge=2, le=4096)] = Field(
        128, description="how many are kept; each takes 8 bytes of flash a column"
    )

    def result(self, input: Features) -> Features:
        return replace(input, scaled=True)

    def fit(self, train: Examples, validation: Examples, graph: Graph, session: Session) -> None:
        from sklearn.preprocessing import QuantileTransformer

        from canc.export.quantiles import export_quantiles

        rows = _with_a_value_in_each_column(_two_or_more(channels(train), self.keyword))
        transformer = QuantileTransformer(n_quantiles=min(self.quantiles, len(rows)), subsample=None)
        export_quantiles(transformer.fit(rows), graph)


class Pca(Transform):
    """Projects onto the first `count` principal components, or onto the fewest that hold `share` of the variance."""

    keyword: ClassVar = "pca"
    count: Annotated[int, Field(ge=1)] | None = Field(default=None, description="how many components to keep")
    share: Annotated[Share, Field(gt=0)] | None = Field(
        None, description="the share of the variance to keep; 95% unless `count` is given"
    )
    standardize: bool = Field(True, description="whether each column first gets a variance of 1")

    @model_validator(mode="after")
    def _one_size(self) -> Self:
        if self.count and self.share:
            raise Mistake("`count` and `share` both say how many components to keep", "remove one of them")
        return self

    def result(self, input: Features) -> Features:
        if input.missing:
            raise Mistake("`pca` cannot take missing values", "put `clean() |>` or `impute() |>` in front")
        return replace(with_width_unknown(input), scaled=False)

    def fit(self, train: Examples, validation: Examples, graph: Graph, session: Session) -> None:
        import numpy as np
        from sklearn.decomposition import PCA
        from sklearn.preprocessing import StandardScaler

        rows = _two_or_more(channels(train), self.keyword)
        if not np.ptp(rows, axis=0).any():
            raise ModelError("every feature is constant in the training data, so `pca` has no direction to find")
        scaler = StandardScaler(with_std=self.standardize)
        model = PCA(svd_solver="covariance_eigh").fit(scaler.fit_transform(rows.astype(np.float64)))
        shares = model.explained_variance_ratio_
        count = min(self.count or count_for_share(shares, self.share), len(shares))
        session.progress(
            f"pca kept {count} components of {rows.shape[1]} features, with {shares[:count].sum():.1%} of the variance"
        )
        weights = model.components_[:count] / (scaler.scale_ if self.standardize else 1)
        graph.add("MatMul", graph.add("Sub", graph.value, scaler.mean_), weights.T)
        graph.rename([f"component {n + 1}" for n in range(count)])


def listed(names: Iterable[str], most: int = 8) -> str:
    every = list(names)
    return ", ".join(every[:most]) + f" and {len(every) - most} more" * (len(every) > most)


def with_width_unknown(input: Features) -> Features:
    return replace(input, shape=(*input.shape[:-1], None))


def count_for_share(falling: NDArray[np.float64], share: float | None) -> int:
    """How many of these parts it takes to reach a share of their total, by default 95%."""
    totals = falling.cumsum()
    return 1 + int((totals < ((share or 0.95) - 1e-9) * totals[-1]).sum())


def _fill_missing(rows: NDArray[np.float32], strategy: str, graph: Graph) -> None:
    from sklearn.impute import SimpleImputer

    strategy = "constant" if strategy == "zero" else str(strategy)
    fill = SimpleImputer(strategy=strategy, fill_value=0, keep_empty_features=True).fit(rows).statistics_
    values = graph.value
    graph.add("Where", graph.add("IsNaN", values), fill, values)


def _two_or_more(rows: NDArray[np.float32], keyword: str) -> NDArray[np.float32]:
    if len(rows) < 2:
        raise ModelError(f"`{keyword}` needs at least two training rows")
    return rows


def channels(train: Examples) -> NDArray[np.float32]:
    """Every step of a window shares one scale."""
    return train.rows.reshape(-1, train.rows.shape[-1])


def _with_a_value_in_each_column(rows: NDArray[np.float32]) -> NDArray[np.float32]:
    """A column that training never filled would get a scale of NaN."""
    import numpy as np

    return np.where(np.isnan(rows).all(axis=0), np.float32(0), rows)
