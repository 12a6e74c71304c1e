"""Running moments of a prediction's draws, so that memory does not grow with their number."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from uajax.likelihoods import Likelihood, is_real
from uajax.types import Prediction
from uajax.uncertainty import split_entropy, stable_mean


class Moments(NamedTuple):
    """Means over weight draws, with cases first.

    Attributes:
        mean: of the likelihood's mean, such as a probability.
        variance: its variance over all samples.
        scatter: the part of that which is between a chunk's weight draws.
        noise: the part that is between the noise draws under one.
        entropy: of each weight draw's prediction, its noise averaged out.
        sigma: the attention's σ.
        residual: the likelihood's own variance, for a real outcome.
    """

    mean: Array
    variance: Array
    scatter: Array
    noise: Array
    entropy: Array
    sigma: Array
    residual: Array

    @classmethod
    def of(
        cls,
        likelihood: Likelihood,
        logits: Float[Array, "W R N ..."],
        temperature: float | Array,
        sigma: Float[Array, "W N ..."],
        used: Bool[Array, " W"],
    ) -> "Moments":
        """Those of a chunk's `used` weight draws."""
        over_all = _mapped(likelihood.mean, 3)(logits / temperature)
        per_draw = jax.vmap(stable_mean)(over_all)
        mean = stable_mean(per_draw, used)
        noise = jnp.mean((over_all - per_draw[:, None]) ** 2, axis=1)
        residual = jnp.zeros_like(per_draw)
        if is_real(likelihood):
            residual = jnp.mean(_mapped(likelihood.variance, 3)(logits), axis=1)  # type: ignore[attr-defined]
        entropy = _mapped(likelihood.entropy, 2)(
            residual + noise if is_real(likelihood) else per_draw
        )
        parts = (noise, (per_draw - mean[None]) ** 2, entropy, sigma, residual)
        noise, scatter, *rest = (stable_mean(part, used) for part in parts)
        return cls(mean, scatter + noise, scatter, noise, *rest)


class Tally(NamedTuple):
    """The moments of all draws so far, the mean of the current member's, and the sum of squares
    within members. The members are fixed, so only that is Monte-Carlo error."""

    total: Moments
    own_mean: Array
    squares: Array

    @classmethod
    def start(cls, like: Moments) -> "Tally":
        """Before any draw."""
        zeros = jax.tree.map(jnp.zeros_like, like)
        return cls(zeros, zeros.mean, zeros.mean)

    def add(self, new: Moments, count: Array, of_member: Array, before: Array) -> "Tally":
        """Merge `count` draws that follow `before` others, `own` of them the same member's."""
        old, own_mean, squares = self
        count, of_member, before = (n.astype(new.mean.dtype) for n in (count, of_member, before))
        share, own_share = count / (before + count), count / (of_member + count)
        merged = jax.tree.map(lambda a, b: a + (b - a) * share.astype(a.dtype), old, new)
        between = share * (1 - share) * (new.mean - old.mean) ** 2
        squares += count * new.scatter + of_member * own_share * (new.mean - own_mean) ** 2
        own_mean = jnp.where(of_member == 0, new.mean, own_mean + (new.mean - own_mean) * own_share)
        return Tally(merged._replace(variance=merged.variance + between), own_mean, squares)

    def prediction(self, likelihood: Likelihood, members: int, each: int | Array) -> Prediction:
        """After `each` draws by each member."""
        total, variance = self.total, self.total.variance + self.total.residual
        whole = jax.vmap(likelihood.entropy)(variance if is_real(likelihood) else total.mean)
        entropy = split_entropy(
            whole, total.entropy, total.variance.reshape(*whole.shape, -1).any(-1)
        )
        draws = jnp.asarray(members * each, total.mean.dtype)
        # One draw for each member cannot tell the two scatters apart, so both count.
        within, overall = self.squares / (draws - members) / draws, total.variance / (draws - 1)
        error = jnp.where(each > 1, within, overall)
        return Prediction(
            mean=total.mean,
            std=jnp.sqrt(total.variance),
            aleatoric=entropy.aleatoric,
            epistemic=entropy.epistemic,
            sigma=total.sigma,
            standard_error=jnp.sqrt(jnp.where(draws > 1, error, jnp.nan)),
            draws=jnp.full(len(whole), members * each, jnp.int32),
            scale=jnp.sqrt(variance) if is_real(likelihood) else None,
        )


def _mapped(function: Callable[[Array], Array], axes: int) -> Callable[[Array], Array]:
    return function if not axes else _mapped(jax.vmap(function), axes - 1)
