"""An exported ONNX model as one that lowering takes: one float input, one float output, and plain operators."""

from __future__ import annotations

import itertools
import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import onnx
from onnx import TensorProto, helper, inliner, numpy_helper, version_converter

from canc.importing import classical, control, convolutions, formulas, views
from canc.importing.cells import rolled_up
from canc.importing.forests import with_joined_trees
from canc.importing.naming import name_layers
from canc.importing.ports import Port, input_problems, outputs_and_classes
from canc.importing.rewriter import MOST_NODES, Rewriter, Rule
from canc.importing.support import operator_problems
from canc.importing.thresholds import absorb_preprocessing
from canc.lower.errors import first_line, refusal
from canc.lower.graphs.layers import PARAMETERS_KEY
from canc.lower.graphs.operators import ML_DOMAIN, ML_OPSET, STANDARD_DOMAINS, is_tree
from canc.lower.graphs.reading import OLDEST_OPSET, graph_inputs, input_shape, needed_nodes, subgraphs
from canc_runtime.manifest import sha256

_INPUT, _OUTPUT = "input", "output"
_LARGEST_INPUT = 1 << 28
_MOST_STACKED_LOOPS = 16
# What these mean has changed since opset 7. A model without them needs no conversion, which fails on ai.onnx.ml.
_CHANGED = {"Softmax", "LogSoftmax", "Squeeze", "Unsqueeze", "Split", "ReduceSum", "Clip", "Pad", "Slice"}
_CHANGED |= {"Upsample", "Resize", "BatchNormalization", "Loop", "If"}


@dataclass(frozen=True)
class Imported:
    """Several inputs, or outputs, lie flat one after another."""

    model: onnx.ModelProto
    inputs: list[Port]
    outputs: list[Port]
    classes: list[str]  # of the output's columns, if it is a classifier's
    digest: str  # of the model as it was given


def import_onnx(source: onnx.ModelProto) -> Imported:
    """Raises one ModelError that lists every operator and input that canc cannot take."""
    try:
        return _imported(source)
    except UnicodeError as error:
        raise refusal(["it is not valid ONNX (a name in it is not UTF-8)"]) from error


def _imported(source: onnx.ModelProto) -> Imported:
    model = _inlined(source)
    inputs, (outputs, classes) = graph_inputs(model.graph), outputs_and_classes(model.graph)
    problems = [*operator_problems(needed_nodes(model.graph.node, set(outputs)))]
    problems += [*input_problems(inputs, model.producer_name), *([] if outputs else ["it has no output"])]
    if problems:
        raise refusal(problems)
    model, opset = _in_recent_opset(model)
    nodes = needed_nodes(model.graph.node, set(outputs))
    name_layers(nodes, source.producer_name)

    ports = [Port(str(value.name), input_shape(value)) for value in inputs]
    shape = ports[0].shape if len(ports) == 1 else (1, sum(math.prod(port.shape) for port in ports))
    if math.prod(shape) > _LARGEST_INPUT:
        raise refusal([f"its input is {list(shape)}; the limit is 2^28 values"])
    tables = (formulas, views, convolutions, classical, control)
    rules: dict[str, Rule] = {operator: rule for table in tables for operator, rule in table.RULES.items()}
    b = Rewriter(_INPUT, shape, opset, rules)
    names = b.initialisers(model.graph) | _split_input(b, inputs, ports)
    b.run(with_joined_trees(nodes, Rewriter(_INPUT, shape, opset, rules), model.graph), names)
    if missing := [name for name in outputs if name not in names]:
        raise refusal([f"it is not valid ONNX (no node gives its output {missing[0]!r})"])

    b.layer = _OUTPUT
    results = [b("Cast", names[name], to=TensorProto.FLOAT) for name in outputs]
    described = [Port(str(name), b.shapes[result]) for name, result in zip(outputs, results, strict=True)]
    result = results[0] if len(results) == 1 else b("Concat", *(b.shaped(part, (1, -1)) for part in results), axis=1)
    for _ in range(_MOST_STACKED_LOOPS):
        if (rolled := rolled_up(b, result)) is None:
            break
        constants, b = b.constants, Rewriter(_INPUT, shape, opset, rules)
        read = (name for node in rolled for name in node.input if name in constants)
        names = {_INPUT: _INPUT} | {name: b.literal(constants[name]) for name in read}
        b.run(rolled, names)
        result = names[result]
    views.without_second_runs(b, result)
    for tree in filter(is_tree, b.nodes):
        absorb_preprocessing(b, tree)
    is_classifier = len(results) == 1 and b.shapes[result][-1:] == (len(classes),)
    digest = sha256(source.SerializeToString())
    return Imported(_as_model(b, result, source), ports, described, classes if is_classifier else [], digest)


def _inlined(source: onnx.ModelProto) -> onnx.ModelProto:
    """A copy in which the model's own functions are written out."""
    sizes: dict[tuple[str, str], int] = {}
    bodies = {(function.domain, function.name): function.node for function in source.functions}

    def size(nodes: Sequence[onnx.NodeProto]) -> int:
        total = 0
        for node in nodes:
            if (key := (node.domain, node.op_type)) in bodies and key not in sizes:
                sizes[key] = MOST_NODES  # which a function that calls itself will meet
                sizes[key] = size(bodies[key])
            total += 1 + sizes.get(key, 0) + sum(size(graph.node) for graph in subgraphs(node))
        return total

    try:
        if size(source.graph.node) > MOST_NODES:
            raise refusal([f"it has over {MOST_NODES:,} nodes"])
        if bodies:
            return inliner.inline_local_functions(source)
    except (RuntimeError, ValueError, onnx.checker.ValidationError) as error:
        raise refusal([f"its functions cannot be written out ({first_line(error)})"]) from error
    model = onnx.ModelProto()
    model.CopyFrom(source)
    return model


def _in_recent_opset(model: onnx.ModelProto) -> tuple[onnx.ModelProto, int]:
    opset = max(
        (entry.version for entry in model.opset_import if entry.domain in STANDARD_DOMAINS), default=OLDEST_OPSET
    )
    if opset >= OLDEST_OPSET or (opset >= 7 and not any(node.op_type in _CHANGED for node in model.graph.node)):
        return model, min(max(opset, OLDEST_OPSET), onnx.defs.onnx_opset_version())
    try:
        onnx.checker.check_model(model)  # the converter trusts its input
        return version_converter.convert_version(model, OLDEST_OPSET), OLDEST_OPSET
    except (
        version_converter.ConvertError,
        onnx.checker.ValidationError,
        onnx.shape_inference.InferenceError,
        RuntimeError,
        ValueError,
    ) as error:
        raise refusal(
            [f"it cannot be converted from opset {opset} ({first_line(error)}); export it with 13 or later"]
        ) from error


def _split_input(b: Rewriter, inputs: Sequence[onnx.ValueInfoProto], ports: Sequence[Port]) -> dict[str, str]:
    b.layer, names = _INPUT, {}
    ends = itertools.pairwise(itertools.accumulate((math.prod(port.shape) for port in ports), initial=0))
    for value, port, (start, end) in zip(inputs, ports, ends, strict=True):
        part = _INPUT if len(ports) == 1 else b.shaped(b.part(_INPUT, 1, start, end), port.shape)
        kind = value.type.tensor_type.elem_type
        is_narrow = helper.tensor_dtype_to_np_dtype(kind).kind in "iu" and kind != TensorProto.INT32
        names[value.name] = b("Cast", part, to=TensorProto.INT64 if is_narrow else kind)
    return names


def _as_model(b: Rewriter, result: str, source: onnx.ModelProto) -> onnx.ModelProto:
    nodes = [*needed_nodes(b.nodes, {result}), helper.make_node("Identity", [result], [_OUTPUT], _OUTPUT)]
    counts: Counter[str] = Counter()
    for node in nodes:
        counts[node.name] += 1
        node.name = f"{node.name}/{node.op_type}_{counts[node.name]}"
    read = dict.fromkeys(name for node in nodes for name in node.input if name in b.constants)
    graph = helper.make_graph(
        nodes,
        "imported",
        [helper.make_tensor_value_info(_INPUT, TensorProto.FLOAT, b.shapes[_INPUT])],
        [helper.make_tensor_value_info(_OUTPUT, TensorProto.FLOAT, b.shapes[result])],
        [numpy_helper.from_array(b.constants[name], name) for name in read],
    )
    opsets = [helper.make_opsetid("", b.opset)]
    opsets += [helper.make_opsetid(ML_DOMAIN, ML_OPSET)] * any(node.domain == ML_DOMAIN for node in nodes)
    version = helper.find_min_ir_version_for(opsets, ignore_unknown=True)
    model = helper.make_model(graph, opset_imports=opsets, ir_version=version, producer_name="canc")
    model.metadata_props.extend(entry for entry in source.metadata_props if entry.key == PARAMETERS_KEY)
    return model
