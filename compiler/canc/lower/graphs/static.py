"""Giving every value of a graph its shape, and computing now all that does not depend on the input."""

from __future__ import annotations

import itertools
import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike
from onnx import helper, numpy_helper

from canc.lower.errors import first_line, refusal
from canc.lower.graphs.operators import OWN_DOMAIN, attributes, is_recurrent, is_tree
from canc.lower.graphs.reading import Graph, rewired
from canc.lower.graphs.rearranging import REARRANGING, VIEWS, rearranged
from canc.lower.graphs.tree_reading import declared_outputs

_LONGEST_SHAPE_INPUT = 64  # larger constants are weights, which no shape depends on
_CORRECT_POOL_SHAPES = 22  # earlier definitions count a window that starts in the padding, and no runtime does
_LARGEST_TENSOR = 1 << 28


class StaticGraph:
    """A graph that passes rewrite node by node. Every node that only renames axes becomes a Reshape."""

    def __init__(self, graph: Graph) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants = dict(graph.constants)
        self.shapes = {name: array.shape for name, array in self.constants.items()} | {graph.input: graph.input_shape}
        self.types = {name: array.dtype for name, array in self.constants.items()} | {graph.input: np.dtype("float32")}
        self.opset, self.output = graph.opset, graph.output
        taken = {*self.shapes, *(name for node in graph.nodes for name in node.output)}
        self._fresh = (name for number in itertools.count() if (name := f"new{number}") not in taken)
        for node in graph.nodes:
            self.add(node)

    def take_nodes(self) -> list[onnx.NodeProto]:
        """Begin a pass. The values keep their shapes."""
        nodes, self.nodes = self.nodes, []
        return nodes

    def constant(self, value: ArrayLike, name: str | None = None) -> str:
        name, array = name or next(self._fresh), np.asarray(value)
        self.constants[name], self.shapes[name], self.types[name] = array, array.shape, array.dtype
        return name

    def emit(self, origin: onnx.NodeProto, operator: str, *inputs: str, output: str = "", **settings: Any) -> str:
        """Add a new node to the layer of `origin`."""
        output = output or next(self._fresh)
        self.add(helper.make_node(operator, inputs, [output], origin.name, **settings))
        return output

    def put(
        self,
        origin: onnx.NodeProto,
        operator: str,
        inputs: Sequence[str],
        shape: Sequence[int],
        output: str = "",
        **settings: Any,
    ) -> str:
        """Add one of lowering's own nodes."""
        output = output or next(self._fresh)
        node = helper.make_node(operator, inputs, [output], origin.name, domain=OWN_DOMAIN, **settings)
        node.attribute.append(helper.make_attribute("shape", shape, attr_type=onnx.AttributeProto.INTS))
        self.nodes.append(node)
        self.shapes[output], self.types[output] = tuple(shape), np.dtype("float32")
        return output

    def transpose(self, origin: onnx.NodeProto, value: str, order: Sequence[int]) -> str:
        if list(order) == sorted(order):
            return value
        if value in self.constants:
            return self.constant(self.constants[value].transpose(order))
        return self.emit(origin, "Transpose", value, perm=order)

    def reshape(self, origin: onnx.NodeProto, value: str, shape: Sequence[int], output: str = "") -> str:
        return self.emit(origin, "Reshape", value, self.constant(np.array(shape, np.int64)), output=output)

    def add(self, node: onnx.NodeProto) -> None:
        if node.op_type == "Shape":
            settings = attributes(node)
            sizes = self.shapes[node.input[0]][settings.get("start") : settings.get("end")]
            self.constant(np.array(sizes, np.int64), node.output[0])
        elif is_tree(node):
            self.shapes[node.output[-1]] = (math.prod(self.shapes[node.input[0]][:-1]), declared_outputs(node))
            self.types[node.output[-1]] = np.dtype("float32")
            self.nodes.append(node)
        else:
            self._infer(node)
            if all(name in self.constants for name in node.input if name) and not is_recurrent(node):
                self._fold(node)
            else:
                self.nodes.append(self._as_reshape(node))

    def _infer(self, node: onnx.NodeProto) -> None:
        version = max(self.opset, _CORRECT_POOL_SHAPES) if "Pool" in node.op_type else self.opset
        inputs = list(filter(None, node.input))
        types = {
            name: helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(self.types[name]), self.shapes[name])
            for name in inputs
        }
        small = (
            name for name in inputs if name in self.constants and self.constants[name].size <= _LONGEST_SHAPE_INPUT
        )
        values = {name: numpy_helper.from_array(self.constants[name], name) for name in small}
        try:
            schema = onnx.defs.get_schema(node.op_type, version)
            results = onnx.shape_inference.infer_node_outputs(schema, node, types | {"": onnx.TypeProto()}, values)
        except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
            raise refusal([f"its {node.op_type} is not valid ONNX ({first_line(error)})"]) from error
        for name in filter(None, node.output):
            tensor = results.get(name, onnx.TypeProto()).tensor_type
            if not tensor.HasField("shape") or not all(size.HasField("dim_value") for size in tensor.shape.dim):
                raise refusal([f"the shape that its {node.op_type} gives is not known before it runs"])
            self.shapes[name] = tuple(size.dim_value for size in tensor.shape.dim)
            self.types[name] = helper.tensor_dtype_to_np_dtype(tensor.elem_type)
            if not 0 <= math.prod(self.shapes[name]) <= _LARGEST_TENSOR:
                raise refusal([f"its {node.op_type} gives {list(self.shapes[name])}; the limit is 2^28 values"])

    def _fold(self, node: onnx.NodeProto) -> None:
        inputs = {name: self.constants[name] for name in node.input if name}
        results: Any
        try:
            if node.op_type in REARRANGING:
                results = [rearranged(node, [inputs.get(name) for name in node.input], self.shapes[node.output[0]])]
            else:
                from onnx.reference import ReferenceEvaluator  # slow to import

                with np.errstate(all="ignore"):
                    results = ReferenceEvaluator(node, opsets={"": self.opset}).run(None, inputs)
        except Exception as error:  # the evaluator passes on whatever numpy raises
            raise refusal([f"its {node.op_type} of constants fails ({first_line(error)})"]) from error
        for name, value in zip(filter(None, node.output), results, strict=False):
            self.constant(np.asarray(value, self.types[name]), name)

    def _as_reshape(self, node: onnx.NodeProto) -> onnx.NodeProto:
        before, after = self.shapes[node.input[0]], self.shapes[next(filter(None, node.output))]
        if node.op_type == "Transpose":
            moved = [axis for axis in attributes(node).get("perm", range(len(before))[::-1]) if before[axis] > 1]
            is_view = moved == sorted(moved)
        else:
            is_view = node.op_type in VIEWS or (node.op_type == "Dropout" and not any(node.output[1:]))
        if not is_view:
            return node
        if math.prod(before) != math.prod(after):
            raise refusal([f"its {node.op_type} cannot turn {list(before)} into {list(after)}"])
        shape = self.constant(np.array(after, np.int64))
        return rewired(helper.make_node("Reshape", [], [], node.name), [node.input[0], shape], node.output[:1])


class Readers:
    """The nodes that read each value."""

    def __init__(self, graph: StaticGraph) -> None:
        self._output = graph.output
        self._nodes: dict[str, list[onnx.NodeProto]] = defaultdict(list)
        for node in graph.nodes:
            for name in node.input:
                self._nodes[name].append(node)

    def count(self, value: str) -> int:
        return len(self._nodes[value]) + (value == self._output)

    def only(self, value: str) -> onnx.NodeProto | None:
        """The node that alone reads a value, once, as its first input."""
        nodes = self._nodes[value]
        return nodes[0] if nodes and self.count(value) == 1 and nodes[0].input[0] == value else None
