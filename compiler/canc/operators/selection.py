"""Operators that keep some of the features. The others are not read on the device."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated, ClassVar, Literal, Self

from pydantic import Field, model_validator

from canc.language.arguments import Mistake, Share
from canc.language.operator import Transform
from canc.language.types import Features
from canc.operators.transforms import channels, count_for_share, listed, with_width_unknown

if TYPE_CHECKING:
    from canc.export.graph import Graph
    from canc.train.examples import Examples, Session


class DropCorrelated(Transform):
    """Drops each column whose Pearson correlation with an earlier, kept one is above `above`, of either sign."""

    keyword: ClassVar = "drop_correlated"
    above: Annotated[Share, Field(gt=0, lt=1)] = Field(
        default=0.95, description="the correlation past which a column goes"
    )

    def result(self, input: Features) -> Features:
        return with_width_unknown(input)

    def fit(self, train: Examples, validation: Examples, graph: Graph, session: Session) -> None:
        from canc.train.selection import uncorrelated

        width = train.rows.shape[-1]
        kept = uncorrelated(channels(train), self.above)
        dropped = [name for column, name in enumerate(graph.names(width)) if column not in kept]
        session.progress(
            f"drop_correlated kept {len(kept)} of {width} features" + f"; dropped: {listed(dropped)}" * bool(dropped)
        )
        graph.keep(kept, width)


class Select(Transform):
    """Keeps the features that trees find most useful: `count`, `share` of the importance, or all worth their `cost`."""

    keyword: ClassVar = "select"
    needs_classifier: ClassVar = True
    count: Annotated[int, Field(ge=1)] | None = Field(default=None, description="how many features to keep")
    share: Annotated[Share, Field(gt=0)] | None = Field(
        None, description="the share of the importance to keep; 95% unless `count` or `cost` is given"
    )
    cost: Share | None = Field(None, description="the balanced accuracy on validation rows that a feature must add")
    by: Literal["importance", "splits"] = Field(
        default="importance", description="what ranks them: the gain in a forest and in XGBoost, or XGBoost's splits"
    )

    @model_validator(mode="after")
    def _one_size(self) -> Self:
        if sum(size is not None for size in (self.count, self.share, self.cost)) > 1:
            raise Mistake("`count`, `share` and `cost` each say how many features to keep", "give only one of them")
        return self

    def result(self, input: Features) -> Features:
        if len(input.shape) != 1:
            raise Mistake(f"`select` takes one row, and here it gets {input}", "put it ahead of `window` and `grid`")
        return with_width_unknown(input)

    def fit(self, train: Examples, validation: Examples, graph: Graph, session: Session) -> None:
        from canc.train.selection import best_count, importances

        importance = importances(train, self.by == "splits", session.seed)
        ranked = (-importance).argsort(kind="stable").tolist()
        if self.cost is None:
            count, note = self.count or count_for_share(importance[ranked], self.share), ""
        else:
            count, accuracy = best_count(ranked, self.cost, train, validation, session.seed)
            note = f" and a balanced accuracy of {accuracy:.2%} on validation rows"
        kept, names = ranked[:count], graph.names(len(ranked))
        session.progress(
            f"select kept {len(kept)} of {len(ranked)} features, with {importance[kept].sum():.1%} of the "
            f"{self.by}{note}: {listed([names[column] for column in kept], most=40)}"
        )
        graph.keep(sorted(kept), len(ranked))
