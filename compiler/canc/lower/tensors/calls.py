"""Tensor operators through TVM: import to Relax, fuse, and turn each fused kernel into a call."""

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
from onnx import helper, numpy_helper
from tvm import ir, relax, tirx
from tvm.relax.frontend.onnx.onnx_frontend import ONNXGraphImporter

from canc.lower.code.arena import Overwriting
from canc.lower.code.program import Program, Slot, Tensor
from canc.lower.errors import first_line, refusal
from canc.lower.graphs.reading import rewired
from canc.lower.tensors.c_kernel import write_kernel
from canc.lower.tensors.definitions import elu, operator_name, packed_layer
from canc.lower.tensors.schedule import overwritable_input, schedule_kernel
from canc_targets.target import Target

_WORDS_IN_A_KERNEL_NAME = 4


def lower_tensor_nodes(
    nodes: Sequence[onnx.NodeProto], opset: int, known: Mapping[str, Tensor], results: Sequence[str], program: Program
) -> dict[str, Tensor]:
    """Add the calls that compute `results` from `known` tensors to the program."""
    graph, arguments = _standalone_graph(nodes, known, results)
    try:
        module = _fused_module(graph, opset, program.target)
    except Exception as error:  # TVM refuses a node with whatever exception its converter happens to meet
        operators = ", ".join(sorted({node.op_type for node in nodes}))
        raise refusal(
            [f"TVM cannot lower the form in which it uses one of {operators} ({first_line(error)})"]
        ) from error
    computed = _CallWriter(module, program).write(arguments)
    return dict(zip(results, computed if isinstance(computed, list) else [computed], strict=True))


def _standalone_graph(
    nodes: Sequence[onnx.NodeProto], known: Mapping[str, Tensor], results: Sequence[str]
) -> tuple[onnx.GraphProto, list[Tensor]]:
    """The nodes as a graph, and the tensors that are its inputs. No value's name reaches TVM."""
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
    return graph, arguments


class _Importer(ONNXGraphImporter):
    """TVM's importer, taught lowering's own nodes."""

    def __init__(self, target: Target) -> None:
        super().__init__({}, "float32")
        self._target = target

    def _check_for_unsupported_ops(self, graph: onnx.GraphProto) -> None:
        """graph.py has checked."""

    def _convert_operator(self, op_name: str, inputs: Any, attrs: dict[str, Any], opset: int) -> ir.Expr:
        if op_name == "Layer":
            result = packed_layer(self.bb, inputs[0], inputs[1], self._target)
        elif op_name == "Elu":
            result = self.bb.call_te(elu, inputs[0], attrs.get("alpha", 1.0))
        elif op_name == "Truncate":
            result = relax.op.trunc(inputs[0])
        else:
            result = super()._convert_operator(op_name, inputs, attrs, opset)
        return self.bb.normalize(result)


def _fused_module(graph: onnx.GraphProto, opset: int, target: Target) -> tvm.IRModule:
    with warnings.catch_warnings(), contextlib.redirect_stdout(io.StringIO()):  # the importer prints as it fails
        warnings.simplefilter("ignore")
        module = _Importer(target).from_onnx(graph, opset)
    passes = relax.transform
    for step in (
        passes.DecomposeOpsForInference(),
        passes.CanonicalizeBindings(),
        passes.FoldConstant(),
        passes.DeadCodeElimination(),
        passes.LegalizeOps(skip_ops=["relax.reshape"]),  # a reshape is a view and needs no kernel
        passes.AnnotateTIROpPattern(),
        passes.FuseOps(),
        passes.FuseTIR(),
    ):
        module = step(module)
    return module


class _CallWriter:
    """Walks the fused main function. A Relax value is a Tensor here, or a list of values for a tuple."""

    def __init__(self, module: tvm.IRModule, program: Program) -> None:
        self._module, self._program = module, program
        self._values: dict[ir.Var, Any] = {}
        self._kernels: dict[str, tuple[str, list[Tensor], int | None]] = {}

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
        tvm_name = call.args[0].name_hint
        if tvm_name not in self._kernels:
            function = schedule_kernel(self._module[tvm_name], self._program)
            # Pointers that may overlap stop a loop from being vectorised.
            shared = overwritable_input(function, len(inputs)) if self._program.target.vector_lanes == 1 else None
            self._kernels[tvm_name] = (*write_kernel(function, len(inputs), shared), shared)
        definition, temporaries, shared = self._kernels[tvm_name]
        source = None if shared is None else inputs[shared].storage
        if isinstance(source, Slot) and sum(tensor.storage is source for tensor in inputs) == 1:
            outputs = [dataclasses.replace(outputs[0], storage=Overwriting(source.floats, source))]
        fresh = [Tensor.variable(tensor.shape, tensor.dtype) for tensor in temporaries]
        words = [word.rstrip(string.digits) for word in tvm_name.split("_") if word not in ("fused", "tir")]
        self._program.call_kernel("_".join(words[:_WORDS_IN_A_KERNEL_NAME]), definition, [*inputs, *outputs, *fresh])
        return outputs if several else outputs[0]


def _static_shape(kind: relax.TensorType) -> tuple[int, ...]:
    if not isinstance(kind.shape, relax.ShapeExpr) or not all(isinstance(n, tirx.IntImm) for n in kind.shape.values):
        raise refusal(["the shape of one of its tensors depends on the data"])
    return tuple(int(size) for size in kind.shape.values)
