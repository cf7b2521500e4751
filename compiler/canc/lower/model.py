"""Lowering a whole ONNX model: simplify its graph, then turn it into calls one layer at a time."""

from __future__ import annotations

import contextlib
import gc
import re
from collections.abc import Iterator, Sequence

import onnx

from canc.lower.code.program import Program, Tensor
from canc.lower.errors import refusal
from canc.lower.goals import Goals
from canc.lower.graphs.layers import count_constants, fusable_runs, name_after_layers, stored_parameters
from canc.lower.graphs.reading import read_graph
from canc.lower.graphs.static import StaticGraph
from canc.lower.integer.fusing import fuse_integers
from canc.lower.integer.reading import read_quantization
from canc.lower.kernels import own_kernels
from canc.lower.lookup.finding import find_lookups
from canc.lower.lowered import Layer, LoweredModel
from canc.lower.passes.canonical import make_canonical
from canc.lower.passes.folding import fold_into_layers
from canc.lower.passes.fusing import fuse_products
from canc.lower.passes.layout import put_channels_last
from canc.lower.windows.fusing import fuse_windows
from canc.lower.writing.c_file import write_c
from canc_runtime.errors import ModelError
from canc_targets.target import Target


@contextlib.contextmanager
def _without_garbage_collection() -> Iterator[None]:
    """Importing TVM and reading trees make many objects that last, and each sweep would walk JAX's as well."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@_without_garbage_collection()
def lower_model(model: onnx.ModelProto, name: str, target: Target, goals: Goals | None = None) -> LoweredModel:
    """Lower a model of one float input and one float output. A symbolic batch size means 1."""
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]*", name):
        raise ModelError(f"{name!r} cannot name a C function; use a letter and then letters, digits or underscores")
    source = read_graph(model)
    name_after_layers(source.nodes)
    source, quantization = read_quantization(source)
    graph = StaticGraph(source)
    parameters = stored_parameters(model) or count_constants(graph)
    names = dict.fromkeys([*(node.name for node in graph.nodes), *parameters])
    make_canonical(graph)
    put_channels_last(graph)
    fused = fold_into_layers(graph)
    lookups = {} if goals and goals.optimize == "size" else find_lookups(graph, quantization, fused)
    integer_steps = fuse_integers(graph, quantization, fused)
    fused |= fuse_products(graph)
    fused |= fuse_windows(graph)

    program = Program(name, target, goals or Goals())
    tensors = {value: Tensor.constant(array) for value, array in graph.constants.items()}
    tensors[source.input] = Tensor.variable(source.input_shape)
    kernels = own_kernels(source, graph, integer_steps, lookups, tensors, program)
    runs = list(fusable_runs(graph.nodes, kernels))
    last_read = {value: index for index, run in enumerate(runs) for node in run for value in node.input}
    last_read[graph.output] = len(runs)
    for index, run in enumerate(runs):
        program.layer = run[0].name
        fused |= {node.name: program.layer for node in run if node.name != program.layer}
        if results := [value for node in run for value in node.output if value and last_read.get(value, 0) > index]:
            kernel = kernels.get(run[0].op_type)
            tensors |= kernel(run[0]) if kernel else _through_tvm(run, results, graph, tensors, program)
    layers = [Layer(layer, parameters.get(layer, 0), fused.get(layer)) for layer in names]
    return write_c(program, tensors[source.input], tensors[graph.output], layers)


def _through_tvm(
    run: Sequence[onnx.NodeProto], results: list[str], graph: StaticGraph, known: dict[str, Tensor], program: Program
) -> dict[str, Tensor]:
    from canc.lower.tensors.calls import lower_tensor_nodes  # importing TVM takes seconds

    tensors = lower_tensor_nodes(run, graph.opset, known, results, program)
    if any(tensor.shape != graph.shapes[value] for value, tensor in tensors.items()):
        raise refusal([f"TVM and ONNX disagree on the shape of what follows its {run[0].op_type}"])
    return tensors
