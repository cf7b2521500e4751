"""Small ONNX models with seeded random weights, for tests and benchmarks."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
import onnxruntime
from numpy.typing import ArrayLike, NDArray
from onnx import TensorProto, helper, numpy_helper


class Builder:
    """Builds a graph on the input "x". Methods return the names of the values that they add."""

    def __init__(self, shape: Sequence[int | str], seed: int = 0, opset: int = 18) -> None:
        self.random = np.random.default_rng(seed)
        self._shape, self._opset = shape, opset
        self._nodes: list[onnx.NodeProto] = []
        self._constants: list[TensorProto] = []

    def constant(self, value: ArrayLike, dtype: Any = np.float32) -> str:
        self._constants.append(numpy_helper.from_array(np.asarray(value, dtype), f"c{len(self._constants)}"))
        return self._constants[-1].name

    def integers(self, *values: int) -> str:
        return self.constant(values, np.int64)

    def weights(self, *shape: int, fan_in: int = 1) -> str:
        return self.constant(self.random.normal(size=shape) / math.sqrt(fan_in))

    def node(self, operator: str, *inputs: str, **attributes: Any) -> str:
        return self.node_with_outputs(1, operator, *inputs, **attributes)[0]

    def node_with_outputs(self, count: int, operator: str, *inputs: str, **attributes: Any) -> list[str]:
        outputs = [f"t{len(self._nodes)}_{index}" for index in range(count)]
        self._nodes.append(helper.make_node(operator, inputs, outputs, **attributes))
        return outputs

    def dense(self, x: str, inputs: int, outputs: int) -> str:
        return self.node("Gemm", x, self.weights(inputs, outputs, fan_in=inputs), self.weights(outputs))

    def conv(self, x: str, channels: int, filters: int, window: Sequence[int], **attributes: Any) -> str:
        weights = self.weights(filters, channels, *window, fan_in=channels * math.prod(window))
        return self.node("Conv", x, weights, self.weights(filters), kernel_shape=window, **attributes)

    def recurrent(
        self, kind: str, x: str, width: int, units: int, *states: str, bias: bool = True, **attributes: Any
    ) -> list[str]:
        """Y, Y_h and an LSTM's Y_c."""
        passes, gates = 1 + (attributes.get("direction") == "bidirectional"), 3 + (kind == "LSTM")
        weights = [self.weights(passes, gates * units, depth, fan_in=depth) for depth in (width, units)]
        inputs = [x, *weights, self.weights(passes, 2 * gates * units) if bias else "", "", *states]
        return self.node_with_outputs(gates - 1, kind, *inputs, hidden_size=units, **attributes)

    def model(self, output: str, shape: Sequence[int | None] | None = None) -> onnx.ModelProto:
        """Without a shape, the output's is inferred."""
        graph = helper.make_graph(
            self._nodes,
            "model",
            [helper.make_tensor_value_info("x", TensorProto.FLOAT, self._shape)],
            [helper.make_tensor_value_info(output, TensorProto.FLOAT, shape)],
            self._constants,
        )
        opsets = [helper.make_opsetid("", self._opset)]
        if any(node.domain == "ai.onnx.ml" for node in self._nodes):
            opsets.append(helper.make_opsetid("ai.onnx.ml", 3))
        model = helper.make_model(graph, opset_imports=opsets, ir_version=9)
        return onnx.shape_inference.infer_shapes(model, data_prop=True) if shape is None else model


def mlp(sizes: Sequence[int], activation: str = "Relu", rows: int | str = 1) -> onnx.ModelProto:
    builder, value = Builder([rows, sizes[0]]), "x"
    for index, (inputs, outputs) in enumerate(itertools.pairwise(sizes)):
        value = builder.dense(builder.node(activation, value) if index else value, inputs, outputs)
    return builder.model(value)


def cnn(side: int, filters: int, hidden: int, classes: int) -> onnx.ModelProto:
    builder = Builder([1, 1, side, side])
    value = builder.node("Relu", builder.conv("x", 1, filters, [3, 3], pads=[1] * 4))
    value = builder.node("Flatten", builder.node("AveragePool", value, kernel_shape=[2, 2], strides=[2, 2]))
    value = builder.node("Tanh", builder.dense(value, filters * (side // 2) ** 2, hidden))
    return builder.model(builder.dense(value, hidden, classes))


def reference(model: onnx.ModelProto, inputs: NDArray[np.float32]) -> NDArray[np.float32]:
    """onnxruntime's last output for each of the inputs."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    return np.stack([session.run(None, {session.get_inputs()[0].name: x})[-1] for x in inputs])
