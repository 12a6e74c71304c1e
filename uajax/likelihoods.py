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

PERIODS = 8  # of a `Hazard`'s follow-up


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
    """A time to an event, whose hazards are a baseline's times a ratio: a Poisson regression.

    Follow-up is cut into `PERIODS` that hold equally many events of a cause. The logits are
    [causes · shapes], and a cause's log ratio in a period is its logits times the `basis`. A label
    is [causes · PERIODS]: the baseline hazard that built up while the case was at risk in each,
    positive if that ended with the cause's event, and else negative or 0.

    Attributes:
        causes: the ways in which follow-up can end, other than by censoring.
        shapes: 1 for proportional hazards, or 2 for a trend during follow-up too.
    """

    causes: int = 1
    shapes: int = 1

    @property
    def basis(self) -> np.ndarray:
        """[shapes, PERIODS]: a level and a trend, each with a mean square of 1. Their logits are
        about uncorrelated under the baseline's exposure."""
        trend = np.linspace(-1, 1, PERIODS, dtype=np.float32)
        return np.stack([np.ones_like(trend), trend / trend.std()])[: self.shapes]

    def log_prob(self, logits: Array, y: Array) -> Array:
        terms = logits.reshape(self.causes, self.shapes, 1) * self.basis.astype(logits.dtype)[None]
        log_ratio = terms.sum(axis=1).ravel()
        # Beyond 8 the exponential goes on as a line, so that a wild logit cannot overflow.
        ratio = jnp.exp(jnp.minimum(log_ratio, 8)) * (1 + jax.nn.relu(log_ratio - 8))
        return jnp.where(y > 0, log_ratio, 0) - jnp.abs(y).astype(logits.dtype) * ratio

    def mean(self, logits: Array) -> Array:
        """The first cause's risk, were it alone, under a baseline hazard of 1. A run has a baseline
        of its own, and predicts with `Incidence`."""
        return -jnp.expm1(-jnp.exp(jnp.minimum(logits.ravel()[0], 8)))

    def entropy(self, mean: Array) -> Array:
        return Bernoulli().entropy(mean)

    def base_logits(self, y: Array, weights: Array, outputs: int | None) -> Array:
        y = y.reshape(len(y), self.causes, PERIODS)
        weights = weights.reshape(len(y), -1)[:, :1, None]
        events, expected = (jnp.sum(weights * part, axis=(0, 2)) for part in (y > 0, jnp.abs(y)))
        levels = jnp.log((events + 1) / (expected + 1))
        logits = jnp.zeros((self.causes, self.shapes), levels.dtype).at[:, 0].set(levels).ravel()
        return logits if outputs else logits[0]


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Incidence:
    """The risks that the logits of a `Hazard` give under one baseline. It serves to predict only.

    The risk of cause k by time t is ∫ λ_k S, where S is the chance of no event of any kind. The
    mean is [times · causes], and each entry is an answer of its own, as with several labels.

    Attributes:
        log_hazards: [pieces, causes], the log of the baseline hazard in each piece of follow-up.
        basis: [pieces, causes, shapes], that of the period in which each piece lies.
        ends: [times], the last piece before each time.
    """

    log_hazards: np.ndarray | Array
    basis: np.ndarray | Array
    ends: np.ndarray | Array

    holds_arrays = True

    def __hash__(self) -> int:
        return hash(tuple(np.asarray(array).tobytes() for array in vars(self).values()))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Incidence) and hash(self) == hash(other)

    def _built_up(self, logits: Array) -> tuple[Array, Array]:
        """The risks [times, causes], and the hazard of any event [times, 1]."""
        log_ratios = jnp.sum(self.basis * logits.reshape(1, *self.basis.shape[1:]), axis=-1)
        hazards = jnp.exp(jnp.clip(self.log_hazards + log_ratios, -60, 30))
        total = hazards.sum(axis=1, keepdims=True)
        so_far = jnp.cumsum(total, axis=0)
        reached = jnp.exp(-jnp.concatenate([jnp.zeros_like(total[:1]), so_far[:-1]]))
        risks = jnp.cumsum(hazards / total * reached * -jnp.expm1(-total), axis=0)
        return jnp.minimum(risks[self.ends], 1), so_far[self.ends]

    def mean(self, logits: Array) -> Array:
        return self._built_up(logits)[0].ravel()

    def link(self, logits: Array) -> Array:
        """log(−log(1 − risk)), which with one cause is the log of its hazard so far."""
        risks, hazard = self._built_up(logits)
        is_other = ~np.eye(risks.shape[1], dtype=bool)
        others = jnp.sum(risks[:, None], axis=-1, where=is_other[None]) if is_other.any() else 0.0
        near_one = -jnp.logaddexp(-hazard, jnp.log(others))  # where 1 − risk would round to 0
        return jnp.log(jnp.where(risks < 0.5, -jnp.log1p(-risks), near_one) + 1e-30).ravel()

    def entropy(self, mean: Array) -> Array:
        return Bernoulli().entropy(mean)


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
    if isinstance(likelihood, Incidence):
        return likelihood.link(logits)
    return logits if isinstance(likelihood, Bernoulli) else likelihood.mean(logits)


def from_link(likelihood: Likelihood, link: Array) -> Array:
    """The means that have these links."""
    if isinstance(likelihood, Incidence):
        return -jnp.expm1(-jnp.exp(jnp.minimum(link, 8)))
    return jax.nn.sigmoid(link) if isinstance(likelihood, Bernoulli | Categorical) else link


def widest_prior(likelihood: Likelihood) -> np.ndarray:
    """The largest variance that a prior should give each logit. That of a log scale is small, and
    so is that of a hazard ratio's change during follow-up."""
    if isinstance(likelihood, Hazard):
        return np.tile(np.array([1000, 1], np.float32)[: likelihood.shapes], likelihood.causes)
    return np.array([100, 1] if isinstance(likelihood, Gaussian) else 1000, np.float32)
