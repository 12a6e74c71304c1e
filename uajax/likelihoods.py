"""p(y | logits) for each kind of outcome. Training and prediction know outcomes only this way."""

import math
from dataclasses import dataclass, replace
from typing import Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from uajax.errors import UajaxError
from uajax.uncertainty import shannon

__all__ = ["Bernoulli", "Categorical", "Gaussian", "Likelihood"]


class Likelihood(Protocol):
    """A hashable object with these methods, each for one case.

    One for a real outcome also has `variance(logits)`, and its `entropy` is given a variance.
    """

    def log_prob(self, logits: Array, y: Array) -> Array:
        """log p(y | logits), shaped like `y`."""

    def mean(self, logits: Array) -> Array:
        """The quantity that prediction averages over samples."""

    def entropy(self, mean: Array) -> Array:
        """The entropy, in nats, of the outcome that has this mean."""

    def base_logits(self, y: Array, weights: Array, outputs: int | None) -> Array:
        """Logits that fit many labels y [N, ...], each with its weight, from no input."""


@dataclass(frozen=True)
class Bernoulli:
    """One binary label, or several: p(y = 1) = sigmoid(logit)."""

    def log_prob(self, logits: Array, y: Array) -> Array:
        y = y.astype(logits.dtype)
        return y * jax.nn.log_sigmoid(logits) + (1 - y) * jax.nn.log_sigmoid(-logits)

    def mean(self, logits: Array) -> Array:
        return jax.nn.sigmoid(logits)

    def entropy(self, mean: Array) -> Array:
        return shannon(jnp.stack([1 - mean, mean], axis=-1))

    def base_logits(self, y: Array, weights: Array, outputs: int | None) -> Array:
        positives = jnp.sum(weights * y.astype(weights.dtype), axis=0)
        return jnp.log((positives + 1) / (jnp.sum(weights, axis=0) - positives + 1))


@dataclass(frozen=True)
class Categorical:
    """One of C classes, numbered from 0: p = softmax(logits)."""

    def log_prob(self, logits: Array, y: Array) -> Array:
        index = y.astype(jnp.int32)[..., None]
        return jnp.take_along_axis(jax.nn.log_softmax(logits), index, axis=-1)[..., 0]

    def mean(self, logits: Array) -> Array:
        return jax.nn.softmax(logits)

    def entropy(self, mean: Array) -> Array:
        return shannon(mean)

    def base_logits(self, y: Array, weights: Array, outputs: int | None) -> Array:
        logits = jnp.log(weights @ jax.nn.one_hot(y.astype(int), outputs or 1) + 1)
        return logits - jnp.mean(logits)


@dataclass(frozen=True)
class Gaussian:
    """A real outcome: y ~ N(m, s²), from the two logits (m, log s). Labels should be scaled.

    Attributes:
        beta: weights each label's gradient, but not its log-probability, by s^(2β) (Seitzer et al.
            2022). At 0 a model can write hard cases off as noise, and never learn their mean.
    """

    beta: float = 0.0

    def log_prob(self, logits: Array, y: Array) -> Array:
        mean, log_scale = jnp.unstack(logits, axis=-1)
        z = (y.astype(logits.dtype) - mean) * jnp.exp(-log_scale)
        value = -0.5 * (z**2 + math.log(2 * math.pi)) - log_scale
        if not self.beta:
            return value
        fixed, weight = jax.lax.stop_gradient((value, jnp.exp(2 * self.beta * log_scale)))
        return fixed + weight * (value - fixed)

    def mean(self, logits: Array) -> Array:
        return logits[..., 0]

    def variance(self, logits: Array) -> Array:
        return jnp.exp(2 * logits[..., 1])

    def entropy(self, variance: Array) -> Array:
        return 0.5 * jnp.log(2 * math.pi * math.e * variance)

    def base_logits(self, y: Array, weights: Array, outputs: int | None) -> Array:
        y = y.astype(weights.dtype)
        mean = jnp.average(y, weights=weights)
        variance = jnp.average((y - mean) ** 2, weights=weights)
        return jnp.stack([mean, 0.5 * jnp.log(variance + 1e-12)])


@dataclass(frozen=True)
class Hazard:
    """A time to an event, under proportional hazards: its risk is 1 − exp(−e^logit).

    A label is the baseline hazard that built up while the case was followed: positive if that ended
    with the event, and negative if it was censored.
    """

    def log_prob(self, logits: Array, y: Array) -> Array:
        # Beyond 8 the exponential goes on as a line, so that a wild logit cannot overflow.
        ratio = jnp.exp(jnp.minimum(logits, 8)) * (1 + jax.nn.relu(logits - 8))
        return jnp.where(y > 0, logits, 0) - jnp.abs(y).astype(logits.dtype) * ratio

    def mean(self, logits: Array) -> Array:
        return -jnp.expm1(-jnp.exp(jnp.minimum(logits, 8)))

    def entropy(self, mean: Array) -> Array:
        return Bernoulli().entropy(mean)

    def base_logits(self, y: Array, weights: Array, outputs: int | None) -> Array:
        return jnp.log((jnp.sum(weights, where=y > 0) + 1) / (jnp.sum(weights * jnp.abs(y)) + 1))


def is_real(likelihood: Likelihood | None) -> bool:
    """Whether its mean is a real number with a variance, rather than probabilities."""
    return hasattr(likelihood, "variance")


def check_labels(likelihood: Likelihood, y: np.ndarray, classes: int | None) -> None:
    """Refuse known labels `y` that a model with so many logits, if it says, cannot be fitted to."""
    if isinstance(likelihood, Bernoulli) and not (y.size and 0 <= y.min() < y.max() <= 1):
        raise UajaxError(f"the labels are {np.unique(y)[:4]}; a binary outcome needs 0s and 1s")
    if isinstance(likelihood, Categorical):
        beyond = y >= classes if classes else False
        if np.any((y < 0) | (y % 1 != 0) | beyond):
            end = f" to {classes - 1}" if classes else ""
            raise UajaxError(f"the labels must be whole numbers from 0{end}; recode them")


def as_quantities(likelihood: Likelihood, y: Array, classes: int | None) -> Array:
    """Labels as numbers that inputs can be correlated with: a class becomes its indicators."""
    return jax.nn.one_hot(y.astype(int), classes or 1) if isinstance(likelihood, Categorical) else y


def with_exact_gradient(likelihood: Likelihood) -> Likelihood:
    """The same distribution, whose gradient is that of its log-probability, as Newton needs."""
    return replace(likelihood, beta=0.0) if isinstance(likelihood, Gaussian) else likelihood


def to_link(likelihood: Likelihood, logits: Array) -> Array:
    """One case's mean on the scale where its doubt is about normal: a probability's logit."""
    if isinstance(likelihood, Categorical):
        log_p = jax.nn.log_softmax(logits)
        return log_p - jnp.log(-jnp.expm1(jnp.minimum(log_p, -1e-7)))
    return logits if isinstance(likelihood, Bernoulli | Hazard) else likelihood.mean(logits)


def from_link(likelihood: Likelihood, link: Array) -> Array:
    """The means that have these links."""
    if isinstance(likelihood, Hazard):
        return likelihood.mean(link)
    return jax.nn.sigmoid(link) if isinstance(likelihood, Bernoulli | Categorical) else link


def widest_prior(likelihood: Likelihood) -> np.ndarray:
    """The largest variance that a prior should give each logit. That of a log scale is small, or a
    model could write hard cases off as noise and never learn their mean."""
    return np.array([4, 0.002] if isinstance(likelihood, Gaussian) else 36, np.float32)
