"""A recurrent node's tensors, and a function for each of its directions."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

from canc.lower.code.function import loop
from canc.lower.code.program import Program, Slot, Tensor
from canc.lower.errors import refusal
from canc.lower.graphs.operators import attributes, recurrent_activations
from canc.lower.recurrent.cells import cell_phases
from canc.lower.recurrent.lane_steps import LaneSteps
from canc.lower.recurrent.scalar_steps import ScalarSteps
from canc.lower.recurrent.steps import Steps, Sweep
from canc.lower.recurrent.vector_steps import VectorSteps

_INPUTS = ("X", "W", "R", "B", "sequence_lens", "initial_h", "initial_c")
_GATES = {"LSTM": 4, "GRU": 3, "RNN": 1}


def lower_recurrent(node: onnx.NodeProto, known: Mapping[str, Tensor], program: Program) -> dict[str, Tensor]:
    layer = _Layer(node, known)
    for direction in range(layer.directions):
        _write_direction(layer, direction, VectorSteps if program.target.kernels == "vector" else ScalarSteps, program)
        program.offer_lanes(functools.partial(_write_direction, layer, direction, LaneSteps))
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
        gates = _GATES[self.kind] * self.settings.get("hidden_size", self.units)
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


def _write_direction(layer: _Layer, direction: int, kind: type[Steps], program: Program) -> None:
    function, units, rows, directions = kind.function_type(), layer.units, layer.rows, layer.directions
    backwards = direction == 1 or layer.settings.get("direction") == b"reverse"
    state_row = f"row * {directions} + {direction}" if layer.batch_first else f"{direction * rows} + row"

    def time(step: str) -> str:
        return f"({layer.steps - 1} - ({step}))" if backwards else f"({step})"

    def x_row(step: str) -> str:
        return f"(row * {layer.steps} + {time(step)})" if layer.batch_first else f"({time(step)} * {rows} + row)"

    def y_address(step: str) -> str:
        if layer.batch_first:
            return f"y + ({x_row(step)} * {directions} + {direction}) * {units}"
        return f"y + ({time(step)} * {directions * rows} + {state_row}) * {units}"

    given = {role for role, tensor in layer.given.items() if not _is_zero(tensor)}
    activations = layer.activations[direction * len(layer.activations) // directions :]
    resets_sum = bool(layer.settings.get("linear_before_reset"))
    sweep = Sweep(
        cell_phases(layer.kind, layer.weights(direction), activations, resets_sum),
        layer.steps,
        layer.width,
        units,
        x=lambda step: f"x + {x_row(step)} * {layer.width}",
        y=y_address if "y" in layer.results else None,
        starts_at_zero="initial_h" not in given and program.goals.optimize != "size",
    )
    function.reads("x", layer.given["X"])
    if sweep.y:
        function.writes("y", layer.results["y"])
    steps = kind(sweep, function, program)
    start: list[str] = []
    end: list[str] = []
    for letter in "hc" if layer.kind == "LSTM" else "h":
        initial, last, place = f"initial_{letter}", f"last_{letter}", f"[({state_row}) * {units} + i]"
        start += loop("i", steps.lanes, f"{letter}_state[i] = {steps.constant('0.0f')};")
        if initial in given:
            function.reads(initial, layer.given[initial])
            value = (
                initial + place if isinstance(layer.given[initial].storage, Slot) else steps.constant(initial + place)
            )
            start += loop("i", units, f"{letter}_state[i] = {value};")
        if last in layer.results:
            function.writes(last, layer.results[last])
            end += loop("i", units, f"{last}{place} = {letter}_state[i];")
    body = [*steps.declarations(), *loop("row", rows, *start, *steps.loop(), *end, rolled=True)]
    function.call(program, layer.kind.lower(), body)


def _is_zero(tensor: Tensor) -> bool:
    return not isinstance(tensor.storage, Slot) and not tensor.storage.any()
