"""The terms of `EventAttention`'s logit: for each measurement, and summed by step."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from uajax.models.context import BASIS, Pooled, Shape
from uajax.models.listing import Listing


class Terms(NamedTuple):
    """`each` measurement's term and attention, their sums by step, and the other terms."""

    each: Float[Array, "M C"]
    alpha: Float[Array, " M"]
    cells: Float[Array, "N T V C"]
    measured: Float[Array, "N V C"]
    static: Float[Array, "N G C"]
    time: Float[Array, "N C"]


def last_step(mask: Bool[Array, "N T"]) -> Int[Array, " N"]:
    """Each row's last real step."""
    return mask.shape[1] - 1 - jnp.argmax(mask[:, ::-1], axis=1).astype(jnp.int32)


def split_logit(
    pooled: Pooled,
    items: Listing,
    last: Int[Array, " N"],
    c: Float[Array, "N D"],
    gates: Float[Array, "N D C"],
    centre: Float[Array, " D"],
    shape: Shape,
) -> Terms:
    """gᵀc by its sources. Measurement i gives Σ_h α_hi (φ(u_i) − centre) · g_vh."""
    row, own = items.row, items.measurements
    alpha = pooled.weights_at(last, items)
    centred = pooled.values[:, None] - shape.parts(centre[None])[0][0][own.variable]
    shares = (pooled.trust[row, last[row], own.variable][:, None] * alpha)[..., None] * centred
    by_head = shape.parts(gates)[0].reshape(len(c) * shape.variables, shape.heads * BASIS, -1)
    # The loop makes XLA hold the gates in memory; fused into the gather they are far slower.
    each = jax.lax.map(
        lambda own: jnp.sum(own[0].reshape(-1, 1) * by_head[own[1]], axis=0),
        (shares, row * shape.variables + own.variable),
        batch_size=math.gcd(len(row), 256),
    )
    cells = jnp.zeros((*items.mask.shape, shape.variables, each.shape[1]), each.dtype)
    _, measured, static, time = shape.parts(c[..., None] * gates)
    return Terms(
        each,
        alpha.mean(axis=1),
        cells.at[row, own.step, own.variable].add(each),
        measured.sum(axis=2),
        static.sum(axis=2),
        time.sum(axis=1),
    )


def by_step(pooled: Pooled, items: Listing, alpha: Float[Array, " M"]) -> tuple[Array, ...]:
    """[N, T] each: a step's share of the attention, and its measurements' mean μ and σ.

    A step without any has the mean σ of those before it.
    """

    def summed(values: Array) -> Array:
        zeros = jnp.zeros(items.mask.shape, jnp.float32)
        return zeros.at[items.row, items.measurements.step].add(jnp.where(items.real, values, 0))

    count, share, sigma = summed(jnp.float32(1)), summed(alpha), summed(pooled.sigma)
    so_far = jnp.cumsum(sigma, axis=1) / jnp.maximum(jnp.cumsum(count, axis=1), 1)
    return (
        share / jnp.maximum(share.sum(axis=1, keepdims=True), 1e-30),
        summed(pooled.mu.mean(axis=1)) / jnp.maximum(count, 1),
        jnp.where(count > 0, sigma / jnp.maximum(count, 1), so_far * items.mask.astype("float32")),
    )
