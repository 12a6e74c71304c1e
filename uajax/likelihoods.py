"""p(y | logits) for each kind of outcome. Training and prediction know outcomes only this way."""

from dataclasses import dataclass
from typing import Protocol

import jax
import jax.numpy as jnp
from jax import Array

from uajax.uncertainty import entropy

__all__ = ["Bernoulli", "Categorical", "Likelihood"]


class Likelihood(Protocol):
    """A hashable object with these methods, each for one case."""

    def log_prob(self, logits: Array, y: Array) -> Array:
        """log p(y | logits), shaped like `y`."""

    def mean(self, logits: Array) -> Array:
        """The quantity that prediction averages over samples."""

    def entropy(self, mean: Array) -> Array:
        """The entropy, in nats, of the outcome that has this mean."""

    def base_logits(self, y: Array, weights: Array) -> Array:
        """Logits that fit the weighted labels y [N] of many cases from no input."""


@dataclass(frozen=True)
class Bernoulli:
    """A binary outcome: p(y = 1) = sigmoid(logit)."""

    def log_prob(self, logits: Array, y: Array) -> Array:
        y = y.astype(logits.dtype)
        return y * jax.nn.log_sigmoid(logits) + (1 - y) * jax.nn.log_sigmoid(-logits)

    def mean(self, logits: Array) -> Array:
        return jax.nn.sigmoid(logits)

    def entropy(self, mean: Array) -> Array:
        return entropy(jnp.stack([1 - mean, mean], axis=-1))

    def base_logits(self, y: Array, weights: Array) -> Array:
        positives = jnp.tensordot(weights, y.astype(weights.dtype), 1)
        return jnp.log((positives + 1) / (jnp.sum(weights) - positives + 1))


@dataclass(frozen=True)
class Categorical:
    """One of C classes, numbered from 0: p = softmax(logits)."""

    def log_prob(self, logits: Array, y: Array) -> Array:
        index = y.astype(jnp.int32)[..., None]
        return jnp.take_along_axis(jax.nn.log_softmax(logits), index, axis=-1)[..., 0]

    def mean(self, logits: Array) -> Array:
        return jax.nn.softmax(logits)

    def entropy(self, mean: Array) -> Array:
        return entropy(mean)

    def base_logits(self, y: Array, weights: Array) -> Array:
        return jnp.zeros((), jnp.float32)
