"""Random draws that do not depend on padding, and dropout with a traced rate."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array, Bool, Float


def draw_per_step(
    sampler: Callable[..., Array],
    key: Array,
    mask: Bool[Array, "*rows T"],
    channels: tuple[int, ...] = (),
) -> Float[Array, "..."]:
    """Draw [..., T, *channels] float32 values with `sampler(key, shape, dtype)`.

    A step's key is folded from its row and its rank among the real steps of `mask` [..., T],
    so padding before, between or after the real steps leaves their draws as they are.
    """

    def one_row(row_key: Array, real: Array) -> Array:
        ranks = jnp.cumsum(real, dtype=jnp.uint32)
        keys = jax.vmap(jax.random.fold_in, (None, 0))(row_key, ranks)
        return jax.vmap(lambda step_key: sampler(step_key, channels, jnp.float32))(keys)

    if mask.ndim == 1:
        return one_row(key, mask)
    rows = jnp.arange(mask.shape[0])
    return jax.vmap(
        lambda row, real: draw_per_step(sampler, jax.random.fold_in(key, row), real, channels)
    )(rows, mask)


def dropout(key: Array, x: ArrayLike, rate: ArrayLike, *, shared: tuple[int, ...] = ()) -> Array:
    """Inverted dropout, x ⊙ m / (1 − rate) with m ~ Bernoulli(1 − rate). `rate` may be traced.

    One mask serves all positions along the `shared` axes: sharing it over time gives the
    variational dropout of Gal and Ghahramani (2016). Rate 0 returns `x`, and rate 1 zeros.

    Examples:
        >>> dropout(jax.random.key(0), jnp.ones(3), 0.0).tolist()
        [1.0, 1.0, 1.0]
    """
    x = jnp.asarray(x)
    x = x if jnp.issubdtype(x.dtype, jnp.inexact) else x.astype(jnp.float32)
    axes = {axis % x.ndim for axis in shared}
    shape = tuple(1 if axis in axes else size for axis, size in enumerate(x.shape))
    keep = 1 - jnp.asarray(rate, jnp.float32)
    kept = jax.random.uniform(key, shape, jnp.float32) < keep
    return x * jnp.where(kept, 1 / jnp.where(keep > 0, keep, 1), 0).astype(x.dtype)
