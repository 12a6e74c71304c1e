"""Gaussian attention within the segments of a flat list, whose cost follows the list's length."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array

from uajax._runtime.arithmetic import normal
from uajax.errors import UajaxError
from uajax.ops.attention import as_float, broadcast, reparameterise, step_mask

_NO_MASS = -1e30  # the log-sum-exp of an empty segment; −inf would make gradients NaN


def attend_segments(
    key: Array | None,
    mu: ArrayLike,
    sigma: ArrayLike,
    values: ArrayLike,
    segments: ArrayLike,
    num_segments: int,
    *,
    mask: ArrayLike | None = None,
    return_residual: bool = False,
) -> Any:
    """One sample of c_g = Σ_{i ∈ g} α_i v_i, α = softmax z within g, z_i = μ_i + σ_i ε_i.

    Args:
        key: the PRNG key of the noise, or [M] keys, one for each entry, which makes an entry's
            noise independent of its place in the list. None leaves the noise out.
        mu: score means, [M], or [M, H] for H heads. An entry's heads share its ε.
        sigma: score standard deviations; a number, [M] or [M, H].
        values: [M, D].
        segments: [M], each entry's segment g, from 0 to G − 1 and in any order.
        num_segments: G. An empty segment's context is 0.
        mask: [M], True at real entries. Padding may hold NaN.
        return_residual: also give each segment's log-sum-exp of z, [G] or [G, H].

    Returns:
        The context, [G, D] or [G, H, D], and the weights α, shaped like `mu`.

    Examples:
        >>> values, segments = jnp.array([[1.0], [3.0], [5.0]]), jnp.array([0, 0, 1])
        >>> attend_segments(jax.random.key(0), jnp.zeros(3), 0.0, values, segments, 2)[0].tolist()
        [[2.0], [5.0]]
    """
    mu, values, segments = as_float(mu), as_float(values), jnp.asarray(segments)
    if (
        mu.ndim not in (1, 2)
        or values.ndim != 2
        or {mu.shape[:1], values.shape[:1]} != {segments.shape}
    ):
        raise UajaxError(
            f"mu, values and segments have shapes {mu.shape}, {values.shape} and {segments.shape}; "
            "they must be [M] or [M, H], [M, D] and [M]"
        )
    real = step_mask(mask, segments.shape) & (segments >= 0) & (segments < num_segments)
    segments = jnp.where(real, segments, 0)
    sigma = broadcast(sigma, mu.shape if np.ndim(sigma) == 2 else real.shape).astype(mu.dtype)
    sigma = jnp.where(real[:, None], sigma if sigma.ndim == 2 else sigma[:, None], 0)
    z = jnp.where(real[:, None], mu if mu.ndim == 2 else mu[:, None], _NO_MASS)
    if key is not None:
        is_one = jax.random.key_data(key).ndim == 1
        epsilon = (
            normal(key, real.shape) if is_one else jax.vmap(lambda each: normal(each, ()))(key)
        )
        z = reparameterise(z, epsilon.astype(mu.dtype)[:, None], sigma)

    top = jnp.full((num_segments, z.shape[1]), _NO_MASS, z.dtype)
    top = top.at[segments].max(jax.lax.stop_gradient(z))
    mass = jnp.exp(z - top[segments])
    # A column of ones makes one pass over the list give the softmax's denominator too.
    values = jnp.pad(values.astype(z.dtype), ((0, 0), (0, 1)), constant_values=1)
    terms = jax.lax.collapse(mass[:, None] * jnp.where(real[:, None], values, 0)[..., None], 1)
    sums = jax.ops.segment_sum(terms, segments, num_segments, mode="promise_in_bounds")
    sums = sums.reshape(num_segments, -1, z.shape[1]).swapaxes(1, 2)
    total = jnp.where(sums[..., -1] > 0, sums[..., -1], 1)
    weights = jnp.where(real[:, None], mass / total[segments], 0)
    results = sums[..., :-1] / total[..., None], weights, top + jnp.log(total)
    return tuple(
        result if mu.ndim == 2 else result[:, 0] for result in results[: 2 + return_residual]
    )
