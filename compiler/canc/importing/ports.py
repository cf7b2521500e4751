"""A model's inputs, outputs and classes, which become one array in and one array out."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import onnx
from onnx import TensorProto

from canc.importing.rewriter import tensor_values

_NUMBERS = ("FLOAT", "DOUBLE", "FLOAT16", "BOOL", "INT8", "INT16", "INT32", "INT64", "UINT8", "UINT16", "UINT32")
_LABELS = ("label", "output_label")  # as skl2onnx and onnxmltools name them
_CLASSIFIERS = ("TreeEnsembleClassifier", "LinearClassifier", "SVMClassifier")


class Port(NamedTuple):
    name: str
    shape: tuple[int, ...]


def input_problems(inputs: Sequence[onnx.ValueInfoProto], producer: str) -> Iterator[str]:
    if not inputs:
        yield "it has no input"
    if lost := [repr(value.name) for value in inputs[1:] if producer == "tf2onnx" and "/" in str(value.name)]:
        yield (
            f"Keras left the constants {', '.join(lost)} out of the file, as it does for a Normalization layer "
            "(replace that with Rescaling(1 / std, -mean / std), and export again)"
        )
    for value in inputs:
        tensor = value.type.tensor_type
        if tensor.elem_type not in map(TensorProto.DataType.Value, _NUMBERS):
            yield f"input {value.name!r} is not a tensor of numbers"
        elif not tensor.HasField("shape"):
            yield f"input {value.name!r} has no shape"
        for axis, size in enumerate(tensor.shape.dim):
            is_batch = axis == 0 or "batch" in str(size.dim_param).lower()
            if size.HasField("dim_value") and size.dim_value < 1 and not (is_batch and size.dim_value == -1):
                yield f"axis {axis} of input {value.name!r} has size {size.dim_value}"
            elif not size.HasField("dim_value") and not is_batch:
                yield f"axis {axis} of input {value.name!r} is dynamic (export it with a fixed size there)"


def outputs_and_classes(graph: onnx.GraphProto) -> tuple[list[str], list[str]]:
    """A classifier's label is left out beside its scores, as it is the class with the highest."""
    makers = {name: node for node in graph.node for name in node.output}
    tensors = {tensor.name: tensor for tensor in graph.initializer}
    kept, classes = [], []
    for value in graph.output:
        name = value.name
        for _ in makers:  # bounded, as a damaged graph may have a cycle
            node = makers.get(name, onnx.NodeProto())
            if node.op_type not in ("Identity", "Cast", "Reshape") or not node.input:
                break
            name = node.input[0]
        node = makers.get(name, onnx.NodeProto())
        is_label = value.name in _LABELS and value.type.tensor_type.elem_type in (TensorProto.INT64, TensorProto.STRING)
        if node.op_type in _CLASSIFIERS and name == node.output[0]:
            lists = (field for field in node.attribute if field.name.startswith("classlabels"))
            is_label, classes = True, [_text(label) for field in lists for label in (*field.ints, *field.strings)]
        elif is_label and node.op_type == "ArrayFeatureExtractor" and node.input[:1] and node.input[0] in tensors:
            classes = [_text(label) for label in tensor_values(tensors[node.input[0]]).ravel().tolist()]
        if not is_label or len(graph.output) == 1:
            kept.append(value.name)
    return kept, classes


def _text(label: object) -> str:
    return label.decode(errors="replace") if isinstance(label, bytes) else str(label)
