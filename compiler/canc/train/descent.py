"""Gradient descent on any loss: Adam over shuffled batches, stopped early by held-out rows."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

import jax
import jax.numpy as jnp
import numpy as np
import optax
from numpy.typing import ArrayLike, NDArray

from canc.stopping import EarlyStopping, diverged
from canc.train.curves import Curve
from canc.train.examples import Session
from canc_runtime.errors import ModelError

Variables = dict[str, Any]  # "params" is trained, and the loss may update the rest
# From variables, one batch of each array, and a random key (None unless it is training): each row's loss, and updates.
Loss = Callable[[Variables, tuple[jax.Array, ...], jax.Array | None], tuple[jax.Array, Variables]]

_FLOATS_AT_ONCE = 1 << 18  # of input; a layer can hold dozens of times as many
_MOST_ROWS_AT_ONCE = 1024
_MOST_GIB = 8
_DIVERGED = 100  # times the loss before any training


class Schedule(Protocol):
    @property
    def epochs(self) -> int: ...
    @property
    def batch(self) -> int: ...
    @property
    def learning_rate(self) -> float: ...
    @property
    def patience(self) -> int: ...
    @property
    def most_rows(self) -> int | None: ...


@dataclass(frozen=True, eq=False)
class Rows:
    arrays: tuple[NDArray[Any], ...]  # each with one item a row
    weights: NDArray[np.float32] | None = None

    def __len__(self) -> int:
        return len(self.arrays[0])

    def sample(self, most: int | None, random: np.random.Generator) -> Rows:
        if most is None or len(self) <= most:
            return self
        kept = np.sort(random.choice(len(self), most, replace=False))
        return Rows(tuple(array[kept] for array in self.arrays), None if self.weights is None else self.weights[kept])


def in_batches(function: Callable[..., ArrayLike], *arrays: NDArray[Any]) -> NDArray[np.float32]:
    """Bounds memory. Every batch has one size, so that a jitted function is compiled once."""
    size = int(np.clip(_FLOATS_AT_ONCE // math.prod(arrays[0].shape[1:]), 1, _MOST_ROWS_AT_ONCE))
    count = len(arrays[0])
    batches = (np.arange(start, start + size) for start in range(0, count, size))
    results = [np.asarray(function(*(array.take(rows, 0, mode="clip") for array in arrays))) for rows in batches]
    return np.concatenate(results)[:count]


def _compiled(function: Callable[..., Any], arguments: tuple[Any, ...]) -> Callable[..., Any]:
    compiled = jax.jit(function).lower(*arguments).compile()
    if (needed := getattr(compiled.memory_analysis(), "temp_size_in_bytes", 0)) > _MOST_GIB << 30:
        raise ModelError(
            f"a training step needs {needed / (1 << 30):.0f} GiB, and canc uses at most {_MOST_GIB}; "
            "lower `batch`, or use smaller layers"
        )
    return compiled


def minimize(
    loss: Loss, variables: Variables, train: Rows, validation: Rows, schedule: Schedule, session: Session
) -> Variables:
    """The variables at the epoch with the lowest loss on `validation`, or on `train` if that is empty."""
    if not all(
        np.isfinite([array.min(), array.max()]).all() for array in (*train.arrays, *validation.arrays) if len(array)
    ):
        raise ModelError("the rows hold missing or infinite values; put `impute()` or `clean()` in front")
    random = np.random.default_rng(session.seed)
    drawn = min(len(train), schedule.most_rows or len(train))
    batch = min(schedule.batch, drawn)
    steps = drawn // batch
    optimizer = optax.adam(optax.cosine_decay_schedule(schedule.learning_rate, steps * schedule.epochs, alpha=0.05))

    def run_epoch(state: Any, arrays: Any, weights: jax.Array, order: jax.Array, seeds: jax.Array) -> Any:
        def update(state: Any, step: tuple[jax.Array, jax.Array]) -> tuple[Any, jax.Array]:
            (variables, moments), (picked, seed) = state, step

            def mean_loss(parameters: Any) -> tuple[jax.Array, Variables]:
                rows = tuple(array[picked] for array in arrays)
                losses, updates = loss(variables | {"params": parameters}, rows, jax.random.wrap_key_data(seed))
                return jnp.mean(losses * weights[picked]), updates

            (value, updates), gradients = jax.value_and_grad(mean_loss, has_aux=True)(variables["params"])
            changes, moments = optimizer.update(gradients, moments)
            return (
                {**variables, **updates, "params": optax.apply_updates(variables["params"], changes)},
                moments,
            ), value

        return jax.lax.scan(update, state, (order, seeds))

    split = "validation" if len(validation) else "training"
    judged = (validation if len(validation) else train).sample(schedule.most_rows, random)
    judge = jax.jit(lambda variables, *rows: loss(variables, rows, None)[0])

    def judged_loss(variables: Variables) -> float:
        return float(np.average(in_batches(lambda *rows: judge(variables, *rows), *judged.arrays), 0, judged.weights))

    weights = np.ones(len(train), np.float32) if train.weights is None else train.weights / train.weights.mean()
    data = jax.device_put((train.arrays, weights))
    # Made by numpy, since each operation that JAX runs outside `jit` is compiled by itself.
    moments = jax.tree.map(
        lambda leaf: np.zeros(leaf.shape, leaf.dtype), jax.eval_shape(optimizer.init, variables["params"])
    )
    state, stopping, limit = (variables, moments), EarlyStopping(variables, schedule.patience), math.inf
    curve: Curve = {"unit": "epoch", "at": [], "train": [], "validation": [], "kept": 0}
    for epoch in range(1, schedule.epochs + 1):
        order = random.permutation(len(train))[: steps * batch].reshape(steps, batch)
        arguments = state, *data, order, random.integers(1 << 32, size=(steps, 2), dtype=np.uint32)
        if epoch == 1:
            compiled = _compiled(run_epoch, arguments)
        state, losses = compiled(*arguments)
        losses = np.asarray(losses, np.float64)
        if epoch == 1:
            limit = _DIVERGED * max(losses[0], 1)
        epoch_loss = judged_loss(state[0])
        settled = losses[steps // 2 :].mean()
        if not (settled <= limit and math.isfinite(epoch_loss)):
            worst = epoch_loss if settled <= limit else settled
            raise diverged(epoch, f"the loss is {worst:.3g}")
        session.progress(f"epoch {epoch} of {schedule.epochs}, {split} loss {epoch_loss:.5f}")
        curve["at"].append(epoch)
        curve["train"].append(float(losses.mean()))
        curve["validation"] += [epoch_loss] if len(validation) else []
        if stopping.stops_after(epoch, state[0], epoch_loss):
            session.progress(f"stopping early, with the weights of epoch {stopping.best_epoch}")
            break
    curve["kept"] = stopping.best_epoch
    session.record(curve)
    return dict(jax.device_get(stopping.best))
