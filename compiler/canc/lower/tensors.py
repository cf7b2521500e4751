"""Tensor operators through TVM: import to Relax, fold, pack, fuse, and turn each fused kernel into a call."""

from __future__ import annotations

import contextlib
import dataclasses
import io
import string
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
import tvm
from onnx import helper, numpy_helper, version_converter
from tvm import ir, relax, tirx
from tvm.relax.frontend.onnx import from_onnx

from canc.lower.c_kernel import write_kernel
from canc.lower.graph import first_line, refusal, rewired
from canc.lower.layers import operator_name, pack_layers
from canc.lower.program import Call, Program, Slot, Tensor
from canc.lower.schedule import schedule_kernel
from canc_targets.target import Target

_OLDEST_OPSET = 13  # TVM reads some older nodes by the newer definitions, without a word
_WORDS_IN_A_KERNEL_NAME = 4


def lower_tensor_nodes(
    nodes: Sequence[onnx.NodeProto],
    opset: int,
    known: Mapping[str, Tensor],
    results: Sequence[str],
    program: Program,
    target: Target,
) -> dict[str, Tensor]:
    """Add the calls that compute `results` from `known` tensors to the program."""
    model, arguments = _standalone_model(nodes, opset, known, results)
    try:
        module = _fuse(_import(model), target)
    except Exception as error:  # TVM refuses a node with whatever exception its converter happens to meet
        operators = ", ".join(sorted({node.op_type for node in nodes}))
        raise refusal(
            [f"TVM cannot lower the form in which it uses one of {operators} ({first_line(error)})"]
        ) from error
    computed = _CallWriter(module, program, target).write(arguments)
    return dict(zip(results, computed if isinstance(computed, list) else [computed], strict=True))


def _standalone_model(
    nodes: Sequence[onnx.NodeProto], opset: int, known: Mapping[str, Tensor], results: Sequence[str]
) -> tuple[onnx.ModelProto, list[Tensor]]:
    """The nodes as a model, and the tensors that are its inputs. No name of the user's reaches TVM."""
    used = dict.fromkeys(value for node in nodes for value in (*node.input, *node.output) if value)
    names = {"": "", **{value: f"v{index}" for index, value in enumerate(used)}}
    graph = helper.make_graph([], "part", [], [onnx.ValueInfoProto(name=names[value]) for value in results])
    for node in nodes:
        graph.node.append(rewired(node, [names[v] for v in node.input], [names[v] for v in node.output]))
    arguments = []
    for value in filter(known.__contains__, used):
        tensor = known[value]
        if isinstance(tensor.storage, Slot):
            element = helper.np_dtype_to_tensor_dtype(np.dtype(tensor.dtype))
            graph.input.append(helper.make_tensor_value_info(names[value], element, tensor.shape))
            arguments.append(tensor)
        else:
            graph.initializer.append(numpy_helper.from_array(tensor.values, names[value]))
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)]), arguments


def _import(model: onnx.ModelProto) -> tvm.IRModule:
    if model.opset_import[0].version < _OLDEST_OPSET:
        model = version_converter.convert_version(model, _OLDEST_OPSET)
    with warnings.catch_warnings(), contextlib.redirect_stdout(io.StringIO()):  # the importer prints as it fails
        warnings.simplefilter("ignore")
        return from_onnx(model)


def _fuse(module: tvm.IRModule, target: Target) -> tvm.IRModule:
    passes = relax.transform
    for simplify in (passes.DecomposeOpsForInference(), passes.CanonicalizeBindings(), passes.FoldConstant()):
        module = simplify(module)
    module = pack_layers(module, target)
    for fuse in (
        passes.DeadCodeElimination(),
        passes.LegalizeOps(skip_ops=["relax.reshape"]),  # a reshape is a view and needs no kernel
        passes.AnnotateTIROpPattern(),
        passes.FuseOps(),
        passes.FuseTIR(),
    ):
        module = fuse(module)
    return module


class _CallWriter:
    """Walks the fused main function. A Relax value is a Tensor here, or a list of values for a tuple."""

    def __init__(self, module: tvm.IRModule, program: Program, target: Target) -> None:
        self._module, self._program, self._target = module, program, target
        self._values: dict[ir.Var, Any] = {}
        self._kernels: dict[str, tuple[str, list[Tensor]]] = {}

    def write(self, arguments: Sequence[Tensor]) -> Any:
        main = self._module["main"]
        self._values.update(zip(main.params, arguments, strict=True))
        for block in main.body.blocks:
            for binding in block.bindings:
                self._values[binding.var] = self._evaluate(binding.value)
        return self._evaluate(main.body.body)

    def _evaluate(self, expression: ir.Expr) -> Any:
        if isinstance(expression, ir.Var):
            return self._values[expression]
        if isinstance(expression, ir.GenericConst):
            return Tensor.constant(expression.value.numpy())
        if isinstance(expression, ir.Tuple):
            return [self._evaluate(field) for field in expression.fields]
        if isinstance(expression, ir.TupleGetItem):
            return self._evaluate(expression.tuple_value)[expression.index]
        if operator_name(expression) == "reshape":
            return dataclasses.replace(self._evaluate(expression.args[0]), shape=_static_shape(expression.ty))
        if operator_name(expression) == "call_tir":
            return self._call(expression)
        raise refusal([f"it needs {operator_name(expression) or 'a shape'} at run time, where shapes must be static"])

    def _call(self, call: ir.Call) -> Any:
        several = isinstance(call.ty, ir.TupleType)
        kinds = call.ty.fields if several else [call.ty]
        outputs = [Tensor.variable(_static_shape(kind), str(kind.dtype)) for kind in kinds]
        inputs = self._evaluate(call.args[1])
        name, temporaries = self._kernel(call.args[0].name_hint, len(inputs))
        fresh = [Tensor.variable(tensor.shape, tensor.dtype) for tensor in temporaries]
        self._program.calls.append(Call(name, [*inputs, *outputs, *fresh]))
        return outputs if several else outputs[0]

    def _kernel(self, tvm_name: str, inputs: int) -> tuple[str, list[Tensor]]:
        if tvm_name not in self._kernels:
            words = [word.rstrip(string.digits) for word in tvm_name.split("_") if word not in ("fused", "tir")]
            name = self._program.next_name("_".join(words[:_WORDS_IN_A_KERNEL_NAME]))
            function = schedule_kernel(self._module[tvm_name], self._program, self._target)
            self._program.functions[name], temporaries = write_kernel(function, name, inputs)
            self._kernels[tvm_name] = name, temporaries
        return self._kernels[tvm_name]


def _static_shape(kind: relax.TensorType) -> tuple[int, ...]:
    if not isinstance(kind.shape, relax.ShapeExpr) or not all(isinstance(n, tirx.IntImm) for n in kind.shape.values):
        raise refusal(["the shape of one of its tensors depends on the data"])
    return tuple(int(size) for size in kind.shape.values)
