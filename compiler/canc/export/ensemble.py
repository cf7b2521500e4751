"""Writing trees, from whichever library, as one ai.onnx.ml tree ensemble node."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import onnx

from canc.lower.graphs.operators import ML_DOMAIN
from canc.lower.trees.doubles import note_doubles
from canc_runtime.errors import ModelError

Weights = Mapping[int, float]  # what a leaf adds to which scores


class Split(NamedTuple):
    """Values up to the first bound go to `low`, those up to the second to `high`, and so on by turns."""

    feature: int
    bounds: Sequence[float]
    low: Hashable
    high: Hashable
    missing_is_low: bool
    mode: str = "BRANCH_LEQ"


@dataclass(frozen=True)
class Ensemble:
    """`after` is applied to the node's scores in order: each an ONNX operator and its constant, if it has one."""

    node: onnx.NodeProto
    features: int
    after: Sequence[tuple[str, float | None]] = ()


def just_below(value: float) -> float:
    return float(np.nextafter(np.float32(value), np.float32(-np.inf)))


def range_bounds(ranges: Iterable[tuple[float, float]]) -> list[float]:
    """Bounds that send `high` the values above any range's first number and up to its second."""
    bounds: list[float] = []
    for above, most in sorted(set(ranges)):
        bounds[-1:] = [most] if bounds[-1:] == [above] else [*bounds[-1:], above, most]
    return bounds


class EnsembleWriter:
    """Collects trees in the operator's parallel lists."""

    def __init__(self) -> None:
        self._nodes: list[tuple[int, int, str, int, float, int, int, int]] = []
        self._weights: list[tuple[int, int, int, float]] = []
        self._trees = 0

    def add_tree(self, root: Hashable, read: Callable[[Any], Split | Weights]) -> None:
        """Numbers afresh the nodes that the root reaches, as libraries leave pruned ones in their arrays."""
        tree, reached, numbers = self._trees, [root], {root: 0}
        self._trees += 1

        def number(source: Hashable) -> int:
            if source not in numbers:
                numbers[source] = len(reached)
                reached.append(source)
            return numbers[source]

        for node, source in enumerate(reached):
            found = source.split if isinstance(source, _Part) else read(source)
            if isinstance(found, Split):
                bound, sides, missing = _halves(found)
                self._nodes.append((tree, node, found.mode, found.feature, bound, *map(number, sides), missing))  # type: ignore[arg-type]
            else:
                self._nodes.append((tree, node, "LEAF", 0, 0.0, 0, 0, 0))
                self._weights += [(tree, node, score, float(weight)) for score, weight in found.items()]

    def classifier(self, input: str, output: str, classes: Sequence[Any], **attributes: Any) -> onnx.NodeProto:
        """Two classes must be written as one score, under class ID 0.

        In the other forms onnxruntime returns wrong labels, or ignores the second class's weights.
        """
        if np.asarray(classes).dtype.kind in "biuf":
            attributes["classlabels_int64s"] = [int(label) for label in classes]
        else:
            attributes["classlabels_strings"] = [str(label) for label in classes]
        return self._node("TreeEnsembleClassifier", "class", input, [f"{output}_label", output], attributes)

    def boosted(self, input: str, output: str, margins: Sequence[float], classes: Sequence[Any] = ()) -> onnx.NodeProto:
        """A classifier whose scores start at `margins`. One margin stands for two classes."""
        is_binary = len(margins) == 1
        if is_binary and all(weight >= 0 for *_, weight in self._weights):
            # Otherwise onnxruntime takes the margin for a probability when it picks the label.
            self.add_tree(0, lambda _: {0: -float(np.finfo(np.float32).tiny)})
        return self.classifier(
            input,
            output,
            classes if len(classes) else range(len(margins) + is_binary),
            base_values=[float(margin) for margin in margins],
            post_transform="LOGISTIC" if is_binary else "SOFTMAX",
        )

    def with_doubles(
        self, node: onnx.NodeProto, start: Sequence[float], divisor: int = 1, cut: float = 0.0
    ) -> onnx.NodeProto:
        """For a library that sums these trees as doubles, so that near ties go its way. `node` has the same trees."""
        note_doubles(node, self._weights, start, divisor, cut)
        return node

    def regressor(self, input: str, output: str, bases: Sequence[float], **attributes: Any) -> onnx.NodeProto:
        attributes |= {"n_targets": len(bases), "base_values": [float(base) for base in bases]}
        return self._node("TreeEnsembleRegressor", "target", input, [output], attributes)

    def _node(self, kind: str, prefix: str, input: str, outputs: list[str], settings: dict[str, Any]) -> onnx.NodeProto:
        if not self._weights:
            raise ModelError("the model has no trees; train it for at least one round")
        lists: dict[str, list[Any]] = {}
        for names, rows in ((_NODE_LISTS, self._nodes), (_WEIGHT_LISTS, self._weights)):
            for name, values in zip(names, zip(*rows, strict=True), strict=True):
                lists[f"{'nodes' if rows is self._nodes else prefix}_{name}"] = list(values)
        node = onnx.helper.make_node(kind, [input], outputs, domain=ML_DOMAIN, **settings)
        for name, column in lists.items():  # make_node would check the type of every element
            field = node.attribute.add(name=name)
            if isinstance(column[0], str):
                field.type, field.strings[:] = field.STRINGS, map(str.encode, column)
            elif name.endswith(("values", "weights")):
                field.type, field.floats[:] = field.FLOATS, column
            else:
                field.type, field.ints[:] = field.INTS, column
        return node


_NODE_LISTS = (
    *("treeids", "nodeids", "modes", "featureids", "values"),
    *("truenodeids", "falsenodeids", "missing_value_tracks_true"),
)
_WEIGHT_LISTS = ("treeids", "nodeids", "ids", "weights")


@dataclass(frozen=True, eq=False)
class _Part:
    """Some of the bounds of a split that has several."""

    split: Split


def _halves(split: Split) -> tuple[float, tuple[Hashable, Hashable], int]:
    """The middle bound, what lies on its two sides, and whether NaN takes the first. Both children are shared."""
    if len(split.bounds) == 1:
        return float(split.bounds[0]), (split.low, split.high), int(split.missing_is_low)
    if not split.bounds:
        return np.inf, (split.low, split.high), int(split.missing_is_low)
    middle = len(split.bounds) // 2
    lower, upper = split._replace(bounds=split.bounds[:middle]), split._replace(bounds=split.bounds[middle + 1 :])
    if middle % 2 == 0:
        upper = upper._replace(low=split.high, high=split.low, missing_is_low=not split.missing_is_low)
    return float(split.bounds[middle]), (_Part(lower), _Part(upper) if upper.bounds else upper.low), 1
