"""Hard attention: discrete weights, and the estimator that trains them."""

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array, Float, Shaped

from uajax.ops.attention import as_float, step_mask
from uajax.ops.noise import draw_per_step


def bernoulli_weights(
    key: Array, scores: Shaped[ArrayLike, "*batch T"], *, mask: ArrayLike | None = None
) -> tuple[Float[Array, "*batch T"], Float[Array, "*batch"]]:
    """a_j ~ Bernoulli(sigmoid(score_j)). Returns a [..., T], each 0 or 1, and log p(a) [...].

    Examples:
        >>> bernoulli_weights(jax.random.key(0), jnp.array([50.0, -50.0]))[0].tolist()
        [1.0, 0.0]
    """
    scores = as_float(scores)
    real = step_mask(mask, scores.shape)
    scores = jnp.where(real, scores, 0)
    uniform = draw_per_step(jax.random.uniform, key, real)
    on = real & (uniform < jax.nn.sigmoid(scores).astype(uniform.dtype))
    log_prob = jax.nn.log_sigmoid(jnp.where(on, scores, -scores))
    return on.astype(scores.dtype), jnp.sum(log_prob, axis=-1, where=real)


def multinomial_weights(
    key: Array, scores: Shaped[ArrayLike, "*batch T"], *, mask: ArrayLike | None = None
) -> tuple[Float[Array, "*batch T"], Float[Array, "*batch"]]:
    """One step ~ Categorical(softmax(scores)). Returns it one-hot [..., T], and log p [...].

    Examples:
        >>> multinomial_weights(jax.random.key(0), jnp.array([-50.0, 50.0]))[0].tolist()
        [0.0, 1.0]
    """
    scores = as_float(scores)
    real = step_mask(mask, scores.shape)
    scores = jnp.where(real, scores, jnp.finfo(scores.dtype).min / 2)
    gumbel = draw_per_step(jax.random.gumbel, key, real).astype(scores.dtype)
    on = real & jax.nn.one_hot(jnp.argmax(scores + gumbel, axis=-1), real.shape[-1], dtype=bool)
    return on.astype(scores.dtype), jnp.sum(jax.nn.log_softmax(scores), axis=-1, where=on)


def score_function_surrogate(log_prob: Array, reward: Array, baseline: Array) -> Array:
    """Zero, with gradient (reward − baseline) ∇ log p(a): the score-function estimator.

    Added to `reward`, it makes the gradient an unbiased estimate of ∇ E[reward], provided that
    `baseline` does not depend on the draw a.
    """
    return jax.lax.stop_gradient(reward - baseline) * (log_prob - jax.lax.stop_gradient(log_prob))
