"""Lowering a whole ONNX model: each tree ensemble by itself, and each run of tensor operators together."""

from __future__ import annotations

import itertools
import math
import re

import onnx

from canc.lower.c_file import write_c
from canc.lower.graph import read_graph, refusal
from canc.lower.lowered import LoweredModel
from canc.lower.operators import is_recurrent, is_tree
from canc.lower.program import Call, Program, Tensor
from canc.lower.recurrent import lower_recurrent
from canc.lower.static import make_static
from canc.lower.trees import lower_ensemble
from canc_runtime.errors import ModelError
from canc_targets.target import Target


def lower_model(model: onnx.ModelProto, name: str, target: Target) -> LoweredModel:
    """Lower a model of one float input and one float output. A symbolic batch size means 1."""
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]*", name):
        raise ModelError(f"{name!r} cannot name a C function; use a letter and then letters, digits or underscores")
    graph = make_static(read_graph(model))
    program = Program(name)
    tensors = {value: Tensor.constant(array) for value, array in graph.constants.items()}
    tensors[graph.input] = Tensor.variable(graph.input_shape)

    runs = [
        list(nodes) for _, nodes in itertools.groupby(graph.nodes, lambda node: is_tree(node) or is_recurrent(node))
    ]
    for index, nodes in enumerate(runs):
        read_later = {graph.output, *(value for run in runs[index + 1 :] for node in run for value in node.input)}
        if is_tree(nodes[0]) or is_recurrent(nodes[0]):
            for node in nodes:
                if is_tree(node):
                    tensors[node.output[-1]] = _lower_trees(node, tensors[node.input[0]], program)
                else:
                    tensors |= lower_recurrent(node, tensors, program, target)
            continue
        from canc.lower.tensors import lower_tensor_nodes  # importing TVM takes seconds

        results = [value for node in nodes for value in node.output if value and value in read_later]
        assert graph.opset is not None
        if results:
            tensors |= lower_tensor_nodes(nodes, graph.opset, tensors, results, program, target)
    return write_c(program, tensors[graph.input], tensors[graph.output])


def _lower_trees(node: onnx.NodeProto, features: Tensor, program: Program) -> Tensor:
    if features.dtype != "float32" or len(features.shape) not in (1, 2):
        raise refusal([f"{node.op_type} needs float32 [rows, features], not {features.dtype} {list(features.shape)}"])
    rows, width = math.prod(features.shape[:-1]), features.shape[-1]
    name = program.next_name("trees")
    ensemble = lower_ensemble(node, name)
    if ensemble.inputs > width:
        raise refusal([f"{node.op_type} reads feature {ensemble.inputs - 1} of an input that has {width}"])

    program.functions[name] = ensemble.source
    if rows > 1:
        one_row, name = name, f"{name}_rows"
        program.functions[name] = (
            f"static void {name}(const float *input, float *output) {{\n"
            f"  for (int32_t row = 0; row < {rows}; ++row) {{\n"
            f"    {one_row}(input + row * {width}, output + row * {ensemble.outputs});\n"
            "  }\n}"
        )
    scores = Tensor.variable((rows, ensemble.outputs))
    program.calls.append(Call(name, [features, scores]))
    return scores
