"""Checking an ONNX model and reducing it to the nodes that compute its output."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import numpy_helper, version_converter

from canc.lower.errors import first_line, refusal
from canc.lower.graphs.operators import (
    STANDARD_DOMAINS,
    full_name,
    is_recurrent,
    is_supported,
    is_tree,
    recurrence_problems,
)

OLDEST_OPSET = 13  # TVM reads some older nodes by the newer definitions, without a word


@dataclass(frozen=True)
class Graph:
    nodes: list[onnx.NodeProto]  # in running order, without Identity or any that the output does not need
    constants: dict[str, NDArray[Any]]
    input: str
    input_shape: tuple[int, ...]
    output: str
    opset: int  # of the standard operators


def read_graph(model: onnx.ModelProto) -> Graph:
    """Raises one ModelError that lists everything that canc cannot lower."""
    graph = model.graph
    inputs = graph_inputs(graph)
    labels = {name for node in graph.node if _is_classifier(node) for name in node.output[:1]}
    outputs = [value for value in graph.output if value.name not in labels]
    nodes = needed_nodes(graph.node, {value.name for value in outputs})

    problems = [*_operator_problems(nodes), *_cast_problems(nodes, {value.name for value in inputs})]
    problems += [*_port_problems("input", inputs), *_port_problems("output", outputs)]
    problems += [problem for value in inputs for problem in _shape_problems(value)]
    if any(name in labels for node in nodes for name in node.input):
        problems.append("a tree classifier's label feeds another node (only its probabilities can)")
    if any(tensor.data_location == onnx.TensorProto.EXTERNAL for tensor in graph.initializer):
        problems.append("its weights are in an external file that was not loaded")
    if problems:
        raise refusal(problems)

    opset = next((entry.version for entry in model.opset_import if entry.domain in STANDARD_DOMAINS), OLDEST_OPSET)
    try:
        onnx.checker.check_model(model, full_check=True)
        if opset < OLDEST_OPSET and not all(is_tree(node) or node.op_type == "Identity" for node in nodes):
            graph = version_converter.convert_version(model, OLDEST_OPSET).graph
            nodes = needed_nodes(graph.node, {outputs[0].name})
        constants = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError, ValueError) as error:
        raise refusal([f"it is not valid ONNX ({first_line(error)})"]) from error
    except (version_converter.ConvertError, RuntimeError) as error:
        raise refusal([f"it cannot be converted from opset {opset} to {OLDEST_OPSET} ({first_line(error)})"]) from error
    nodes, output = _without_identities(_without_constants(nodes, constants), outputs[0].name)
    return Graph(nodes, constants, inputs[0].name, input_shape(inputs[0]), output, max(opset, OLDEST_OPSET))


def _is_classifier(node: onnx.NodeProto) -> bool:
    return is_tree(node) and node.op_type == "TreeEnsembleClassifier"


def needed_nodes(nodes: Sequence[onnx.NodeProto], outputs: set[str]) -> list[onnx.NodeProto]:
    wanted, kept = set(outputs), []
    for node in reversed(nodes):
        if wanted.intersection(node.output):
            wanted.update(_reads(node))
            if is_recurrent(node):
                node = rewired(node, node.input, [name if name in wanted else "" for name in node.output])
            kept.append(node)
    return kept[::-1]


def subgraphs(node: onnx.NodeProto) -> list[onnx.GraphProto]:
    return [field.g for field in node.attribute if field.type == field.GRAPH]


def _reads(node: onnx.NodeProto) -> Iterator[str]:
    yield from filter(None, node.input)
    for graph in subgraphs(node):
        yield from (value.name for value in graph.output)
        yield from (name for inner in graph.node for name in _reads(inner))


def _operator_problems(nodes: Sequence[onnx.NodeProto]) -> Iterator[str]:
    counts = Counter(full_name(node) for node in nodes if not is_supported(node))
    if counts:
        names = (name if count == 1 else f"{name} ({count} nodes)" for name, count in sorted(counts.items()))
        yield f"unsupported operator{'s' if len(counts) > 1 else ''} {', '.join(names)}"
    yield from recurrence_problems(nodes)


def _cast_problems(nodes: Sequence[onnx.NodeProto], inputs: set[str]) -> list[str]:
    """Constants and shapes may have any type, as they fold away. Data may not."""
    data = set(inputs)
    types: set[int] = set()
    for node in nodes:
        if node.op_type != "Shape" and data.intersection(node.input):
            data.update(filter(None, node.output))
            types.update(field.i for field in node.attribute if node.op_type == "Cast" and field.name == "to")
    return [
        f"unsupported operator Cast to {name.lower()}"
        for name, number in onnx.TensorProto.DataType.items()
        if number in types and name not in ("FLOAT", "BOOL", "INT32", "INT64")
    ]


def _port_problems(role: str, values: Sequence[onnx.ValueInfoProto]) -> Iterator[str]:
    if not values:
        yield f"it has no {role} of floats"
    if len(values) > 1:
        yield f"it has {len(values)} {role}s ({', '.join(repr(value.name) for value in values)}) and needs exactly one"
    for value in values:
        if value.type.tensor_type.elem_type != onnx.TensorProto.FLOAT:
            yield f"{role} {value.name!r} is not a float32 tensor"


def _shape_problems(value: onnx.ValueInfoProto) -> Iterator[str]:
    if not value.type.tensor_type.HasField("shape"):
        yield f"input {value.name!r} has no shape"
    for axis, dimension in enumerate(value.type.tensor_type.shape.dim):
        if dimension.HasField("dim_value") and dimension.dim_value < 1:
            yield f"axis {axis} of input {value.name!r} has size {dimension.dim_value}"
        elif axis > 0 and not dimension.HasField("dim_value"):
            yield f"axis {axis} of input {value.name!r} is dynamic (only the leading batch axis may be)"


def _without_constants(nodes: Sequence[onnx.NodeProto], constants: dict[str, NDArray[Any]]) -> list[onnx.NodeProto]:
    """Move the values of Constant nodes into `constants`, where every part of the graph can see them."""
    kept = []
    for node in nodes:
        if node.op_type != "Constant":
            kept.append(node)
            continue
        form, value = node.attribute[0].name, onnx.helper.get_attribute_value(node.attribute[0])
        if form == "value":
            constants[node.output[0]] = numpy_helper.to_array(value)
        elif form.startswith(("value_float", "value_int")):
            constants[node.output[0]] = np.array(value, np.float32 if "float" in form else np.int64)
        else:
            raise refusal([f"unsupported operator Constant with {form}"])
    return kept


def _without_identities(nodes: Sequence[onnx.NodeProto], output: str) -> tuple[list[onnx.NodeProto], str]:
    """Exporters end tree models with Identity, which must not cost an import of TVM."""
    originals: dict[str, str] = {}
    kept = []
    for node in nodes:
        inputs = [originals.get(name, name) for name in node.input]
        if node.op_type == "Identity":
            originals[node.output[0]] = inputs[0]
        else:
            kept.append(rewired(node, inputs, node.output))
    return kept, originals.get(output, output)


def rewired(node: onnx.NodeProto, inputs: Sequence[str], outputs: Sequence[str]) -> onnx.NodeProto:
    copy = onnx.NodeProto()
    copy.CopyFrom(node)
    copy.input[:], copy.output[:] = inputs, outputs
    return copy


def graph_inputs(graph: onnx.GraphProto) -> list[onnx.ValueInfoProto]:
    initialised = {tensor.name for tensor in graph.initializer}
    return [value for value in graph.input if value.name not in initialised]


def input_shape(value: onnx.ValueInfoProto) -> tuple[int, ...]:
    return tuple(max(1, size.dim_value) for size in value.type.tensor_type.shape.dim)
