"""Training a network with flax and optax."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import linen
from numpy.typing import NDArray

from canc.language.operator import Predictor
from canc.operators.networks import Classify, Layer
from canc.train.examples import Examples, Session
from canc_runtime.errors import ModelError


class _Network(linen.Module):
    layers: Sequence[Layer]

    @linen.compact
    def __call__(self, x: jax.Array, training: bool) -> jax.Array:
        for number, layer in enumerate(self.layers):
            x = layer.apply(x, f"layer_{number}", training)
        return x


def train_classifier(
    layers: Sequence[Layer], settings: Classify, train: Examples, validation: Examples, session: Session
) -> tuple[list[Any], Predictor]:
    """Each layer's parameters at the epoch with the lowest validation loss, and the network's own predictions."""
    network = _Network(tuple(layers))
    batch = min(settings.batch, len(train.rows))
    steps = len(train.rows) // batch
    optimizer = optax.adam(optax.cosine_decay_schedule(settings.learning_rate, steps * settings.epochs, alpha=0.05))

    def loss(variables: Any, rows: jax.Array, labels: jax.Array, key: jax.Array | None = None) -> jax.Array:
        logits = network.apply(variables, rows, key is not None, rngs=None if key is None else {"dropout": key})
        return jnp.mean(optax.softmax_cross_entropy_with_integer_labels(logits, labels))

    @jax.jit
    def run_epoch(state: Any, rows: jax.Array, labels: jax.Array, order: jax.Array, key: jax.Array) -> Any:
        def update(state: Any, step: tuple[jax.Array, jax.Array]) -> tuple[Any, None]:
            (variables, moments), (picked, step_key) = state, step
            gradients = jax.grad(loss)(variables, rows[picked], labels[picked], step_key)
            changes, moments = optimizer.update(gradients, moments)
            return (optax.apply_updates(variables, changes), moments), None

        return jax.lax.scan(update, state, (order, jax.random.split(key, steps)))[0]

    key, random = jax.random.key(session.seed), np.random.default_rng(session.seed)
    best = jax.jit(lambda key: network.init(key, train.rows[:1], False))(key)
    state, best_loss, best_epoch = (best, optimizer.init(best)), math.inf, 0
    # Validation data that lacks attacks would favour a network that has learned none.
    judged = validation if validation.labels.any() else train
    rows, labels, judged_rows, judged_labels = map(jnp.asarray, (train.rows, train.labels, judged.rows, judged.labels))
    judge = jax.jit(loss)
    for epoch in range(1, settings.epochs + 1):
        order = random.permutation(len(rows))[: steps * batch].reshape(steps, batch)
        state = run_epoch(state, rows, labels, order, jax.random.fold_in(key, epoch))
        epoch_loss = float(judge(state[0], judged_rows, judged_labels))
        if not math.isfinite(epoch_loss):
            raise ModelError(f"training diverged in epoch {epoch}: the loss is {epoch_loss}; lower `learning_rate`")
        split = "validation" if judged is validation else "training"
        session.progress(f"epoch {epoch} of {settings.epochs}, {split} loss {epoch_loss:.5f}")
        if epoch_loss < best_loss:
            best, best_loss, best_epoch = state[0], epoch_loss, epoch
        if epoch - best_epoch >= settings.patience:
            break

    def predict(rows: NDArray[np.float32]) -> NDArray[np.float32]:
        with jax.default_matmul_precision("highest"):  # a GPU would otherwise round to 10 bits
            return np.asarray(jax.jit(lambda x: jax.nn.softmax(jnp.asarray(network.apply(best, x, False))))(rows))

    return [jax.device_get(best["params"].get(f"layer_{number}")) for number in range(len(layers))], predict
