"""Summaries of a term's samples. Quantiles are found on the host: a compiled sort is far slower."""

from statistics import NormalDist
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

_BLOCK = 2**17  # numbers at a time, which stay in the cache through all passes


class Term(NamedTuple):
    """One quantity over the samples. Every field has cases first, but for `samples`.

    The three variances add up to that of the samples. Telling the weights from noise takes two
    noise draws, and telling it from the ensemble two weight draws for each member.

    Attributes:
        mean: the mean.
        low: the lower end of the central interval.
        high: its upper end.
        sign_share: the share of samples that have the mean's sign; 0 where the mean is 0.
        weights_variance: the part of the variance that comes from the draws of the weights.
        noise_variance: the part from attention noise, and from the output noise of `ua+`.
        ensemble_variance: the part from differences between members.
        samples: [S, R, N, ...], when samples are asked for.
    """

    mean: np.ndarray
    low: np.ndarray
    high: np.ndarray
    sign_share: np.ndarray
    weights_variance: np.ndarray
    noise_variance: np.ndarray
    ensemble_variance: np.ndarray
    samples: np.ndarray | None = None

    @property
    def sure(self) -> np.ndarray:
        """Where the interval leaves out zero."""
        return (self.low > 0) | (self.high < 0)


def summarise(
    drawn: Float[np.ndarray, "S R N ..."], *, members: int, level: float, keep: bool, nested: bool
) -> Term:
    """The `Term` of R noise draws under each of S weight draws. Kept samples have cases first."""
    flat = drawn.reshape(*drawn.shape[:2], -1)
    width = max(_BLOCK // (flat.shape[0] * flat.shape[1]), 1)
    blocks = [
        _of_block(flat[..., start : start + width], members, level, nested)
        for start in range(0, max(flat.shape[2], 1), width)
    ]
    fields = (
        np.concatenate(pieces).reshape(drawn.shape[2:]) for pieces in zip(*blocks, strict=True)
    )
    return Term(*fields, samples=np.moveaxis(drawn, 2, 0) if keep else None)  # type: ignore[misc]


def summarise_gaussian(
    at_mean: Float[Array, "R N ..."], drawn: Float[Array, "S N ..."], level: float
) -> Term:
    """The `Term` of a quantity that is linear in Gaussian weights, from its R noise draws at their
    mean, and from S weight draws under the first of those. It is taken to be normal."""
    mean = jnp.mean(at_mean, axis=0)
    weights, noise = (
        jnp.mean((drawn - at_mean[:1]) ** 2, axis=0),
        jnp.var(at_mean - at_mean[:1], axis=0),
    )
    spread = jnp.sqrt(weights + noise)
    reach = NormalDist().inv_cdf((1 + level) / 2) * spread
    share = jnp.where(
        mean == 0, 0, 0.5 + 0.5 * jax.lax.erf(jnp.abs(mean) / (2**0.5 * spread + 1e-30))
    )
    fields = mean, mean - reach, mean + reach, share, weights, noise, jnp.zeros_like(mean)
    return Term._make((*fields, None))


def _of_block(
    drawn: Float[np.ndarray, "S R K"], members: int, level: float, nested: bool
) -> tuple[np.ndarray, ...]:
    drawn = np.ascontiguousarray(drawn)
    flat = drawn.reshape(drawn.shape[0] * drawn.shape[1], -1)
    mean, ordered = flat.mean(axis=0), np.array(flat.T, order="C")
    ordered.sort()
    tail = int((len(flat) - 1) * (1 - level) / 2)  # rounded outwards
    counter = np.min_scalar_type(len(flat))  # bytes add up fastest
    above, below = (
        marks.view(np.uint8).sum(axis=0, dtype=counter) for marks in (flat > 0, flat < 0)
    )
    agree = (above * (mean > 0) + below * (mean < 0)).astype(mean.dtype)
    ends = ordered[:, tail].copy(), ordered[:, -1 - tail].copy()
    return mean, *ends, agree / len(flat), *_split_variance(drawn, members, nested)


def _split_variance(
    drawn: Float[np.ndarray, "S R K"], members: int, nested: bool
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The law of total variance over members, their weight draws and the noise draws.

    A mean of few draws still carries some of their variance, which would be booked to the level
    above. That leak is estimated as in a nested ANOVA and handed back.
    """
    draws, noise_draws = len(drawn) // members, drawn.shape[1]
    # Measured from a first sample, equal samples give exactly 0.
    others = drawn[:, 1:] - drawn[:, :1]
    lead = others.sum(axis=1) / noise_draws
    noise = np.einsum("srk,srk->k", others, others) / noise_draws - np.einsum(
        "sk,sk->k", lead, lead
    )
    noise = np.maximum(noise, 0) / len(drawn)
    per_draw = (drawn[:, 0] - drawn[0, 0] + lead).reshape(members, draws, drawn.shape[2])
    per_member = per_draw.mean(axis=1)
    per_draw -= per_member[:, None]
    dropout, ensemble = (
        np.einsum("mdk,mdk->k", per_draw, per_draw) / len(drawn),
        per_member.var(axis=0),
    )
    if draws > 1:
        leak = np.minimum(ensemble, dropout / (draws - 1) * (1 - 1 / members))
        ensemble, dropout = ensemble - leak, dropout + leak
    if noise_draws > 1 and nested:
        leak = np.minimum(dropout, noise / (noise_draws - 1))
        dropout, noise = dropout - leak, noise + leak
    return dropout, noise, ensemble
