"""The ONNX operators that canc lowers. The tests compare each with onnxruntime."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import onnx

STANDARD_DOMAINS = ("", "ai.onnx")
TREE_OPERATORS = frozenset({"TreeEnsembleClassifier", "TreeEnsembleRegressor"})

_ELEMENTWISE = (
    "Relu LeakyRelu Elu Tanh Sigmoid HardSigmoid HardSwish",
    "Add Sub Mul Div Neg Abs Sqrt Exp Log Pow Erf Reciprocal Floor Ceil Min Max Sum Clip",
    "Where IsNaN IsInf Equal Less LessOrEqual Greater GreaterOrEqual And Or Not Cast",
)
_OTHERS = (
    "Gemm MatMul Conv LSTM GRU RNN BatchNormalization LayerNormalization Dropout PRelu Softmax",
    "AveragePool MaxPool GlobalAveragePool GlobalMaxPool ReduceMax ReduceMean ReduceMin ReduceSum",
    "Identity Constant ConstantOfShape Shape Reshape Flatten Squeeze Unsqueeze Transpose",
    "Concat Split Slice Gather GatherElements Pad Expand",
    "QuantizeLinear DequantizeLinear",
)
TENSOR_OPERATORS = frozenset(" ".join([*_ELEMENTWISE, *_OTHERS]).split())

OWN_DOMAIN = "canc"  # of the nodes that lowering makes: Layer, Pool and Truncate
ELEMENTWISE = frozenset([*" ".join(_ELEMENTWISE).split(), "Truncate"])

RECURRENT_ACTIVATIONS = ("sigmoid", "tanh", "relu")
_USUAL_ACTIVATIONS = {"LSTM": ["sigmoid", "tanh", "tanh"], "GRU": ["sigmoid", "tanh"], "RNN": ["tanh"]}
_DIRECTIONS = {b"forward": 1, b"reverse": 1, b"bidirectional": 2}
_PEEPHOLES = 7  # the place of an LSTM's input P


def attributes(node: onnx.NodeProto) -> dict[str, Any]:
    return {attribute.name: onnx.helper.get_attribute_value(attribute) for attribute in node.attribute}


def is_tree(node: onnx.NodeProto) -> bool:
    return node.domain == "ai.onnx.ml" and node.op_type in TREE_OPERATORS


def is_supported(node: onnx.NodeProto) -> bool:
    return is_tree(node) or (node.domain in STANDARD_DOMAINS and node.op_type in TENSOR_OPERATORS)


def is_recurrent(node: onnx.NodeProto) -> bool:
    return node.domain in STANDARD_DOMAINS and node.op_type in _USUAL_ACTIVATIONS


def has_own_kernel(node: onnx.NodeProto) -> bool:
    """Whether its C is written without TVM."""
    return (
        is_tree(node)
        or is_recurrent(node)
        or node.op_type in ("Concat", "Gather", "GatherElements", "Softmax", "Integer", "Lookup")
    )


def recurrent_activations(node: onnx.NodeProto) -> list[str]:
    """Those of the first direction, then those of the second."""
    given = (name for field in node.attribute if field.name == "activations" for name in field.strings)
    return [name.decode(errors="replace").lower() for name in given] or _USUAL_ACTIVATIONS[node.op_type] * _passes(node)


def unsupported_recurrence(node: onnx.NodeProto) -> Iterator[str]:
    """What an LSTM or a GRU asks for that canc has no code for."""
    activations = recurrent_activations(node)
    if not _passes(node):
        yield "an unknown direction"
    elif len(activations) != len(_USUAL_ACTIVATIONS[node.op_type]) * _passes(node):
        yield f"{len(activations)} activations"
    yield from (f"the activation {name!r}" for name in sorted(set(activations).difference(RECURRENT_ACTIVATIONS)))
    yield from (
        field.name for field in node.attribute if field.name == "clip" or (field.name == "input_forget" and field.i)
    )
    if any(node.input[_PEEPHOLES:]):
        yield "peepholes"


def _passes(node: onnx.NodeProto) -> int:
    return _DIRECTIONS.get(next((field.s for field in node.attribute if field.name == "direction"), b"forward"), 0)
