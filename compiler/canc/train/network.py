"""A stack of layers with its weights: initialised, trained, run and exported."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import jax
import numpy as np
from flax import linen, traverse_util
from numpy.typing import NDArray

from canc.export.graph import Graph
from canc.export.tensor import Tensor
from canc.language.arguments import Mistake
from canc.operators.layers import Layer, Shape, Stack, Weights
from canc.train.descent import Rows, Schedule, Variables, in_batches, minimize
from canc.train.examples import Session
from canc_runtime.errors import ModelError

RowLoss = Callable[[jax.Array, jax.Array], jax.Array]  # from a batch of outputs and of their targets

LEAST_SPREAD = 1e-6  # of a network's outputs: rounding alone makes this much

_MOST_WEIGHTS = 1 << 25


class Module(linen.Module):
    """Holds one layer's weights."""

    layer: Layer
    training: bool

    @linen.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        return self.layer.apply(x, self)

    @linen.nowrap
    def weight(self, name: str, *shape: int) -> jax.Array:
        """Its name decides its first value: see `_initial`."""
        return self.param(name, linen.initializers.zeros, shape)

    @linen.nowrap
    def inner(self, layer: Layer, name: str, x: jax.Array) -> jax.Array:
        return Module(layer, self.training, name=name)(x)


def _initial(name: str, shape: tuple[int, ...], bias: float, random: np.random.Generator) -> NDArray[np.float32]:
    """By numpy, since JAX takes longer to compile its initialisers than most of these networks take to train."""
    if name == "kernel":
        values = random.uniform(-1, 1, shape) * math.sqrt(3 / math.prod(shape[:-1]))
    elif name == "recurrent":
        values = np.linalg.qr(random.normal(size=shape[::-1])).Q.T
    else:
        values = np.full(shape, {"bias": bias, "scale": 1, "var": 1}.get(name, 0))
    return values.astype(np.float32)


def fitted_output(stack: Stack, shape: tuple[int, ...]) -> Shape:
    """The checker's rule again, now that fitting has decided every size."""
    try:
        return stack.output(shape)
    except Mistake as mistake:
        raise ModelError(f"{mistake.cause}; {mistake.suggestion}") from None


@dataclass(frozen=True, eq=False)
class Network:
    stack: Stack
    shape: tuple[int, ...]  # of one input
    variables: Variables

    @staticmethod
    def untrained(stack: Stack, shape: tuple[int, ...], seed: int, bias: float = 0) -> Network:
        fitted_output(stack, shape)
        row = jax.ShapeDtypeStruct((1, *shape), np.float32)
        shapes = jax.eval_shape(lambda x: Module(stack, False).init(jax.random.key(0), x), row)
        if (count := sum(leaf.size for leaf in jax.tree.leaves(shapes))) > _MOST_WEIGHTS:
            raise ModelError(
                f"this network has {count:,} weights, and canc trains at most {_MOST_WEIGHTS:,}; "
                "pool ahead of `dense`, or use fewer units"
            )
        random = np.random.default_rng(seed)
        variables = traverse_util.path_aware_map(
            lambda path, leaf: _initial(str(path[-1]), leaf.shape, bias, random), shapes
        )
        return Network(stack, shape, dict(variables))

    def trained(
        self, row_loss: RowLoss, train: Rows, validation: Rows, schedule: Schedule, session: Session
    ) -> Network:
        """The first of the rows' arrays is the input and the last is the target, so one array is both."""

        def loss(variables: Variables, batch: tuple[jax.Array, ...], key: jax.Array | None) -> tuple[jax.Array, Any]:
            outputs, updates = Module(self.stack, key is not None).apply(
                variables, batch[0], rngs=None if key is None else {"dropout": key}, mutable=["batch_stats"]
            )
            return row_loss(outputs, batch[-1]), updates

        return replace(self, variables=minimize(loss, self.variables, train, validation, schedule, session))

    def first(self, count: int) -> Network:
        """The network that its first layers make."""
        return replace(self, stack=Stack(layers=self.stack.layers[:count]))

    def rescaled(self, scale: Any, shift: Any) -> Network:
        """With its outputs times `scale` plus `shift`, at no cost. The last layer must be dense."""
        name, parameters = str(len(self.stack.layers) - 1), self.variables["params"]
        last = {"kernel": parameters[name]["kernel"] * scale, "bias": parameters[name]["bias"] * scale + shift}
        return replace(self, variables=self.variables | {"params": parameters | {name: last}})

    def __call__(self, rows: NDArray[np.float32]) -> NDArray[np.float32]:
        with jax.default_matmul_precision("highest"):  # a GPU would otherwise round to 10 bits
            return in_batches(self._forward, rows)

    def export(self, graph: Graph) -> Tensor:
        return self.stack.export(Tensor.newest(graph, self.shape), self.weights)

    @property
    def weights(self) -> Weights:
        collections = (traverse_util.flatten_dict(collection) for collection in self.variables.values())
        return traverse_util.unflatten_dict({path: array for flat in collections for path, array in flat.items()})

    @cached_property
    def _forward(self) -> Callable[[NDArray[np.float32]], jax.Array]:
        forward = jax.jit(lambda variables, rows: Module(self.stack, False).apply(variables, rows))
        return partial(forward, jax.device_put(self.variables))


def squared_error(outputs: jax.Array, targets: jax.Array) -> jax.Array:
    return ((outputs.reshape(len(outputs), -1) - targets.reshape(len(outputs), -1)) ** 2).mean(axis=1)


def absolute_error(outputs: jax.Array, targets: jax.Array) -> jax.Array:
    return abs(outputs.reshape(len(outputs), -1) - targets.reshape(len(outputs), -1)).mean(axis=1)
