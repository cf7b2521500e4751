"""Recurrent layers. Their gates are kept in ONNX's order."""

from __future__ import annotations

from abc import abstractmethod
from dataclasses import replace
from typing import TYPE_CHECKING, Any, ClassVar

from canc.operators.layers import Shape, Units, Weights

if TYPE_CHECKING:
    from collections.abc import Callable

    from jax import Array
    from numpy.typing import NDArray

    from canc.export.tensor import Tensor
    from canc.train.network import Module

    State = tuple[Array, ...]  # the first is the layer's output
    Cell = Callable[[State, Array, Array], State]  # from the state, and the gates' sums over the input and the state

_TIME_FIRST = (1, 0, 2)
_FORGET_OFFSET = 1.0  # so that an untrained LSTM remembers


class Recurrent(Units):
    reads_axes: ClassVar = True
    gates: ClassVar[int]
    states: ClassVar[int]
    attributes: ClassVar[dict[str, Any]] = {}

    @abstractmethod
    def cell(self, module: Module) -> Cell: ...

    @abstractmethod
    def biases(self, weights: Weights) -> NDArray[Any]:
        """As ONNX has them: each gate's for the input, then each gate's for the state."""

    def output(self, shape: Shape) -> Shape:
        if len(shape) != 2:
            hint = "put `window(...) |>` ahead of the learner" if len(shape) == 1 else "put `reshape([...])` in front"
            raise self.refusal(shape, "a sequence of rows", hint)
        return super().output(shape)

    def apply(self, x: Array, module: Module) -> Array:
        import jax
        import jax.numpy as jnp

        width = self.gates * self.units
        inputs = x.swapaxes(0, 1) @ module.weight("kernel", x.shape[-1], width) + module.weight("bias", width)
        recurrent, cell = module.weight("recurrent", self.units, width), self.cell(module)

        def step(state: State, from_input: Array) -> tuple[State, Array]:
            state = cell(state, from_input, state[0] @ recurrent)
            return state, state[0]

        last, outputs = jax.lax.scan(step, (jnp.zeros((len(x), self.units)),) * self.states, inputs)
        return outputs.swapaxes(0, 1) if self.keep_axes else last[0]

    def export(self, x: Tensor, weights: Weights) -> Tensor:
        import numpy as np
        from onnx.helper import make_node

        graph, steps = x.graph, x.arranged(_TIME_FIRST)
        arrays = weights["kernel"].T, weights["recurrent"].T, self.biases(weights).ravel()
        inputs = [steps.name, *(graph.constant(array[None]) for array in arrays)]
        skipped = [] if self.keep_axes else [""]  # the first output has every step's state, and the second the last
        attributes: dict[str, Any] = {"hidden_size": self.units, **self.attributes}
        graph.add_node(lambda _, output: make_node(self.keyword.upper(), inputs, [*skipped, output], **attributes))
        name = graph.add("Squeeze", graph.value, np.array([1 if self.keep_axes else 0], np.int64))  # the direction
        shape = self.output(x.shape)
        return replace(steps, name=name).sized(shape) if self.keep_axes else x.newest(graph, [self.units])


class Lstm(Recurrent):
    """Long short-term memory, with one bias a gate. It gives its last state, unless a later layer needs each step."""

    keyword: ClassVar = "lstm"
    gates: ClassVar = 4
    states: ClassVar = 2

    def cell(self, module: Module) -> Cell:
        import jax.numpy as jnp
        from jax.nn import sigmoid

        def update(state: State, from_input: Array, from_state: Array) -> State:
            admit, show, keep, candidate = jnp.split(from_input + from_state, self.gates, -1)
            memory = sigmoid(keep + _FORGET_OFFSET) * state[1] + sigmoid(admit) * jnp.tanh(candidate)
            return sigmoid(show) * jnp.tanh(memory), memory

        return update

    def biases(self, weights: Weights) -> NDArray[Any]:
        import numpy as np

        biases = np.zeros((2, self.gates, self.units))
        biases[0] = weights["bias"].reshape(self.gates, -1)
        biases[0, 2] += _FORGET_OFFSET
        return biases


class Gru(Recurrent):
    """A gated recurrent unit. It gives its last state, unless a later layer needs each step."""

    keyword: ClassVar = "gru"
    gates: ClassVar = 3
    states: ClassVar = 1
    attributes: ClassVar = {"linear_before_reset": 1}  # one product a step serves all three gates

    def cell(self, module: Module) -> Cell:
        import jax.numpy as jnp
        from jax.nn import sigmoid

        state_bias, gated = module.weight("state_bias", self.units), 2 * self.units

        def update(state: State, from_input: Array, from_state: Array) -> State:
            keep, reset = jnp.split(sigmoid(from_input[:, :gated] + from_state[:, :gated]), 2, -1)
            candidate = jnp.tanh(from_input[:, gated:] + reset * (from_state[:, gated:] + state_bias))
            return (candidate + keep * (state[0] - candidate),)

        return update

    def biases(self, weights: Weights) -> NDArray[Any]:
        import numpy as np

        return np.concatenate([weights["bias"], np.zeros(2 * self.units), weights["state_bias"]])
