"""The ONNX operators that canc lowers. The tests compare each with onnxruntime."""

from __future__ import annotations

import onnx

STANDARD_DOMAINS = ("", "ai.onnx")
TREE_OPERATORS = frozenset({"TreeEnsembleClassifier", "TreeEnsembleRegressor"})

_FAMILIES = (
    "Gemm MatMul Conv BatchNormalization LayerNormalization Dropout",
    "AveragePool MaxPool GlobalAveragePool GlobalMaxPool ReduceMax ReduceMean ReduceMin ReduceSum",
    "Relu LeakyRelu PRelu Elu Tanh Sigmoid HardSigmoid HardSwish Softmax",
    "Add Sub Mul Div Neg Abs Sqrt Exp Reciprocal Floor Ceil Min Max Sum Clip",
    "Where IsNaN Equal Less LessOrEqual Greater GreaterOrEqual And Or Not Cast",
    "Identity Constant Shape Reshape Flatten Squeeze Unsqueeze Transpose Concat Split Slice Gather Pad Expand",
)
TENSOR_OPERATORS = frozenset(operator for family in _FAMILIES for operator in family.split())


def is_tree(node: onnx.NodeProto) -> bool:
    return node.domain == "ai.onnx.ml" and node.op_type in TREE_OPERATORS


def is_supported(node: onnx.NodeProto) -> bool:
    return is_tree(node) or (node.domain in STANDARD_DOMAINS and node.op_type in TENSOR_OPERATORS)
