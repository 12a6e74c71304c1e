"""Attention pooling at every step, over that step and the ones before it."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float


def causal_pool(
    scores: Float[Array, " T"],
    values: Float[Array, "T C"],
    mask: Bool[Array, " T"],
    decay: Float[Array, ""],
) -> Float[Array, "T C"]:
    """c_t = Σ_{s ≤ t} softmax_s(z_s − decay · (t − s)) v_s, in time linear in the length.

    Only real steps count, in t − s too.
    """

    def step(
        old: tuple[Array, Array], item: tuple[Array, ...]
    ) -> tuple[tuple[Array, Array], Array]:
        (log_mass, context), (score, value, real) = old, item
        total = jnp.logaddexp(log_mass - decay, score)
        mixed = context + jnp.exp(score - total) * (value - context)
        context = jnp.where(real, mixed, context)
        return (jnp.where(real, total, log_mass), context), context

    start = (jnp.full((), -1e30, scores.dtype), jnp.zeros_like(values[0]))
    return jax.lax.scan(step, start, (scores, values, mask))[1]
