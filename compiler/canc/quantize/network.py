"""A float model as the quantiser reads it, and the writing of models that are made from it."""

from __future__ import annotations

import itertools
import json
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike, NDArray
from onnx import helper, numpy_helper, version_converter

from canc.lower.errors import first_line, refusal
from canc.lower.graphs.layers import PARAMETERS_KEY, count_constants, name_after_layers, stored_parameters
from canc.lower.graphs.operators import STANDARD_DOMAINS
from canc.lower.graphs.reading import Graph, read_graph, rewired
from canc.lower.graphs.static import StaticGraph

_OPSET = 21  # the first with 16-bit integers
_IR_VERSION = 10


class Network:
    """Its nodes are the model's own, so a symbolic batch size survives. Shapes are those of a batch of one."""

    def __init__(self, model: onnx.ModelProto) -> None:
        self._other_opsets = [entry for entry in model.opset_import if entry.domain not in STANDARD_DOMAINS]
        source = read_graph(model)
        name_after_layers(source.nodes)
        self.static = StaticGraph(source)
        self._parameters = stored_parameters(model) or count_constants(self.static)
        given = (value for value in model.graph.input if value.name == source.input)
        self._is_batched = any(not axis.dim_value for value in given for axis in value.type.tensor_type.shape.dim[:1])
        if source.opset < _OPSET:
            try:
                source = read_graph(version_converter.convert_version(self.model(source), _OPSET))
            except (version_converter.ConvertError, RuntimeError) as error:
                raise refusal(
                    [f"quantising needs opset {_OPSET}, and converting fails ({first_line(error)})"]
                ) from None
            name_after_layers(source.nodes)
            self.static = StaticGraph(source)
        self.source, self.shapes, self.constants = source, self.static.shapes, self.static.constants
        self.nodes = [node for node in source.nodes if not self.constants.keys() >= set(filter(None, node.output))]
        self.producers = {name: node for node in self.nodes for name in node.output}
        self.readers: dict[str, list[onnx.NodeProto]] = defaultdict(list)
        for node in self.nodes:
            for name in dict.fromkeys(node.input):
                self.readers[name].append(node)

    def only_reader(self, value: str) -> onnx.NodeProto | None:
        readers = self.readers[value]
        return readers[0] if len(readers) == 1 and value != self.source.output else None

    def model(self, graph: Graph, output_shape: Sequence[int] | None = None) -> onnx.ModelProto:
        """Without `output_shape`, the graph takes and gives what the float model does."""
        shapes: list[list[Any]] = [
            list(graph.input_shape),
            list(output_shape or self.static.shapes[self.static.output]),
        ]
        if self._is_batched and not output_shape:
            shapes = [["batch", *shapes[0][1:]], [None, *shapes[1][1:]][: len(shapes[1])]]
        inputs, outputs = (
            [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape)]
            for name, shape in zip((graph.input, graph.output), shapes, strict=True)
        )
        nodes = [rewired(node, node.input, node.output) for node in graph.nodes]
        for number, node in enumerate(nodes):
            node.name = f"{node.name}/{node.op_type}_{number}"
        read = {name for node in nodes for name in node.input}
        constants = [numpy_helper.from_array(array, name) for name, array in graph.constants.items() if name in read]
        model = helper.make_model(
            helper.make_graph(nodes, "canc", inputs, outputs, constants),
            opset_imports=[helper.make_opsetid("", graph.opset), *self._other_opsets],
            ir_version=_IR_VERSION,
            producer_name="canc",
        )
        helper.set_model_props(model, {PARAMETERS_KEY: json.dumps(self._parameters)})
        return model


class Draft:
    """The nodes of a new graph, which may read the network's constants."""

    def __init__(self, network: Network) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: dict[str, NDArray[Any]] = dict(network.source.constants)
        names = (f"quantized_{number}" for number in itertools.count())
        self._fresh = (name for name in names if name not in network.shapes)

    def name(self) -> str:
        return next(self._fresh)

    def add(self, layer: str, operator: str, *inputs: str | ArrayLike, output: str = "", **attributes: Any) -> str:
        """An input that is not a name becomes a constant."""
        names = [value if isinstance(value, str) else self.name() for value in inputs]
        self.constants |= {n: np.asarray(v) for n, v in zip(names, inputs, strict=True) if not isinstance(v, str)}
        self.nodes.append(helper.make_node(operator, names, [output or self.name()], layer, **attributes))
        return str(self.nodes[-1].output[0])
