"""LSTM and GRU as a loop over time, which TVM cannot import. A step's gates are one dense layer over [x, h]."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

from canc.lower.c_function import Function, loop
from canc.lower.graph import refusal
from canc.lower.operators import RECURRENT_ACTIVATIONS, attributes, recurrent_activations
from canc.lower.packing import add_microkernel, pack
from canc.lower.program import Program, Slot, Tensor
from canc_targets.target import Target

_INPUTS = ("X", "W", "R", "B", "sequence_lens", "initial_h", "initial_c")


def lower_recurrent(
    node: onnx.NodeProto, known: Mapping[str, Tensor], program: Program, target: Target
) -> dict[str, Tensor]:
    layer = _Layer(node, known)
    for direction in range(layer.directions):
        _Pass(layer, direction, program, target).write()
    return {name: layer.results[role] for role, name in zip(layer.roles, node.output, strict=False) if name}


class _Layer:
    """A node's sizes and tensors."""

    def __init__(self, node: onnx.NodeProto, known: Mapping[str, Tensor]) -> None:
        self.kind, self.settings = node.op_type, attributes(node)
        self.given = {role: known[name] for role, name in zip(_INPUTS, node.input, strict=False) if name}
        self.activations = recurrent_activations(node)
        self.batch_first = bool(self.settings.get("layout"))
        self.directions = 2 if self.settings.get("direction") == b"bidirectional" else 1
        *leading, self.width = self.given["X"].shape
        self.steps, self.rows = leading[::-1] if self.batch_first else leading
        self.units = self.given["R"].shape[-1]
        state = (self.rows, self.directions) if self.batch_first else (self.directions, self.rows)
        self.state_shape = (*state, self.units)
        self._check()

        sequence = (self.rows, self.steps, self.directions) if self.batch_first else (self.steps, *state)
        self.roles = ("y", "last_h", "last_c")
        self.results = {
            role: Tensor.variable((*sequence, self.units) if role == "y" else self.state_shape)
            for role, name in zip(self.roles, node.output, strict=False)
            if name
        }

    def _check(self) -> None:
        gates = (4 if self.kind == "LSTM" else 3) * self.settings.get("hidden_size", self.units)
        shapes = {
            "W": (self.directions, gates, self.width),
            "R": (self.directions, gates, self.settings.get("hidden_size", self.units)),
            "B": (self.directions, 2 * gates),
            "initial_h": self.state_shape,
            "initial_c": self.state_shape,
        }
        problems = [
            f"{self.kind}'s {role} has the shape {list(tensor.shape)}, not {list(shapes[role])}"
            for role, tensor in self.given.items()
            if tensor.shape != shapes.get(role, tensor.shape)
        ]
        problems += [
            f"{self.kind}'s {role} must be a constant"
            for role, tensor in self.given.items()
            if role in ("W", "R", "B", "sequence_lens") and isinstance(tensor.storage, Slot)
        ]
        if not problems and "sequence_lens" in self.given and (self.given["sequence_lens"].values != self.steps).any():
            problems.append(f"{self.kind}'s sequence_lens must all be {self.steps}, the length of its input")
        if not self.units * self.steps * self.rows:
            problems.append(f"{self.kind} has no units, steps or rows")
        if problems:
            raise refusal(problems)

    def weights(self, direction: int) -> tuple[NDArray[Any], ...]:
        """Those of x and of h as [depth, gates], and the bias of each."""
        of_x, of_h = (self.given[role].values[direction].T for role in ("W", "R"))
        biases = self.given["B"].values[direction] if "B" in self.given else np.zeros(2 * of_x.shape[1], np.float32)
        return of_x, of_h, *np.split(biases, 2)


class _Pass:
    """The function that runs one direction of a layer."""

    def __init__(self, layer: _Layer, direction: int, program: Program, target: Target) -> None:
        self._layer, self._direction, self._program, self._target = layer, direction, program, target
        self._function = Function()
        # Loops over units run whole vectors. Nothing reads what the spare lanes compute.
        self._lanes = layer.units + -layer.units % target.vector_lanes
        names = layer.activations[direction * len(layer.activations) // layer.directions :]
        self._activations = [RECURRENT_ACTIVATIONS[name].format for name in names]

    def write(self) -> None:
        layer, function = self._layer, self._function
        units, width, rows, directions = layer.units, layer.width, layer.rows, layer.directions
        backwards = self._direction == 1 or layer.settings.get("direction") == b"reverse"
        if layer.batch_first:
            x_row, state_row = f"row * {layer.steps} + t", f"row * {directions} + {self._direction}"
            y_row = f"({x_row}) * {directions} + {self._direction}"
        else:
            x_row, state_row = f"t * {rows} + row", f"{self._direction * rows} + row"
            y_row = f"t * {directions * rows} + {state_row}"

        function.reads("x", layer.given["X"])
        function.writes("joined", Tensor.variable((width + self._lanes,)))
        states = {"h": f"joined[{width} + i]"} | ({"c": "cell[i]"} if layer.kind == "LSTM" else {})
        step = [
            f"const int32_t t = {f'{layer.steps - 1} - step' if backwards else 'step'};",
            *loop("i", width, f"joined[i] = x[({x_row}) * {width} + i];"),
            *(self._lstm_step() if layer.kind == "LSTM" else self._gru_step()),
        ]
        if "y" in layer.results:
            function.writes("y", layer.results["y"])
            step += loop("i", units, f"y[({y_row}) * {units} + i] = {states['h']};")

        start: list[str] = []
        end: list[str] = []
        for letter, state in states.items():
            initial, last, place = f"initial_{letter}", f"last_{letter}", f"[({state_row}) * {units} + i]"
            start += loop("i", self._lanes, f"{state} = 0.0f;")
            if initial in layer.given and not _is_zero(layer.given[initial]):
                function.reads(initial, layer.given[initial])
                start += loop("i", units, f"{state} = {initial}{place};")
            if last in layer.results:
                function.writes(last, layer.results[last])
                end += loop("i", units, f"{last}{place} = {state};")
        body = loop("row", rows, *start, *loop("step", layer.steps, *step, rolled=True), *end, rolled=True)
        function.call(self._program, layer.kind.lower(), body)

    def _lstm_step(self) -> Iterator[str]:
        units = self._layer.units
        of_x, of_h, x_bias, h_bias = self._layer.weights(self._direction)
        gate, candidate, squash = self._activations[:3]
        self._function.writes("cell", Tensor.variable((self._lanes,)))
        yield from self._dense("gates", "joined", np.vstack([of_x, of_h]), x_bias + h_bias)
        yield from loop(
            "i",
            self._lanes,
            f"const float kept = {gate(f'gates[{2 * units} + i]')} * cell[i];",
            f"cell[i] = canc_fmaf({gate('gates[i]')}, {candidate(f'gates[{3 * units} + i]')}, kept);",
            f"joined[{self._layer.width} + i] = {gate(f'gates[{units} + i]')} * {squash('cell[i]')};",
        )

    def _gru_step(self) -> Iterator[str]:
        units, width = self._layer.units, self._layer.width
        of_x, of_h, x_bias, h_bias = self._layer.weights(self._direction)
        of_both, bias = np.vstack([of_x, of_h]), x_bias + h_bias
        gate, candidate = self._activations[:2]
        gates, new = slice(2 * units), slice(2 * units, None)
        reset, h = gate(f"gates[{units} + i]"), f"joined[{width} + i]"
        yield from self._dense("gates", "joined", of_both[:, gates], bias[gates])
        if self._layer.settings.get("linear_before_reset"):
            yield from self._dense("from_x", "joined", of_x[:, new], x_bias[new])
            yield from self._dense("from_h", f"joined + {width}", of_h[:, new], h_bias[new])
            total = f"canc_fmaf({reset}, from_h[i], from_x[i])"
        else:
            self._function.writes("gated", Tensor.variable((width + self._lanes,)))
            yield from loop("i", width, "gated[i] = joined[i];")
            yield from loop("i", self._lanes, f"gated[{width} + i] = {reset} * {h};")
            yield from self._dense("total", "gated", of_both[:, new], bias[new])
            total = "total[i]"
        yield from loop(
            "i",
            self._lanes,
            f"const float fresh = {candidate(total)};",
            f"{h} = canc_fmaf({gate('gates[i]')}, {h} - fresh, fresh);",
        )

    def _dense(self, sums: str, source: str, matrix: NDArray[Any], bias: NDArray[Any]) -> list[str]:
        spare = (0, self._lanes - self._layer.units)
        packed = pack(np.pad(matrix, [(0, 0), spare]), np.pad(bias, spare), self._target)
        tiles, rows, columns = packed.shape
        self._function.reads(f"{sums}_weights", Tensor.constant(packed))
        self._function.writes(sums, Tensor.variable((tiles * columns,)))
        microkernel = add_microkernel(self._program, self._target, rows - 1, columns)
        call = f"{microkernel}({sums} + tile * {columns}, {source}, {sums}_weights + tile * {rows * columns});"
        return loop("tile", tiles, call, rolled=True)


def _is_zero(tensor: Tensor) -> bool:
    return not isinstance(tensor.storage, Slot) and not tensor.storage.any()
