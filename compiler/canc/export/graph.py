"""Building one ONNX graph as the steps of a pipeline are fitted."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike, NDArray
from onnx import helper, numpy_helper

from canc.lower.graphs.layers import PARAMETERS_KEY
from canc.lower.graphs.operators import ML_DOMAIN, ML_OPSET, is_tree
from canc.lower.graphs.tree_reading import stored_numbers

_INPUT = "features"
_OPSETS = {"": 18, ML_DOMAIN: ML_OPSET}
_IR_VERSION = 9
_FLOATS_EVALUATED_AT_ONCE = 1 << 18  # the evaluator keeps every node's result
# These move or compare values, or round once as IEEE 754 says, so NumPy and the compiled code give the same bits.
_EXACT = {"Add", "Sub", "Mul", "Div", "Min", "Max", "Floor", "Cast", "Where", "IsNaN", "Equal", "Less", "Greater"}
_EXACT |= {"LessOrEqual", "Gather", "Pad", "Reshape", "Transpose", "Concat"}


class Graph:
    """Nodes over [batch, *shape]. `value` names the newest result."""

    def __init__(self, shape: Sequence[int], names: Sequence[str] = ()) -> None:
        self.value = _INPUT
        self._names = list(names)
        self._shape = shape
        self._nodes: list[onnx.NodeProto] = []
        self._constants: list[onnx.TensorProto] = []
        self._parameters: dict[str, int] = {}
        self._layer = "model"

    @contextmanager
    def layer(self, kind: str, parameters: int = 0) -> Iterator[None]:
        """Name the nodes added inside `<kind>_<n>/...`, which makes them one line of the cost table."""
        number = 1 + sum(name.rpartition("_")[0] == kind for name in self._parameters)
        outer, self._layer = self._layer, f"{kind}_{number}"
        self._parameters[self._layer] = parameters
        yield
        self._layer = outer

    def add(self, operator: str, *inputs: str | ArrayLike, **attributes: Any) -> str:
        """Add a node. An input that is not a name becomes a constant: float32, unless it is an int64 array."""
        names = [value if isinstance(value, str) else self.constant(value) for value in inputs]
        return self.add_node(lambda _, output: helper.make_node(operator, names, [output], **attributes))

    def reshape(self, shape: Sequence[int]) -> str:
        """The batch takes up what `shape` leaves."""
        return self.add("Reshape", self.value, np.array([-1, *shape], np.int64))

    def mark_as_bits(self) -> None:
        """Changes no 0 or 1, and proves to lowering that there is nothing else, so that it can use look-up tables."""
        with self.layer("bits"):
            self.add("Cast", self.add("Greater", self.value, 0.5), to=onnx.TensorProto.FLOAT)

    def names(self, count: int) -> list[str]:
        """Of the `count` columns on the newest result's last axis. They are numbered once their names are lost."""
        return self._names if len(self._names) == count else [f"column {n + 1}" for n in range(count)]

    def rename(self, names: Sequence[str]) -> None:
        self._names = list(names)

    def keep(self, columns: Sequence[int], count: int) -> None:
        """Keep only these of the `count` columns."""
        names = self.names(count)
        self.rename([names[column] for column in columns])
        if list(columns) != list(range(count)):
            self.add("Gather", self.value, np.array(columns, np.int64), axis=-1)

    def add_node(self, make: Callable[[str, str], onnx.NodeProto], input: str | None = None) -> str:
        """Add the node that `make` builds from the names of its input, by default the newest result, and output."""
        output = f"value_{len(self._nodes)}"
        node = make(input or self.value, output)
        node.name = f"{self._layer}/{node.op_type}_{len(self._nodes)}"
        self._nodes.append(node)
        if is_tree(node):
            self._parameters[self._layer] = self._parameters.get(self._layer, 0) + stored_numbers(node)
        self.value = output
        return output

    def model(self, output_shape: Sequence[int | None]) -> onnx.ModelProto:
        model = self._model(self._nodes, _INPUT, self._shape, output_shape)
        used = {node.name.partition("/")[0] for node in self._nodes}
        parameters = {layer: count for layer, count in self._parameters.items() if layer in used}
        helper.set_model_props(model, {PARAMETERS_KEY: json.dumps(parameters)})
        return model

    def evaluate(self, rows: NDArray[np.float32], since: str = _INPUT) -> NDArray[np.float32]:
        """What the nodes added after the value `since` make of `rows`, which stand for that value."""
        if since == self.value:
            return rows
        from onnx.reference import ReferenceEvaluator

        first = next((n for n, node in enumerate(self._nodes, 1) if since in node.output), 0)
        evaluator = ReferenceEvaluator(self._model(self._nodes[first:], since, rows.shape[1:], None))

        def run(part: NDArray[np.float32]) -> NDArray[np.float32]:
            with np.errstate(all="ignore"):  # overflow and NaN are results, as they are on the device
                return np.asarray(next(iter(evaluator.run(None, {since: part}))))

        if not len(rows):
            return run(np.zeros((1, *rows.shape[1:]), np.float32))[:0]
        step = max(1, _FLOATS_EVALUATED_AT_ONCE // rows[0].size)
        return np.concatenate([run(rows[start : start + step]) for start in range(0, len(rows), step)])

    @property
    def is_exact(self) -> bool:
        """Whether `evaluate` gives the very bits that the compiled code will."""
        return all(node.op_type in _EXACT for node in self._nodes)

    def _model(
        self, nodes: list[onnx.NodeProto], input: str, shape: Sequence[int], output_shape: Sequence[int | None] | None
    ) -> onnx.ModelProto:
        read = {name for node in nodes for name in node.input}
        batched = None if output_shape is None else ["batch", *output_shape]
        graph = helper.make_graph(
            nodes,
            "canc",
            [helper.make_tensor_value_info(input, onnx.TensorProto.FLOAT, ["batch", *shape])],
            [helper.make_tensor_value_info(self.value, onnx.TensorProto.FLOAT, batched)],
            [constant for constant in self._constants if constant.name in read],
        )
        domains = sorted({"", *(node.domain for node in nodes)})
        opsets = [helper.make_opsetid(domain, _OPSETS[domain]) for domain in domains]
        return helper.make_model(graph, opset_imports=opsets, ir_version=_IR_VERSION, producer_name="canc")

    def constant(self, value: ArrayLike) -> str:
        """A name for a constant that several nodes read."""
        name = f"constant_{len(self._constants)}"
        whole = isinstance(value, np.ndarray) and value.dtype == np.int64
        self._constants.append(numpy_helper.from_array(np.asarray(value, np.int64 if whole else np.float32), name))
        return name
