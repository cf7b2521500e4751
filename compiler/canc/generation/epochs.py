"""Running a generative model's own update rule, which for an RBM is no gradient, over epochs of rows.

The shapes are fixed, so one compilation serves every class.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, Generic

import jax
import numpy as np
from numpy.typing import NDArray

from canc.operators.generators import LearnedGenerator
from canc.progress import Progress
from canc.stopping import EarlyStopping, State, diverged

_ROWS_A_CALL = 4096
_LEAST_ROWS_AN_EPOCH = 2048  # or a rare class would get too few steps to learn anything
MOST_HELD_OUT = 512
_HELD_OUT_SHARE = 0.1
_LEAST_GAIN = 0.01  # nats a frame
_EPOCHS_A_MESSAGE = 10
_NOISE_LEVELS = 1 << 16


@dataclass(frozen=True)
class Method(Generic[State]):
    """Both functions take a state, rows and `noise_width` uniform numbers for each row."""

    step: Callable[[State, jax.Array, jax.Array, float], State]  # also takes the learning rate
    loss: Callable[[State, jax.Array, jax.Array], jax.Array]  # of each row, in nats
    loss_name: str
    noise_width: int


def train(
    method: Method[State],
    state: State,
    rows: NDArray[Any],
    settings: LearnedGenerator,
    random: np.random.Generator,
    progress: Progress,
) -> State:
    """The state after the epoch with the lowest loss on a part of `rows` that is held out."""
    held = min(math.ceil(len(rows) * _HELD_OUT_SHARE), MOST_HELD_OUT)
    held_out, learned = np.split(rows[random.permutation(len(rows))], [held])
    learned = np.tile(learned, (math.ceil(_LEAST_ROWS_AN_EPOCH / len(learned)), 1))
    padded = np.resize(held_out, (MOST_HELD_OUT, rows.shape[1]))
    noise = _noise((MOST_HELD_OUT, method.noise_width), random)

    def judge(state: State) -> float:
        return float(np.asarray(_losses(method, state, padded, noise))[:held].mean())

    untrained = judge(state)
    stopping = EarlyStopping(state, settings.patience, _LEAST_GAIN)
    for epoch in range(1, settings.epochs + 1):
        state = _epoch(method, state, learned, settings, random)
        loss = judge(state)
        # Saturated units keep the loss finite, so one far above both the start and coin tosses counts too.
        if not loss < 2 * max(untrained, rows.shape[1] * math.log(2)):
            raise diverged(epoch, f"the {method.loss_name} went from {untrained:.3g} to {loss:.3g}")
        if epoch == 1 or epoch % _EPOCHS_A_MESSAGE == 0:
            progress(f"epoch {epoch} of {settings.epochs}, held-out {method.loss_name} {loss:.3f}")
        if stopping.stops_after(epoch, state, loss):
            break
    return jax.device_get(stopping.best)


def bit_log_odds(rows: NDArray[Any]) -> NDArray[np.float32]:
    """Output biases to start from, so that a bit that never varies is right without any training."""
    share = np.clip(rows.mean(axis=0), 1e-6, 1 - 1e-6)
    return np.log(share / (1 - share)).astype(np.float32)


def cross_entropy(logits: jax.Array, bits: jax.Array) -> jax.Array:
    return (jax.nn.softplus(logits) - bits * logits).sum(axis=1)


def _epoch(
    method: Method[State], state: State, rows: NDArray[Any], settings: LearnedGenerator, random: np.random.Generator
) -> State:
    steps, steps_a_call = math.ceil(len(rows) / settings.batch), math.ceil(_ROWS_A_CALL / settings.batch)
    calls = np.resize(random.permutation(len(rows)), (math.ceil(steps / steps_a_call), steps_a_call, settings.batch))
    for number, picked in enumerate(calls):
        noise = _noise((*picked.shape, method.noise_width), random)
        count = min(steps - number * steps_a_call, steps_a_call)
        state = _steps(method, state, rows.take(picked, axis=0), noise, count, settings.learning_rate)
    return state


def _noise(shape: tuple[int, ...], random: np.random.Generator) -> NDArray[np.uint16]:
    """On a CPU, JAX's own generator would take longer than the training, both to compile and to run."""
    count = math.prod(shape)
    return np.asarray(random.bit_generator.random_raw(math.ceil(count / 4))).view(np.uint16)[:count].reshape(shape)


def _uniform(noise: jax.Array) -> jax.Array:
    return (noise.astype("float32") + 0.5) / _NOISE_LEVELS


@partial(jax.jit, static_argnums=0)
def _steps(method: Method[State], state: State, batches: jax.Array, noise: jax.Array, count: int, rate: float) -> State:
    def step(number: int, state: State) -> State:
        return method.step(state, batches[number].astype("float32"), _uniform(noise[number]), rate)

    return jax.lax.fori_loop(0, count, step, state)


@partial(jax.jit, static_argnums=0)
def _losses(method: Method[State], state: State, rows: jax.Array, noise: jax.Array) -> jax.Array:
    return method.loss(state, rows.astype("float32"), _uniform(noise))
