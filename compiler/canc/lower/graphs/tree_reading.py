"""Reading and checking an ai.onnx.ml tree ensemble node. Where the standard is vague, onnxruntime decides."""

from __future__ import annotations

from collections import defaultdict
from typing import Any

import numpy as np
import onnx

from canc.lower.graphs.trees import Branch, Key, Leaf, NodePool, Transform, TreeGraph, key_bounds
from canc_runtime.errors import ModelError

NodeId = tuple[int, int]  # a tree's ID and the node's ID in it
Weights = dict[NodeId, dict[int, float]]

_CLASSIFIER, _REGRESSOR = "TreeEnsembleClassifier", "TreeEnsembleRegressor"
_TRANSFORMS: dict[str, Transform] = {"NONE": "none", "SOFTMAX": "softmax", "LOGISTIC": "logistic"}
_MODES = (b"LEAF", b"BRANCH_LEQ", b"BRANCH_LT", b"BRANCH_GTE", b"BRANCH_GT", b"BRANCH_EQ", b"BRANCH_NEQ")
_MAX_FLOAT = float(np.finfo(np.float32).max)
_MAX_OUTPUTS = 1 << 16


class _Attributes:
    def __init__(self, node: onnx.NodeProto) -> None:
        self._title = f"{node.op_type} node {node.name!r}" if node.name else f"{node.op_type} node"
        self._by_name = {attribute.name: attribute for attribute in node.attribute}

    def error(self, problem: str) -> ModelError:
        return ModelError(f"the {self._title} {problem}")

    def integer(self, name: str) -> int:
        return int(self._get(name).i)

    def text(self, name: str, default: str) -> str:
        return self._get(name).s.decode(errors="replace") or default

    def integers(self, name: str) -> list[int]:
        return list(self._get(name).ints)

    def strings(self, name: str) -> list[bytes]:
        return list(self._get(name).strings)

    def floats(self, name: str) -> list[float]:
        if (tensor := self._by_name.get(f"{name}_as_tensor")) is None:
            return list(self._get(name).floats)
        try:
            return onnx.numpy_helper.to_array(tensor.t).astype(np.float64).ravel().tolist()
        except (TypeError, ValueError) as error:
            raise self.error(f"has an unreadable {name}_as_tensor: {error}") from error

    def same_length(self, prefix: str, *columns: list[Any]) -> None:
        if len({len(column) for column in columns}) > 1 or not columns[0]:
            raise self.error(f"has {prefix}_* lists that are missing or differ in length")

    def _get(self, name: str) -> onnx.AttributeProto:
        return self._by_name.get(name, onnx.AttributeProto())


class _Trees:
    """The `nodes_*` lists."""

    def __init__(self, attributes: _Attributes) -> None:
        self._error = attributes.error
        self._trees, ids, self._features, self._true, self._false = (
            attributes.integers(f"nodes_{name}")
            for name in ("treeids", "nodeids", "featureids", "truenodeids", "falsenodeids")
        )
        self._modes, values = attributes.strings("nodes_modes"), attributes.floats("nodes_values")
        self._missing = attributes.integers("nodes_missing_value_tracks_true") or [0] * len(ids)
        columns = (self._trees, ids, self._features, self._true, self._false, self._modes, values, self._missing)
        attributes.same_length("nodes", *columns)

        self._ids = list(zip(self._trees, ids, strict=True))
        self.rows = {id: row for row, id in enumerate(self._ids)}
        if len(self.rows) < len(ids):
            raise self._error("has two nodes with the same tree and node IDs")
        if unknown := set(self._modes).difference(_MODES):
            raise self._error(f"has the unsupported branch mode {min(unknown).decode(errors='replace')}")
        is_branch = np.array(self._modes) != b"LEAF"
        if (is_branch & (np.isnan(values) | (np.array(self._features) < 0))).any():
            raise self._error("has a branch with a NaN threshold or a negative feature index")
        self._below, self._at_most = key_bounds(values)

    def always_reach(self, weights: Weights, score: int) -> bool:
        """Whether some tree gives this score a weight in every leaf."""
        leaves = (id for id, mode in zip(self._ids, self._modes, strict=True) if mode == b"LEAF")
        return {id[0] for id in leaves if score not in weights.get(id, ())} != set(self._trees)

    def add_to(self, pool: NodePool, weights: Weights) -> tuple[int, ...]:
        """Returns each tree's root, which is the first of its nodes in the lists."""
        roots: dict[int, int] = {}
        for row, tree in enumerate(self._trees):
            roots.setdefault(tree, row)
        numbers: dict[int, int] = {}
        entered: set[int] = set()
        pending = list(reversed(roots.values()))  # a stack, as trees may be deeper than Python's
        while pending:
            row = pending.pop()
            if row in numbers:
                continue
            if self._modes[row] == b"LEAF":
                own = sorted(weights.get(self._ids[row], {}).items())
                numbers[row] = pool.add(Leaf(tuple(entry for entry in own if entry[1])))
                continue
            true, false = self._child(row, self._true[row]), self._child(row, self._false[row])
            if true in numbers and false in numbers:
                numbers[row] = self._add_branch(pool, row, numbers[true], numbers[false])
            elif row in entered:
                raise self._error(f"has a cycle in tree {self._trees[row]}")
            else:
                entered.add(row)
                pending += [row, false, true]
        for row in set(range(len(self._ids))).difference(numbers):
            tree = self._trees[row]
            if self._modes[row] != b"LEAF" and self._ids[roots[tree]][1] in (self._true[row], self._false[row]):
                raise self._error(f"does not list the root of tree {tree} first")
        return tuple(numbers[row] for row in roots.values())

    def _child(self, row: int, child: int) -> int:
        tree = self._trees[row]
        if (tree, child) not in self.rows:
            raise self._error(f"branches to node {child} of tree {tree}, which does not exist")
        return self.rows[tree, child]

    def _add_branch(self, pool: NodePool, row: int, true: int, false: int) -> int:
        mode, feature, missing_is_true = self._modes[row], self._features[row], bool(self._missing[row])
        below, at_most = self._below[row], self._at_most[row]
        if mode in (b"BRANCH_LEQ", b"BRANCH_LT"):
            threshold = at_most if mode == b"BRANCH_LEQ" else below
            return pool.add(Branch(Key(feature, not missing_is_true), threshold, true, false))
        if mode in (b"BRANCH_GT", b"BRANCH_GTE"):
            threshold = at_most if mode == b"BRANCH_GT" else below
            return pool.add(Branch(Key(feature, missing_is_true), threshold, false, true))
        # Equality is two tests. A NaN differs from everything, so BRANCH_NEQ is true for it whatever the flag says.
        equal, other = (true, false) if mode == b"BRANCH_EQ" else (false, true)
        upper = pool.add(Branch(Key(feature, False), at_most, equal, other))
        return pool.add(Branch(Key(feature, mode == b"BRANCH_EQ" and missing_is_true), below, other, upper))


def declared_outputs(node: onnx.NodeProto) -> int:
    attributes, is_classifier = _Attributes(node), node.op_type == _CLASSIFIER
    if is_classifier:
        scores = len(attributes.integers("classlabels_int64s") or attributes.strings("classlabels_strings"))
    else:
        scores = attributes.integer("n_targets")
    if not 1 + is_classifier <= scores <= _MAX_OUTPUTS:
        raise attributes.error(f"declares {scores} {'class labels' if is_classifier else 'targets'}")
    return scores


def stored_numbers(node: onnx.NodeProto) -> int:
    """Its thresholds and its leaves' weights."""
    attributes = _Attributes(node)
    modes = attributes.strings("nodes_modes")
    return (
        len(modes) - modes.count(b"LEAF") + len(attributes.integers("class_ids") or attributes.integers("target_ids"))
    )


def read_ensemble(node: onnx.NodeProto) -> TreeGraph:
    attributes = _Attributes(node)
    if node.op_type not in (_CLASSIFIER, _REGRESSOR):
        raise attributes.error(f"is not a {_CLASSIFIER} or a {_REGRESSOR}")
    is_classifier = node.op_type == _CLASSIFIER
    scores = declared_outputs(node)
    transform = _TRANSFORMS[_choice(attributes, "post_transform", tuple(_TRANSFORMS))]
    is_average = _choice(attributes, "aggregate_function", ("SUM", "AVERAGE")) == "AVERAGE"

    trees = _Trees(attributes)
    weights = _read_weights(attributes, "class" if is_classifier else "target", trees, scores)
    base = attributes.floats("base_values")
    if is_classifier and scores == 2:
        scores, transform = _two_class_form(attributes, trees, weights, len(base), transform)
        base += [0.0] * (scores - len(base))
    elif scores == 1:
        transform = "none"  # onnxruntime leaves a lone regression target as it is
    zeros = (0.0,) * scores
    if len(base) not in (0, scores):
        raise attributes.error(f"has {len(base)} base values for {scores} outputs")
    if not all(abs(value) <= _MAX_FLOAT for own in (base, *map(dict.values, weights.values())) for value in own):
        raise attributes.error("has a weight or a base value that is not a finite float32")

    pool = NodePool()
    roots = trees.add_to(pool, weights)
    nodes, bases = tuple(pool.numbers), tuple(base) or zeros
    if is_average:
        return TreeGraph(nodes, roots, zeros, len(roots), bases, transform)
    # Boosting libraries start from the base value, where onnxruntime adds it last.
    return TreeGraph(nodes, roots, bases, 1, zeros, transform)


def _choice(attributes: _Attributes, name: str, supported: tuple[str, ...]) -> str:
    value = attributes.text(name, supported[0])
    if value not in supported:
        raise attributes.error(f"has the {name} {value}; canc supports {', '.join(supported)}")
    return value


def _read_weights(attributes: _Attributes, prefix: str, trees: _Trees, scores: int) -> Weights:
    columns = [attributes.integers(f"{prefix}_{name}") for name in ("treeids", "nodeids", "ids")]
    values = attributes.floats(f"{prefix}_weights")
    attributes.same_length(prefix, *columns, values)
    weights: Weights = defaultdict(dict)
    for tree, node, score, value in zip(*columns, values, strict=True):
        if (tree, node) not in trees.rows:
            raise attributes.error(f"has a weight for node {node} of tree {tree}, which does not exist")
        if not 0 <= score < scores:
            raise attributes.error(f"has a weight for {prefix} {score}, but only {scores} outputs")
        own = weights[tree, node]
        own[score] = own.get(score, 0.0) + value
    return weights


def _two_class_form(
    attributes: _Attributes, trees: _Trees, weights: Weights, base_values: int, transform: Transform
) -> tuple[int, Transform]:
    """How many scores a two-class node sums, and how they become two columns."""
    used = {score for own in weights.values() for score in own}
    if used == {0} and base_values <= 1:
        if transform == "logistic":
            return 1, "opposite_logistic"
        is_probability = min(attributes.floats("class_weights")) >= 0
        return 1, "complement" if is_probability else "opposite"
    if base_values <= len(used) - 1 and trees.always_reach(weights, 1):
        return 2, transform
    raise attributes.error(
        "has two classes in a form on which ONNX runtimes disagree; give weights to class 0 alone with at most one "
        "base value, or to both classes in every leaf with none"
    )
