"""A variational autoencoder with a Gaussian code and Bernoulli outputs, trained with Adam."""

from __future__ import annotations

from itertools import pairwise
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from numpy.typing import NDArray
from scipy.special import expit

from canc.generation.epochs import Method, bit_log_odds, cross_entropy, train
from canc.operators.generators import Vae
from canc.progress import Progress

Layers = list[tuple[Any, Any]]  # the weights and the bias of each, as NumPy or JAX arrays

_ADAM = optax.scale_by_adam()


class _Halves(NamedTuple):
    encoder: Layers
    decoder: Layers


_State = tuple[_Halves, Any]  # with Adam's moments


def train_decoder(rows: NDArray[Any], settings: Vae, random: np.random.Generator, progress: Progress) -> Layers:
    def layers(*sizes: int) -> Layers:
        return [
            (random.standard_normal((inputs, outputs), np.float32) * inputs**-0.5, np.zeros(outputs, np.float32))
            for inputs, outputs in pairwise(sizes)
        ]

    width = rows.shape[1]
    halves = _Halves(
        layers(width, *settings.hidden, 2 * settings.code), layers(settings.code, *reversed(settings.hidden), width)
    )
    halves.decoder[-1][1][:] = bit_log_odds(rows)
    method = Method(_step, _loss, "loss", settings.code)
    return train(method, (halves, _ADAM.init(halves)), rows, settings, random, progress)[0].decoder


def sample_decoder(decoder: Layers, count: int, random: np.random.Generator) -> NDArray[np.bool_]:
    logits = _forward(decoder, random.standard_normal((count, len(decoder[0][0])), np.float32))
    return random.random(logits.shape) < expit(logits)


def _forward(layers: Layers, values: Any) -> Any:
    for number, (weights, bias) in enumerate(layers):
        values = (values * (values > 0) if number else values) @ weights + bias
    return values


def _bound(halves: _Halves, rows: jax.Array, noise: jax.Array) -> jax.Array:
    """The negative evidence lower bound."""
    mean, log_variance = jnp.split(_forward(halves.encoder, rows), 2, axis=1)
    code = mean + jnp.exp(log_variance / 2) * jax.scipy.special.ndtri(noise)
    divergence = (mean**2 + jnp.exp(log_variance) - log_variance - 1).sum(axis=1) / 2
    return cross_entropy(_forward(halves.decoder, code), rows) + divergence


def _loss(state: _State, rows: jax.Array, noise: jax.Array) -> jax.Array:
    return _bound(state[0], rows, noise)


def _step(state: _State, rows: jax.Array, noise: jax.Array, rate: float) -> _State:
    halves, moments = state
    changes, moments = _ADAM.update(jax.grad(lambda halves: _bound(halves, rows, noise).mean())(halves), moments)
    return jax.tree.map(lambda value, change: value - rate * change, halves, changes), moments
