"""scikit-learn's uniform quantile transform as a binary search, in operators that give the same bits everywhere."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import onnx

from canc.export.graph import Graph
from canc_runtime.errors import ModelError

if TYPE_CHECKING:
    from numpy.typing import NDArray
    from sklearn.preprocessing import QuantileTransformer

_MOST_KNOTS = 1 << 24  # places in the table are floats
_BEYOND = float(np.finfo(np.float32).max)


def export_quantiles(transformer: QuantileTransformer, graph: Graph) -> None:
    """Each knot takes 8 bytes: its value, and the result on it, which for a tie is the middle of the tied ranks."""
    knots = np.maximum.accumulate(transformer.quantiles_.astype(np.float32))
    count, columns = knots.shape
    if (count + 1) * columns > _MOST_KNOTS:
        raise ModelError(f"{count:,} quantiles of {columns:,} features would take over 128 MiB; use fewer")
    # A column ends in a knot past every value, so that each real one has a successor.
    values = graph.constant(_table(knots, _BEYOND))
    results = _table(transformer.transform(knots), 1)
    starts = np.arange(columns, dtype=np.float32) * (count + 1)

    def index(place: str) -> str:
        return graph.add("Cast", place, to=onnx.TensorProto.INT64)

    x = graph.add("Max", graph.value, knots[0])
    # `place` ends at the last knot that is at most x.
    place = graph.add("Where", graph.add("LessOrEqual", knots[count // 2], x), starts + count // 2, starts)
    while (count := count - count // 2) > 1:
        further = graph.add("Add", place, count // 2)
        place = graph.add(
            "Where", graph.add("LessOrEqual", graph.add("Gather", values, index(further)), x), further, place
        )

    below = graph.add("Gather", values, index(place))
    above = graph.add("Gather", values, index(graph.add("Add", place, 1)))
    part = graph.add("Div", graph.add("Sub", x, below), graph.add("Sub", above, below))
    rank = graph.add("Add", graph.add("Sub", place, starts), part)
    between = graph.add("Min", graph.add("Mul", rank, 1 / (len(knots) - 1)), 1)
    graph.add("Where", graph.add("Equal", x, below), graph.add("Gather", results, index(place)), between)


def _table(by_knot: NDArray[np.float32], last: float) -> NDArray[np.float32]:
    return np.pad(by_knot, [(0, 1), (0, 0)], constant_values=last).T.ravel()
