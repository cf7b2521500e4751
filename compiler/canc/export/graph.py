"""Building one ONNX graph as the steps of a pipeline are fitted."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike, NDArray
from onnx import helper, numpy_helper

from canc.export.trees import ML_DOMAIN, ML_OPSET

_INPUT = "features"
_OPSETS = {"": 18, ML_DOMAIN: ML_OPSET}
_IR_VERSION = 9


class Graph:
    """A chain of nodes over [batch, features]. `value` names the newest result."""

    def __init__(self, features: int) -> None:
        self.value = _INPUT
        self._features = features
        self._nodes: list[onnx.NodeProto] = []
        self._constants: list[onnx.TensorProto] = []

    def add(self, operator: str, *inputs: str | ArrayLike, **attributes: Any) -> str:
        """Add a node. An input that is not a name becomes a float32 constant."""
        names = [value if isinstance(value, str) else self._constant(value) for value in inputs]
        return self.add_node(lambda _, output: helper.make_node(operator, names, [output], **attributes))

    def add_node(self, make: Callable[[str, str], onnx.NodeProto]) -> str:
        """Add the node that `make` builds from the names of its input and output."""
        output = f"value_{len(self._nodes)}"
        self._nodes.append(make(self.value, output))
        self.value = output
        return output

    def model(self, outputs: int | None = None) -> onnx.ModelProto:
        graph = helper.make_graph(
            self._nodes,
            "canc",
            [helper.make_tensor_value_info(_INPUT, onnx.TensorProto.FLOAT, ["batch", self._features])],
            [helper.make_tensor_value_info(self.value, onnx.TensorProto.FLOAT, ["batch", outputs])],
            self._constants,
        )
        domains = sorted({"", *(node.domain for node in self._nodes)})
        opsets = [helper.make_opsetid(domain, _OPSETS[domain]) for domain in domains]
        return helper.make_model(graph, opset_imports=opsets, ir_version=_IR_VERSION, producer_name="canc")

    def evaluate(self, rows: NDArray[np.float32]) -> NDArray[np.float32]:
        """What the graph so far makes of `rows`, so that a learner trains on exactly what it will be given."""
        if not self._nodes or not len(rows):
            return rows
        from onnx.reference import ReferenceEvaluator

        return np.asarray(next(iter(ReferenceEvaluator(self.model()).run(None, {_INPUT: rows}))))

    def _constant(self, value: ArrayLike) -> str:
        name = f"constant_{len(self._constants)}"
        self._constants.append(numpy_helper.from_array(np.asarray(value, np.float32), name))
        return name
