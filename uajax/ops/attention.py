"""Gaussian attention: draw scores, squash them, and weigh the values."""

from collections.abc import Callable
from functools import reduce
from typing import Literal

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array, Bool, Float, Shaped

from uajax._runtime.arithmetic import normal
from uajax.errors import UajaxError
from uajax.ops.noise import draw_per_step

Squash = Literal["softmax", "sigmoid", "tanh"] | Callable[[Array], Array]


def as_float(x: ArrayLike) -> Array:
    """`x` as an array of its own floating type, or of the default one."""
    x = jnp.asarray(x)
    return x if jnp.issubdtype(x.dtype, jnp.floating) else x.astype(float)


def broadcast(x: ArrayLike, shape: tuple[int, ...]) -> Array:
    """NumPy's broadcasting, also where `jax_numpy_rank_promotion` forbids the implicit kind."""
    return jnp.broadcast_to(jnp.asarray(x), shape)


def step_mask(mask: ArrayLike | None, shape: tuple[int, ...]) -> Bool[Array, "*batch T"]:
    """A boolean mask of the given [..., T] shape; None means that every step is real."""
    return broadcast(True if mask is None else jnp.asarray(mask).astype(bool), shape)


def reparameterise(mu: Array, epsilon: Array, *sigma: Array) -> Array:
    """z = μ + σ ⊙ ε, where σ is the product of the factors given."""
    return mu + reduce(jnp.multiply, sigma, epsilon)


def gaussian_scores(
    key: Array,
    mu: Shaped[ArrayLike, "*scores"],
    sigma: ArrayLike,
    *,
    mask: ArrayLike | None = None,
    per_channel: bool = False,
) -> Float[Array, "*scores"]:
    """z = μ + σ ⊙ ε with ε ~ N(0, I), differentiable in μ and σ. Padding gives 0.

    `mu` is [..., T], or [..., T, D] if `per_channel`; `sigma` broadcasts to it; `mask` is [..., T].

    Examples:
        >>> gaussian_scores(jax.random.key(0), jnp.array([1.0, 2.0]), 0.0).tolist()
        [1.0, 2.0]
    """
    mu = as_float(mu)
    real = step_mask(mask, mu.shape[:-1] if per_channel else mu.shape)
    epsilon = draw_per_step(normal, key, real, mu.shape[real.ndim :]).astype(mu.dtype)
    real = real[..., None] if per_channel else real
    sigma = broadcast(sigma, mu.shape).astype(mu.dtype)
    return reparameterise(jnp.where(real, mu, 0), epsilon, jnp.where(real, sigma, 0))


def squash_scores(
    scores: Shaped[ArrayLike, "*scores"],
    *,
    mask: ArrayLike | None = None,
    squash: Squash = "softmax",
    per_channel: bool = False,
) -> Float[Array, "*scores"]:
    """a = π(z): softmax over the steps, or sigmoid, tanh or any function of each score.

    Padding gets weight 0, and so does every step of a fully masked row.

    Examples:
        >>> squash_scores(jnp.zeros(3), mask=jnp.array([True, True, False])).tolist()
        [0.5, 0.5, 0.0]
    """
    scores = as_float(scores)
    real = step_mask(mask, scores.shape[:-1] if per_channel else scores.shape)
    real = real[..., None] if per_channel else real
    scores = jnp.where(real, scores, 0)
    if squash in ("softmax", jax.nn.softmax):
        # A finite floor, not −inf, keeps a fully masked row and its gradient free of NaN.
        floored = jnp.where(real, scores, jnp.finfo(scores.dtype).min)
        weights = jax.nn.softmax(floored, axis=-2 if per_channel else -1)
    elif squash == "sigmoid":
        weights = jax.nn.sigmoid(scores)
    elif squash == "tanh":
        weights = jnp.tanh(scores)
    elif callable(squash):
        weights = squash(scores)
    else:
        raise UajaxError(f"squash is {squash!r}; use 'softmax', 'sigmoid', 'tanh' or a function")
    return jnp.where(real, weights, 0)


def pool(
    weights: Float[Array, "*batch T #D"], values: Float[Array, "*batch T D"]
) -> Float[Array, "*batch D"]:
    """c = Σ_j a_j ⊙ v_j. One weight for each step serves all its channels."""
    return jnp.sum(weights.astype(values.dtype) * values, axis=-2)


def attend(
    key: Array,
    mu: ArrayLike,
    sigma: ArrayLike,
    values: ArrayLike,
    *,
    mask: ArrayLike | None = None,
    squash: Squash = "softmax",
) -> tuple[Float[Array, "*batch D"], Float[Array, "..."]]:
    """One sample of uncertainty-aware attention: c = Σ_j a_j ⊙ v_j, a = π(z), z ~ N(μ, diag σ²).

    Heo et al. 2018, arXiv 1805.09653.

    Args:
        key: the PRNG key of the noise.
        mu: score means, [..., T], or [..., T, D] for a weight per channel.
        sigma: score standard deviations; broadcasts to `mu`. Beside a weight per channel, one for
            each step is [..., T, 1].
        values: [..., T, D].
        mask: [..., T], True at real steps. Padding may hold NaN.
        squash: π; see `squash_scores`.

    Returns:
        The context [..., D] and the weights, shaped like `mu`.

    Examples:
        >>> values = jnp.array([[1.0], [3.0]])
        >>> context, weights = attend(jax.random.key(0), jnp.zeros(2), 0.0, values)
        >>> context.tolist(), weights.tolist()
        ([2.0], [0.5, 0.5])
    """
    mu, values = as_float(mu), as_float(values)
    per_channel = mu.ndim == values.ndim
    if values.ndim < 2 or mu.shape != (values.shape if per_channel else values.shape[:-1]):
        raise UajaxError(
            f"mu has shape {mu.shape} and values {values.shape}; "
            "values must be [..., T, D], and mu [..., T] or [..., T, D]"
        )
    real = step_mask(mask, values.shape[:-1])
    if per_channel and jnp.shape(sigma) == real.shape:
        raise UajaxError("give sigma as [..., T, 1] for each step, or [..., 1, D] for each channel")
    scores = gaussian_scores(key, mu, sigma, mask=real, per_channel=per_channel)
    weights = squash_scores(scores, mask=real, squash=squash, per_channel=per_channel)
    by_channel = weights if per_channel else weights[..., None]
    return pool(by_channel, jnp.where(real[..., None], values, 0)), weights
