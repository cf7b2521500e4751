"""The ONNX operators that canc lowers. The tests compare each with onnxruntime."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import onnx

STANDARD_DOMAINS = ("", "ai.onnx")
ML_DOMAIN, ML_OPSET = "ai.onnx.ml", 3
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

OWN_DOMAIN = "canc"  # of the nodes that lowering makes
ELEMENTWISE = frozenset([*" ".join(_ELEMENTWISE).split(), "Truncate"])

POOLS = ("MaxPool", "AveragePool", "GlobalMaxPool", "GlobalAveragePool")
ARITHMETIC = {"Add": np.add, "Sub": np.subtract, "Mul": np.multiply, "Div": np.divide}
_RECURRENT_ACTIVATIONS = ("sigmoid", "tanh", "relu")
_USUAL_ACTIVATIONS = {"LSTM": ["sigmoid", "tanh", "tanh"], "GRU": ["sigmoid", "tanh"], "RNN": ["tanh"]}
RECURRENT_OPERATORS = frozenset(_USUAL_ACTIVATIONS)
_DIRECTIONS = {b"forward": 1, b"reverse": 1, b"bidirectional": 2}
_PEEPHOLES = 7  # the place of an LSTM's input P


def attributes(node: onnx.NodeProto) -> dict[str, Any]:
    return {attribute.name: onnx.helper.get_attribute_value(attribute) for attribute in node.attribute}


def full_name(node: onnx.NodeProto) -> str:
    return f"{node.op_type}" if node.domain in STANDARD_DOMAINS else f"{node.domain}.{node.op_type}"


def is_elementwise(node: onnx.NodeProto) -> bool:
    return node.op_type in ELEMENTWISE and node.domain in STANDARD_DOMAINS


def is_tree(node: onnx.NodeProto) -> bool:
    return node.domain == ML_DOMAIN and node.op_type in TREE_OPERATORS


def is_supported(node: onnx.NodeProto) -> bool:
    return is_tree(node) or (node.domain in STANDARD_DOMAINS and node.op_type in TENSOR_OPERATORS)


def is_recurrent(node: onnx.NodeProto) -> bool:
    return node.domain in STANDARD_DOMAINS and node.op_type in RECURRENT_OPERATORS


def recurrent_activations(node: onnx.NodeProto) -> list[str]:
    """Those of the first direction, then those of the second."""
    given = (name for field in node.attribute if field.name == "activations" for name in field.strings)
    return [name.decode(errors="replace").lower() for name in given] or _USUAL_ACTIVATIONS[node.op_type] * _passes(node)


def recurrence_problems(nodes: Iterable[onnx.NodeProto]) -> list[str]:
    """What their LSTMs and GRUs ask for that canc has no code for."""
    forms = ((node.op_type, form) for node in filter(is_recurrent, nodes) for form in _unsupported_forms(node))
    return [f"unsupported {operator} with {form}" for operator, form in dict.fromkeys(forms)]


def _unsupported_forms(node: onnx.NodeProto) -> Iterator[str]:
    activations = recurrent_activations(node)
    if not _passes(node):
        yield "an unknown direction"
    elif len(activations) != len(_USUAL_ACTIVATIONS[node.op_type]) * _passes(node):
        yield f"{len(activations)} activations"
    yield from (f"the activation {name!r}" for name in sorted(set(activations).difference(_RECURRENT_ACTIVATIONS)))
    yield from (
        field.name for field in node.attribute if field.name == "clip" or (field.name == "input_forget" and field.i)
    )
    if any(node.input[_PEEPHOLES:]):
        yield "peepholes"


def _passes(node: onnx.NodeProto) -> int:
    return _DIRECTIONS.get(next((field.s for field in node.attribute if field.name == "direction"), b"forward"), 0)
