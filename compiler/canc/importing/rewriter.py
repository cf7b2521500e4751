"""Building a graph node by node, while rules replace each with operators that lowering has, or with fewer of them."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

from canc.lower.errors import first_line, refusal
from canc.lower.graphs.operators import attributes, is_recurrent, is_tree
from canc.lower.graphs.reading import Graph
from canc.lower.graphs.rearranging import REARRANGING, rearranged
from canc.lower.graphs.static import StaticGraph

# Takes the rewriter, the node's inputs, and its attributes by name. None leaves the node as it is.
Rule = Callable[..., str | Sequence[str] | None]
View = tuple[str, NDArray[np.int32]]  # a value, and the place in it of each element of another

MOST_NODES = 100_000
_MOST_CONSTANT_BYTES = 1 << 30
_MOST_VIEWED = 1 << 26  # elements of all views together
_AXES_AS_INPUT = 18  # the opset from which reductions take their axes as an input, as ReduceSum always does
# What NumPy, ONNX or a rule raises on a node that is not as its operator is defined.
_FAULTS = (ArithmeticError, AttributeError, LookupError, RuntimeError, TypeError, ValueError, onnx.defs.SchemaError)


class Rewriter(StaticGraph):
    """Calling it adds an operator. Nothing is removed: what a rule bypasses is dropped at the end, as unneeded."""

    def __init__(self, input: str, shape: Sequence[int], opset: int, rules: Mapping[str, Rule]) -> None:
        super().__init__(Graph([], {}, input, tuple(shape), input, opset))
        self.layer = ""  # that new nodes belong to
        self.makers: dict[str, onnx.NodeProto] = {}
        self.last_steps: dict[str, str] = {}  # that are computed apart from a bidirectional layer, with its output
        self._rules = rules
        self._views: dict[str, View] = {}
        self._made: dict[tuple[Any, ...], Any] = {}
        self._calls, self._constant_bytes, self._viewed = itertools.count(), 0, 0

    def __call__(self, operator: str, *inputs: Any, **settings: Any) -> str:
        """Inputs that are not names become constants. Returns the first output."""
        return self.apply(operator, inputs, settings)[0]

    @np.errstate(all="ignore")
    def run(self, nodes: Iterable[onnx.NodeProto], names: dict[str, str]) -> None:
        """Add another graph's nodes. `names` says what its values are called here, and gains the new ones."""
        for node in nodes:
            self.layer = node.name
            try:
                inputs = [names[name] if name else "" for name in node.input]
                results = self._tree(node, inputs[0]) if is_tree(node) else self._other(node, inputs, names)
            except _FAULTS as error:
                raise refusal([f"its {node.op_type} is not valid ONNX ({first_line(error)})"]) from error
            names.update(zip(node.output, results, strict=False))

    def apply(self, operator: str, given: Sequence[Any], settings: Mapping[str, Any], outputs: int = 1) -> list[str]:
        if next(self._calls) > MOST_NODES:
            raise refusal([f"it has over {MOST_NODES:,} nodes once its loops are written out"])
        inputs = [value if isinstance(value, str) else self.literal(value) for value in given]
        if operator in self._rules and (result := self._rules[operator](self, *inputs, **settings)) is not None:
            return [result] if isinstance(result, str) else list(result)
        return self.plain(operator, inputs, settings, outputs)

    def plain(self, operator: str, given: Sequence[Any], settings: Mapping[str, Any], outputs: int = 1) -> list[str]:
        """Add a node without asking the rules, unless there is an equal one."""
        inputs = [value if isinstance(value, str) else self.literal(value) for value in given]
        node = helper.make_node(operator, inputs, [], **settings)
        key = (node.SerializeToString(), outputs)
        if key not in self._made:
            node.name, node.output[:] = self.layer, itertools.islice(self._fresh, outputs)
            self._made[key] = list(node.output)
            self.add(node)
        return list(self._made[key])

    def add(self, node: onnx.NodeProto) -> None:
        count = len(self.nodes)
        if node.op_type.endswith("uantizeLinear"):  # quantised weights stay so
            self._infer(node)
            self.nodes.append(node)
        else:
            super().add(node)
        if len(self.nodes) > count:
            self.makers |= dict.fromkeys(node.output, self.nodes[-1])
            if view := self._view_through(self.nodes[-1]):
                self._views[node.output[0]] = view

    def constant(self, value: Any, name: str | None = None) -> str:
        self._constant_bytes += np.asarray(value).nbytes
        if self._constant_bytes > _MOST_CONSTANT_BYTES:
            raise refusal(["its constants take over 1 GiB"])
        return super().constant(value, name)

    def literal(self, value: Any) -> str:
        """A constant, with floats of any width as float32. Equal ones have one name."""
        with np.errstate(over="ignore"):
            array = np.asarray(value)
            array = array.astype(np.float32) if array.dtype.kind == "f" else array
        key = (array.dtype, array.shape, array.tobytes())
        if key not in self._made:
            self._made[key] = self.constant(array)
        return str(self._made[key])

    def known(self, value: str, what: str) -> NDArray[Any]:
        if value not in self.constants:
            raise refusal([f"{what} is not known before it runs"])
        return self.constants[value]

    def size(self, value: str) -> int:
        return math.prod(self.shapes[value])

    def maker(self, value: str, *operators: str) -> onnx.NodeProto | None:
        """The node that gives this value, if it is one of these."""
        node = self.makers.get(value)
        return node if node is not None and node.op_type in operators else None

    def shaped(self, value: str, shape: Sequence[int]) -> str:
        return self("Reshape", value, np.array(shape, np.int64))

    def part(self, value: str, axis: int, start: int, end: int) -> str:
        return self("Slice", value, [start], [end], [axis])

    def reduce(self, operator: str, value: str, axes: Sequence[int], keepdims: int = 1) -> str:
        if operator == "ReduceSum" or self.opset >= _AXES_AS_INPUT:
            return self(operator, value, list(axes), keepdims=keepdims)
        return self(operator, value, axes=list(axes), keepdims=keepdims)

    def view(self, value: str) -> View:
        """Where a value's elements were before operators that only move them."""
        if value not in self._views:
            self._viewed += self.size(value)
            self._views[value] = value, np.arange(self.size(value), dtype=np.int32).reshape(self.shapes[value])
        return self._views[value]

    def also_lies_at(self, value: str, view: View) -> str:
        self._views[value] = view
        return value

    def _view_through(self, node: onnx.NodeProto) -> View | None:
        shape = self.shapes[node.output[-1]]
        moved = node.input if node.op_type == "Concat" else node.input[:1]
        if node.op_type not in REARRANGING or any(
            name and name not in self.constants for name in node.input[len(moved) :]
        ):
            return None
        if self._viewed + math.prod(shape) + sum(map(self.size, moved)) > _MOST_VIEWED:
            return None
        bases, places = zip(*map(self.view, moved), strict=True)
        if len(set(bases)) > 1:
            return None
        self._viewed += math.prod(shape)
        return bases[0], rearranged(node, [*places, *map(self.constants.get, node.input[len(moved) :])], shape)

    def _tree(self, source: onnx.NodeProto, features: str) -> list[str]:
        node = onnx.NodeProto()
        node.CopyFrom(source)
        is_classifier = node.op_type == "TreeEnsembleClassifier"
        node.input[:] = [self("Cast", features, to=onnx.TensorProto.FLOAT)]
        node.output[:] = itertools.islice(self._fresh, 1 + is_classifier)
        self.add(node)
        if not is_classifier:
            return list(node.output)
        classes = next((list(field.ints) for field in node.attribute if field.name == "classlabels_int64s"), [])
        return [self.label(node.output[1], classes) if source.output[0] else "", node.output[1]]

    def label(self, scores: str, classes: Sequence[int]) -> str:
        """The class with the highest score, or its place if the classes are not numbers."""
        best = self("ArgMax", scores, axis=-1, keepdims=0)
        return self("Gather", list(classes), best) if classes else best

    def _other(self, node: onnx.NodeProto, inputs: list[str], names: dict[str, str]) -> list[str]:
        settings = attributes(node)
        if any(isinstance(value, onnx.GraphProto) for value in settings.values()):
            settings["names"] = names
        if node.op_type == "Split":
            settings["num_outputs"] = len(node.output)
        outputs = 2 + (node.op_type == "LSTM") if is_recurrent(node) else len(node.output)
        return self.apply(node.op_type, inputs, settings, outputs)

    def initialisers(self, graph: onnx.GraphProto) -> dict[str, str]:
        return {tensor.name: self.literal(tensor_values(tensor)) for tensor in graph.initializer}


def tensor_values(tensor: onnx.TensorProto) -> NDArray[Any]:
    if tensor.data_location == tensor.EXTERNAL:
        raise refusal(["its weights are in an external file that was not loaded"])
    try:
        return numpy_helper.to_array(tensor)
    except (KeyError, TypeError, ValueError) as error:
        raise refusal([f"it is not valid ONNX ({first_line(error)})"]) from error
