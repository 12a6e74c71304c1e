"""Splitting predictive uncertainty into what the data and what the model is unsure of."""

from typing import NamedTuple

import jax.numpy as jnp
from jax.scipy.special import entr
from jax.typing import ArrayLike
from jaxtyping import Array, Bool, Float

from uajax import _checks
from uajax.errors import UajaxError

__all__ = ["Decomposition", "decompose", "entropy"]


class Decomposition(NamedTuple):
    """Entropies in nats, one for each case: total = aleatoric + epistemic."""

    total: Array
    aleatoric: Array
    epistemic: Array


def entropy(probs: ArrayLike) -> Array:
    """H(p) = −Σ_c p_c log p_c over the last axis, in nats; 0 log 0 is 0.

    A last axis of length 1 holds the probability of the positive class.
    """
    return shannon(_with_classes(probs))


def shannon(probs: Float[Array, "*cases C"]) -> Float[Array, "*cases"]:
    """`entropy` of what a model gave, unchecked and in its own type."""
    return jnp.sum(entr(probs), axis=-1)


def _with_classes(probs: ArrayLike) -> Array:
    _checks.check_range(p := _checks.numbers(probs, "probs"))
    p = jnp.clip(jnp.asarray(p), 0, 1) if _checks.is_known(p) else p
    return jnp.concatenate([1 - p, p], axis=-1) if p.shape[-1:] == (1,) else p


def stable_mean(
    x: Float[Array, " S *rest"], used: Bool[Array, " S"] | None = None
) -> Float[Array, "*rest"]:
    """The mean over the first axis, or its `used` entries; exact where they equal the first."""
    where = None if used is None else used.reshape(-1, *[1] * (x.ndim - 1))
    return x[0] + jnp.mean(x - x[:1], axis=0, where=where)


def decompose(probs: ArrayLike) -> Decomposition:
    """Total = H(mean p), aleatoric = mean H(p), epistemic = their difference, never negative.

    Args:
        probs: class probabilities [S, N, C] of S samples. With flat samples "epistemic" counts
            every sampled source. Give [S, R, N, C], R noise draws under each of S weight draws,
            to average the noise first and count the weights alone.

    Examples:
        >>> parts = decompose(jnp.array([[[1.0, 0.0]], [[0.0, 1.0]]]))
        >>> round(float(parts.epistemic[0]), 4), float(parts.aleatoric[0])
        (0.6931, 0.0)
    """
    probs = _with_classes(probs)
    if probs.ndim not in (3, 4):
        raise UajaxError(
            f"probs has shape {probs.shape}; give [S, N, C] or [S, R, N, C]. "
            "For a binary outcome, stack 1 − p and p on the last axis."
        )
    if probs.ndim == 4:
        probs = stable_mean(jnp.swapaxes(probs, 0, 1))
    total = shannon(jnp.clip(stable_mean(probs), 0, 1))
    varies = jnp.any(probs != probs[:1], axis=(0, 2))
    return split_entropy(total, stable_mean(shannon(probs)), varies)


def split_entropy(
    total: Float[Array, "*cases"],
    mean_entropy: Float[Array, "*cases"],
    varies: Bool[Array, "*cases"],
) -> Decomposition:
    """`decompose`, from the entropy of the mean, the mean of the entropies, and whether the
    samples differ at all."""
    # A compiler may round the two entropies differently; equal samples must still give 0.
    epistemic = jnp.maximum(jnp.where(varies, total - mean_entropy, 0), 0)
    return Decomposition(total, total - epistemic, epistemic)
