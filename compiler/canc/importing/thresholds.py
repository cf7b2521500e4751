"""Folding into a tree ensemble's tests the scalers, imputers and choices of columns before it. No decision changes."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper

from canc.importing.rewriter import Rewriter
from canc.lower.graphs.operators import ARITHMETIC, attributes

_INFINITY = 0x7F800000  # its bits
_MISSING = "nodes_missing_value_tracks_true"


def absorb_preprocessing(b: Rewriter, tree: onnx.NodeProto) -> None:
    if tree.input[0] not in b.makers:
        return
    lists, x = attributes(tree), tree.input[0]
    modes, features = np.array(lists.get("nodes_modes", [])), np.array(lists.get("nodes_featureids", []), np.int64)
    bounds, missing = np.array(lists.get("nodes_values", []), np.float32), lists.get(_MISSING) or [0] * len(modes)
    if not 0 < len(modes) == len(features) == len(bounds) == len(missing) or len(b.shapes[x]) != 2:
        return
    is_strict, is_test = modes == b"BRANCH_LT", modes != b"LEAF"
    features, bounds = features * is_test, np.where(is_test, bounds, np.float32(0))
    is_usual = (
        (is_strict | (modes == b"BRANCH_LEQ")) & (bounds > -np.inf) & (features >= 0) & (features < b.shapes[x][1])
    )
    if (is_test & ~is_usual).any():
        return

    with np.errstate(all="ignore"):
        bounds = np.where(is_strict, np.nextafter(bounds, np.float32(-np.inf)), bounds)
        while (node := b.makers.get(x)) is not None:
            base, places = b.view(x)
            if base != x and b.shapes[base] == (1, b.size(base)) and len(places) == 1:
                x, features = base, places[0, features]
            elif (step := _rising_step(b, node, features)) is not None:
                x, bounds = node.input[0], _greatest_below(step, bounds)
            elif (fills := _fills(b, node)) is not None:
                x, missing = node.input[2], (fills[features] <= bounds).astype(int).tolist()
            else:
                break
    if x != tree.input[0]:
        tree.input[0] = x
        changed = {"nodes_featureids": features.tolist(), "nodes_values": bounds.tolist(), _MISSING: missing}
        changed["nodes_modes"] = np.where(is_test, b"BRANCH_LEQ", b"LEAF").tolist()
        for field in [field for field in tree.attribute if field.name in changed]:
            tree.attribute.remove(field)
        tree.attribute.extend(helper.make_attribute(name, values) for name, values in changed.items())


def _of_each_column(b: Rewriter, value: str, data: str, result: str) -> NDArray[Any] | None:
    values, shape = b.constants.get(value), b.shapes[result]
    if values is None or b.shapes[data] != shape or values.dtype != np.float32 or not np.isfinite(values).all():
        return None
    return np.broadcast_to(values.ravel(), shape[1:]) if values.size in (1, *values.shape[-1:]) else None


def _rising_step(b: Rewriter, node: onnx.NodeProto, features: NDArray[Any]) -> Callable[[Any], Any] | None:
    """What the node does to each test's feature, if that keeps the order of floats and makes no NaN."""
    if node.op_type not in ARITHMETIC:
        return None
    constants = _of_each_column(b, node.input[1], node.input[0], node.output[0])
    if constants is None or (node.op_type in ("Mul", "Div") and (constants <= 0).any()):
        return None
    own = constants[features]
    return lambda x: ARITHMETIC[node.op_type](x, own)


def _fills(b: Rewriter, node: onnx.NodeProto) -> NDArray[Any] | None:
    test = b.maker(node.input[0], "IsNaN") if node.op_type == "Where" else None
    if test is None or test.input[0] != node.input[2]:
        return None
    return _of_each_column(b, node.input[1], node.input[2], node.output[0])


def _greatest_below(step: Callable[[Any], Any], bounds: NDArray[np.float32]) -> NDArray[np.float32]:
    """The greatest float32 that the step takes to at most each bound, by bisection over all floats in order."""

    def floats(ranks: NDArray[np.int64]) -> NDArray[np.float32]:
        return np.copysign(np.abs(ranks).astype(np.int32).view(np.float32), ranks.astype(np.float32))

    low, high = np.full(len(bounds), -_INFINITY), np.full(len(bounds), _INFINITY + 1)
    for _ in range(32):
        middle = (low + high) // 2
        passes = step(floats(middle)) <= bounds
        low, high = np.where(passes, middle, low), np.where(passes, high, middle)
    return floats(low)
