"""Rules for the ai.onnx.ml operators that skl2onnx and onnxmltools write. Where ONNX is vague, onnxruntime decides."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto

from canc.export.ensemble import EnsembleWriter, Split, Weights, range_bounds
from canc.importing.rewriter import Rewriter, Rule, tensor_values
from canc.lower.errors import refusal
from canc.lower.graphs.operators import attributes
from canc.lower.graphs.trees import round_down

_TRANSFORMS = {b"NONE": "Identity", b"SOFTMAX": "Softmax", b"LOGISTIC": "Sigmoid"}
_LEQ, _LT, _GTE, _GT, _EQ, _NEQ, _MEMBER = range(7)  # TreeEnsemble's modes
_AVERAGE, _SUM = range(2)
_MOST_TARGETS = 1 << 16


def _floats(b: Rewriter, x: str) -> str:
    return b("Cast", x, to=TensorProto.FLOAT)


def _transformed(b: Rewriter, scores: str, transform: bytes) -> str:
    if transform not in _TRANSFORMS:
        raise refusal([f"unsupported post_transform {transform.decode(errors='replace')!r}"])
    return b(_TRANSFORMS[transform], scores)


def _linear(b: Rewriter, x: str, weights: Any, intercepts: Any) -> str:
    rows = b.shaped(_floats(b, x), (-1, b.shapes[x][-1]))
    return b("Add", b("MatMul", rows, weights.T), np.array(intercepts, np.float32))


def _linear_classifier(
    b: Rewriter, x: str, coefficients: Sequence[float], intercepts: Sequence[float] = (0,), **settings: Any
) -> list[str]:
    weights, numbers = np.reshape(coefficients, (-1, b.shapes[x][-1])), settings.get("classlabels_ints", [])
    if len(weights) == 1 and len(numbers or settings["classlabels_strings"]) == 2:
        weights, intercepts = np.vstack([-weights, weights]), [-intercepts[0], intercepts[0]]
    scores = _linear(b, x, weights, intercepts)
    return [b.label(scores, numbers), _transformed(b, scores, settings.get("post_transform", b"NONE"))]


def _linear_regressor(
    b: Rewriter, x: str, coefficients: Sequence[float], intercepts: Sequence[float] = (0,), **settings: Any
) -> str:
    scores = _linear(b, x, np.reshape(coefficients, (settings.get("targets", 1), -1)), intercepts)
    return _transformed(b, scores, settings.get("post_transform", b"NONE"))


def _imputer(b: Rewriter, x: str, **settings: Any) -> str:
    kind = "float" if b.types[x].kind == "f" else "int64"
    replaced = settings.get(f"replaced_value_{kind}", 0.0 if kind == "float" else 0)
    is_missing = b("IsNaN", x) if np.isnan(replaced) else b("Equal", x, replaced)
    return b("Where", is_missing, settings[f"imputed_value_{kind}s"], x)


def _normalizer(b: Rewriter, x: str, norm: bytes = b"MAX") -> str:
    if norm == b"L1" and (softmax := b.maker(x, "Softmax")) and attributes(softmax).get("axis", -1) == -1:
        return x
    x = _floats(b, x)
    size = b.reduce({b"L1": "ReduceL1", b"L2": "ReduceL2", b"MAX": "ReduceMax"}[norm], x, [-1])
    return b("Div", x, b("Where", b("Equal", size, 0.0), 1.0, size))


def _columns(b: Rewriter, x: str, indexes: str) -> str:
    picked = b("Gather", x, b.shaped(indexes, [-1]), axis=-1)
    return b.shaped(picked, (1, -1)) if len(b.shapes[x]) == 1 else picked


def _one_hot(b: Rewriter, x: str, cats_int64s: Sequence[int] = (), **_: Any) -> str:
    """An unknown category gives zeros."""
    if not cats_int64s:
        raise refusal(["its OneHotEncoder reads text; give the model numbers, and encode the text before it"])
    codes = b.shaped(b("Cast", x, to=TensorProto.INT64), (*b.shapes[x], 1))
    return _floats(b, b("Equal", codes, cats_int64s))


def _label_encoder(b: Rewriter, x: str, **settings: Any) -> str:
    lists = {
        name.partition("_")[0]: np.array(tensor_values(value) if name.endswith("tensor") else value)
        for name, value in settings.items()
        if name.startswith(("keys_", "values_"))
    }
    keys, values = lists["keys"], lists["values"]
    if keys.dtype.kind not in "if" or values.dtype.kind not in "if":
        raise refusal(["its LabelEncoder reads or writes text; give the model numbers, and encode the text before it"])
    default = settings.get("default_float", -0.0) if values.dtype.kind == "f" else settings.get("default_int64", -1)
    default = tensor_values(settings["default_tensor"]).item() if "default_tensor" in settings else default
    column, keys = b.shaped(_floats(b, x), (*b.shapes[x], 1)), keys.astype(np.float32)
    matches = b("Equal", column, keys)
    if np.isnan(keys).any():
        matches = b("Or", matches, b("And", b("IsNaN", column), np.isnan(keys)))
    place = b.reduce("ReduceMax", b("Where", matches, np.arange(1.0, len(keys) + 1), 0.0), [-1], keepdims=0)
    return b("Gather", np.array([default, *values], values.dtype), b("Cast", place, to=TensorProto.INT64))


def _tree_ensemble(b: Rewriter, x: str, **settings: Any) -> str:
    """The operator of ai.onnx.ml 5, as the older regressor."""
    lists = {name: tensor_values(v).tolist() if isinstance(v, TensorProto) else v for name, v in settings.items()}
    aggregate, transform = lists.get("aggregate_function", _SUM), lists.get("post_transform", 0)
    if aggregate not in (_AVERAGE, _SUM) or not 0 < lists["n_targets"] <= _MOST_TARGETS:
        raise refusal(["its TreeEnsemble takes a minimum or a maximum, or has no targets or over 65,536"])
    listed = np.array(lists.get("membership_values", []), np.float64)
    sets = iter(np.split(listed, np.flatnonzero(np.isnan(listed))))
    members = {node: next(sets, listed[:0]) for node, mode in enumerate(lists["nodes_modes"]) if mode == _MEMBER}

    def read(source: tuple[int, int]) -> Split | Weights:
        is_leaf, node = source
        if is_leaf:
            return {lists["leaf_targetids"][node]: lists["leaf_weights"][node]}
        true, false = ((lists[f"nodes_{s}leafs"][node], lists[f"nodes_{s}nodeids"][node]) for s in ("true", "false"))
        mode, values = lists["nodes_modes"][node], members.get(node, np.array(lists["nodes_splits"][node : node + 1]))
        values = values[~np.isnan(values)]
        below, most = round_down(np.nextafter(values, -np.inf)).tolist(), round_down(values).tolist()
        if mode in (_EQ, _NEQ, _MEMBER):
            bounds = range_bounds(zip(below, most, strict=True))
        else:
            bounds = most if mode in (_LEQ, _GT) else below
        tracked = lists.get("nodes_missing_value_tracks_true")
        missing = true if mode == _NEQ or (tracked and tracked[node]) else false
        low, high = (true, false) if mode in (_LEQ, _LT, _NEQ) else (false, true)
        return Split(lists["nodes_featureids"][node], bounds, low, high, missing == low)

    writer = EnsembleWriter()
    for root in lists["tree_roots"]:
        writer.add_tree((0, root), read)
    function = "SUM" if aggregate == _SUM else "AVERAGE"
    scores = add_ensemble(b, writer.regressor("x", "y", [0] * lists["n_targets"], aggregate_function=function), x)
    return _transformed(b, scores, [*_TRANSFORMS, b"SOFTMAX_ZERO", b"PROBIT"][transform])


def add_ensemble(b: Rewriter, node: onnx.NodeProto, x: str) -> str:
    node.name, names = b.layer, {node.input[0]: x}
    b.run([node], names)
    return names[node.output[-1]]


RULES: dict[str, Rule] = {
    "ZipMap": lambda b, x, **_: x,
    "Scaler": lambda b, x, offset=(0.0,), scale=(1.0,): b("Mul", b("Sub", _floats(b, x), offset), scale),
    "Binarizer": lambda b, x, threshold=0.0: _floats(b, b("Greater", _floats(b, x), threshold)),
    "Imputer": _imputer,
    "Normalizer": _normalizer,
    "ArrayFeatureExtractor": _columns,
    "FeatureVectorizer": lambda b, *xs, **_: b("Concat", *(b("Flatten", _floats(b, x)) for x in xs), axis=1),
    "OneHotEncoder": _one_hot,
    "LabelEncoder": _label_encoder,
    "LinearClassifier": _linear_classifier,
    "LinearRegressor": _linear_regressor,
    "TreeEnsemble": _tree_ensemble,
}
