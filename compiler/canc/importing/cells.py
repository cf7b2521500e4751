"""Finding the steps of a recurrent layer that was exported as a Loop or written out, and making them one node again."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper

from canc.importing.rewriter import Rewriter
from canc.importing.views import is_in_order
from canc.lower.graphs.operators import attributes
from canc.lower.graphs.reading import needed_nodes

Source = tuple[str, tuple[int, ...]]  # a value, and places in it

_ACTIVATIONS = ("Tanh", "Relu", "Sigmoid")
_DEEPEST_SUM = 4
_MOST_UNITS = 1 << 12


class _Affine(NamedTuple):
    matrices: dict[Source, NDArray[Any]]  # each [unit, place]
    bias: NDArray[Any]


@dataclass
class _Step:
    kind: str
    activations: list[str]
    gates: list[_Affine]  # in ONNX's order
    before: str = ""  # a GRU's state or an LSTM's cell, from the step before
    cell: str = ""
    reset_bias: NDArray[Any] | None = None  # of a GRU that resets after its product


@dataclass
class _Layer:
    first: _Step
    of_x: NDArray[Any]
    of_h: NDArray[Any] | None
    inputs: list[Source] = field(default_factory=list)
    states: list[str] = field(default_factory=list)
    cell: str = ""


def rolled_up(b: Rewriter, result: str) -> list[onnx.NodeProto] | None:
    """The nodes that give the result, with a recurrent node for each run of steps. None if there is no such run."""
    nodes, finder = needed_nodes(b.nodes, {result}), _Finder(b)
    for node in nodes:
        finder.look_at(node)
    added: dict[str, list[onnx.NodeProto]] = {}
    for layer in finder.layers:
        if len(layer.states) > 1 and layer.of_h is not None and len({base for base, _ in layer.inputs}) == 1:
            added |= {state: [] for state in layer.states} | {layer.states[0]: list(_nodes(b, layer))}
    return (
        needed_nodes([new for node in nodes for new in added.get(node.output[0], [node])], {result}) if added else None
    )


def _nodes(b: Rewriter, layer: _Layer) -> Iterator[onnx.NodeProto]:
    first, (base, _), name = layer.first, layer.inputs[0], layer.states[0]
    units, places = b.size(name), np.array([places for _, places in layer.inputs])
    is_reversed = places[0, 0] > places[-1, 0]
    order = slice(None, None, -1 if is_reversed else 1)

    def node(operator: str, inputs: list[Any], *outputs: str, **settings: Any) -> onnx.NodeProto:
        names = [value if isinstance(value, str) else b.literal(value) for value in inputs]
        return helper.make_node(operator, names, outputs, b.makers[name].name, **settings)

    biases = np.zeros((2, len(first.gates), units))
    biases[0] = [gate.bias for gate in first.gates]
    settings = {"hidden_size": units, "activations": first.activations}
    if first.reset_bias is not None:
        biases[1, -1], settings["linear_before_reset"] = first.reset_bias, 1
    inputs = [f"{name} x", [layer.of_x], [layer.of_h], biases.reshape(1, -1)]
    if first.kind == "GRU":
        yield node("Reshape", [first.before, [1, 1, units]], f"{name} first")
        inputs += ["", f"{name} first"]
    yield node("Reshape", [base, [-1]], f"{name} flat")
    yield node("Gather", [f"{name} flat", places[order, None]], f"{name} x")
    yield node(first.kind, inputs, f"{name} y", direction="reverse" if is_reversed else "forward", **settings)
    for step, state in enumerate(layer.states[order]):
        yield node("Gather", [f"{name} y", step], f"{state} h")
        yield node("Reshape", [f"{state} h", np.array(b.shapes[state], np.int64)], state)


class _Finder:
    def __init__(self, b: Rewriter) -> None:
        self._b = b
        self.layers: list[_Layer] = []
        self._by_state: dict[str, _Layer] = {}
        self._by_cell: dict[str, _Layer] = {}

    def look_at(self, node: onnx.NodeProto) -> None:
        state = node.output[0]
        if node.op_type not in ("Mul", "Add", *_ACTIVATIONS) or self._b.size(state) > _MOST_UNITS:
            return
        step = next(itertools.chain(self._lstm(state), self._gru(state), self._rnn(state)), None)
        if step is None or any(len(gate.bias) != self._b.size(state) for gate in step.gates):
            return
        if step.kind == "RNN":
            earlier = [self._by_state.get(base) for base, _ in step.gates[0].matrices]
        else:
            earlier = [(self._by_cell if step.kind == "LSTM" else self._by_state).get(step.before)]
        layer = next((layer for layer in earlier if layer and self._continues(layer, step)), None) or self._start(step)
        if layer:
            layer.states.append(state)
            layer.cell = step.cell
            self._by_state[state] = self._by_cell[step.cell] = layer

    def _start(self, step: _Step) -> _Layer | None:
        """The products of a state of zeros are folded away, so the second step shows their weights."""
        known = self._b.constants.get(step.before)
        if step.kind != "RNN" and (step.kind == "LSTM" if known is None else known.any()):
            return None
        if not (parts := self._weights(step, step.before if step.kind == "GRU" else "")):
            return None
        self.layers.append(
            _Layer(step, parts[1], None if known is not None or step.kind == "RNN" else parts[2], [parts[0]])
        )
        return self.layers[-1]

    def _continues(self, layer: _Layer, step: _Step) -> bool:
        first, parts = layer.first, self._weights(step, layer.states[-1])
        follows = step.kind == "RNN" or step.before == (layer.cell or layer.states[-1])
        if not parts or not follows or (first.kind, first.activations) != (step.kind, step.activations):
            return False
        pairs = [(layer.of_x, parts[1]), (first.reset_bias, step.reset_bias)]
        pairs += [(old.bias, new.bias) for old, new in zip(first.gates, step.gates, strict=True)]
        pairs += [] if layer.of_h is None else [(layer.of_h, parts[2])]
        if not parts[2].any() or not all(np.array_equal(old, new) for old, new in pairs):  # type: ignore[arg-type]
            return False
        layer.of_h = parts[2]
        layer.inputs.append(parts[0])
        return True

    def _weights(self, step: _Step, state: str) -> tuple[Source, NDArray[Any], NDArray[Any]] | None:
        """The one input beside the state, and the weights of each."""
        units = len(step.gates[0].bias)
        h = self._source(state, units)
        others = {source for gate in step.gates for source in gate.matrices} - {h}
        if len(others) != 1:
            return None
        of_x, of_h = (
            np.vstack([gate.matrices.get(source, np.zeros((units, len(source[1])))) for gate in step.gates])
            for source in (*others, h)
        )
        return others.pop(), of_x, of_h

    def _lstm(self, state: str) -> Iterator[_Step]:
        for output, squashed in self._pairs(state, "Mul"):
            squash = self._b.maker(squashed, *_ACTIVATIONS)
            if not squash or not (o := self._gate(output, "Sigmoid")):
                continue
            for kept, new in self._pairs(squash.input[0], "Add"):
                for (forget, before), (take, candidate) in itertools.product(
                    self._pairs(kept, "Mul"), self._pairs(new, "Mul")
                ):
                    f, i, g = (
                        self._gate(forget, "Sigmoid"),
                        self._gate(take, "Sigmoid"),
                        self._gate(candidate, squash.op_type),
                    )
                    if f and i and g:
                        yield _Step("LSTM", ["Sigmoid", *[squash.op_type] * 2], [i, o, f, g], before, squash.input[0])

    def _gru(self, state: str) -> Iterator[_Step]:
        for update, before, candidate in self._blends(state):
            squash, z = self._b.maker(candidate, *_ACTIVATIONS), self._gate(update, "Sigmoid")
            if squash and z and self._b.size(before) == self._b.size(state):
                for r, total, bias in self._candidates(squash.input[0], before):
                    yield _Step("GRU", ["Sigmoid", squash.op_type], [z, r, total], before, reset_bias=bias)

    def _blends(self, value: str) -> Iterator[tuple[str, str, str]]:
        """z, h and n, if the value is z h + (1 - z) n as in Keras, or z (h - n) + n as in PyTorch."""
        b = self._b
        for kept, new in self._pairs(value, "Add"):
            for z, factor in self._pairs(kept, "Mul"):
                yield from ((z, h, n) for h, n in self._pairs(factor, "Sub")[:1] if n == new)
                for rest, n in self._pairs(new, "Mul"):
                    complement = b.maker(rest, "Sub")
                    if complement and complement.input[1] == z and np.all(b.constants.get(complement.input[0]) == 1):
                        yield z, factor, n

    def _candidates(self, value: str, state: str) -> Iterator[tuple[_Affine, _Affine, NDArray[Any] | None]]:
        """A GRU's reset gate and its candidate's sum. The reset comes after the state's product, or before it."""
        h = self._source(state, self._b.size(state))
        for from_x, gated in self._pairs(value, "Add"):
            for reset, from_h in self._pairs(gated, "Mul"):
                r, x_part, h_part = self._gate(reset, "Sigmoid"), self._affine(from_x), self._affine(from_h)
                if r and x_part and h_part and h not in x_part.matrices and h_part.matrices.keys() <= {h}:
                    yield r, _Affine(x_part.matrices | h_part.matrices, x_part.bias), h_part.bias
        total = self._affine(value)
        for source in total.matrices if total else ():
            for reset, gated in self._pairs(source[0], "Mul"):
                if total and gated == state and source[1] == tuple(range(len(h[1]))) and h not in total.matrices:
                    renamed = {h if key == source else key: matrix for key, matrix in total.matrices.items()}
                    yield from [(r, _Affine(renamed, total.bias), None)] if (r := self._gate(reset, "Sigmoid")) else []

    def _rnn(self, state: str) -> Iterator[_Step]:
        if total := self._gate(state, *_ACTIVATIONS):
            yield _Step("RNN", [self._b.makers[state].op_type], [total])

    def _pairs(self, value: str, operator: str) -> list[tuple[str, str]]:
        """The operands in both orders."""
        node = self._b.maker(value, operator)
        if not node or any(self._b.shapes[name][-1:] != self._b.shapes[value][-1:] for name in node.input):
            return []
        left, right = map(self._unshaped, node.input)
        return [(left, right), (right, left)]

    def _unshaped(self, value: str) -> str:
        base, places = self._b.view(value)
        return base if is_in_order(places, self._b.size(base)) else value

    def _source(self, state: str, units: int) -> Source:
        base, places = self._b.view(state) if state else ("", np.arange(units))
        return base, tuple(places.ravel().tolist())

    def _gate(self, value: str, *activations: str) -> _Affine | None:
        node = self._b.maker(value, *activations)
        return self._affine(node.input[0]) if node else None

    def _affine(self, value: str, places: NDArray[Any] | None = None, depth: int = _DEEPEST_SUM) -> _Affine | None:
        """These elements of the value, or all, as a sum of products of single rows by constant matrices."""
        b = self._b
        value, every = b.view(value)
        places = every.ravel() if places is None else every.ravel()[places]
        if value in b.constants:
            return _Affine({}, b.constants[value].ravel()[places])
        node = b.maker(value, "Add", "MatMul", "Gemm")
        if not node or not depth or not places.size:
            return None
        parts: list[_Affine | None] = []
        for name in node.input if node.op_type == "Add" else filter(None, node.input[2:]):
            spread = np.broadcast_to(np.arange(b.size(name)).reshape(b.shapes[name]), b.shapes[value])
            parts.append(self._affine(name, spread.flat[places], depth - 1))
        if node.op_type != "Add":
            parts.append(self._product(node, places))
        total = _Affine({}, np.zeros(len(places), np.float32))
        for part in parts:
            if part is None or total.matrices.keys() & part.matrices.keys():
                return None
            total = _Affine(total.matrices | part.matrices, total.bias + part.bias)
        return total

    def _product(self, node: onnx.NodeProto, places: NDArray[Any]) -> _Affine | None:
        matrix, settings = self._b.constants.get(node.input[1]), attributes(node)
        is_scaled = {settings.get("alpha", 1), settings.get("beta", 1)} != {1}
        if matrix is None or matrix.ndim != 2 or settings.get("transA") or is_scaled:
            return None
        matrix = matrix if settings.get("transB") else matrix.T
        rows, columns = np.divmod(places, len(matrix))
        base, read = self._b.view(node.input[0])
        source = base, tuple(read.reshape(-1, matrix.shape[1])[rows[0]].tolist())
        return _Affine({source: matrix[columns]}, np.zeros(len(places), np.float32)) if np.ptp(rows) == 0 else None
