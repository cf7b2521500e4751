"""Bernoulli restricted Boltzmann machines, alone or stacked, trained by contrastive divergence with one Gibbs step."""

from __future__ import annotations

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import NDArray

from canc.generation.epochs import Method, bit_log_odds, cross_entropy, train
from canc.operators.generators import Rbm
from canc.progress import Progress

_FIRST_WEIGHTS = 0.1  # their standard deviation


class Machine(NamedTuple):
    """Holds NumPy or JAX arrays."""

    weights: Any  # visible by hidden
    visible_bias: Any
    hidden_bias: Any

    def hidden_logits(self, visible: Any) -> Any:
        return visible @ self.weights + self.hidden_bias

    def visible_logits(self, hidden: Any) -> Any:
        return hidden @ self.weights.T + self.visible_bias


def train_stack(rows: NDArray[Any], settings: Rbm, random: np.random.Generator, progress: Progress) -> list[Machine]:
    """Each machine after the first learns the hidden units of the one before."""
    stack: list[Machine] = []
    for hidden in settings.hidden:
        if stack:
            rows = _logistic(stack[-1].hidden_logits(rows))
        weights = _FIRST_WEIGHTS * random.standard_normal((rows.shape[1], hidden), np.float32)
        first = Machine(weights, bit_log_odds(rows), np.zeros(hidden, np.float32))
        method = Method(_contrast, _reconstruction_error, "reconstruction error", rows.shape[1] + hidden)
        stack.append(train(method, first, rows, settings, random, progress))
    return stack


def sample_stack(
    stack: list[Machine], count: int, steps: int, random: np.random.Generator, starts: NDArray[Any] | None = None
) -> NDArray[np.bool_]:
    """Run a Gibbs chain for each sample in the top machine, and pass its end down.

    A chain starts from one of the rows in `starts`, or without those from random hidden units.
    """

    def draw(logits: NDArray[np.float32]) -> NDArray[np.float32]:
        return (random.random(logits.shape, np.float32) < _logistic(logits)).astype(np.float32)

    top = stack[-1]
    if starts is None:
        units = draw(np.zeros((count, len(top.hidden_bias)), np.float32))
    else:
        units = random.choice(starts, count)
        for machine in stack:
            units = draw(machine.hidden_logits(units))
    for _ in range(steps):
        units = draw(top.hidden_logits(draw(top.visible_logits(units))))
    for machine in reversed(stack):
        units = draw(machine.visible_logits(units))
    return units.astype(np.bool_)


def _logistic(logits: Any) -> Any:
    """By way of tanh, which both NumPy and XLA run faster than their exponentials."""
    return 0.5 + 0.5 * logits.__array_namespace__().tanh(0.5 * logits)


def _contrast(machine: Machine, real: jax.Array, noise: jax.Array, rate: float) -> Machine:
    visible_noise, hidden_noise = jnp.split(noise, [real.shape[1]], axis=1)
    real_hidden = _logistic(machine.hidden_logits(real))
    drawn = (hidden_noise < real_hidden).astype("float32")
    dreamt = (visible_noise < _logistic(machine.visible_logits(drawn))).astype("float32")
    dreamt_hidden = _logistic(machine.hidden_logits(dreamt))
    rate /= len(real)
    rates = jnp.full(len(real), rate)  # on a CPU, XLA sums rows much faster as a product
    return Machine(
        machine.weights + rate * (real.T @ real_hidden - dreamt.T @ dreamt_hidden),
        machine.visible_bias + rates @ (real - dreamt),
        machine.hidden_bias + rates @ (real_hidden - dreamt_hidden),
    )


def _reconstruction_error(machine: Machine, rows: jax.Array, _: jax.Array) -> jax.Array:
    return cross_entropy(machine.visible_logits(_logistic(machine.hidden_logits(rows))), rows)
