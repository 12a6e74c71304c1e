"""The terms of `EventAttention`'s logit: for each measurement, and summed by step."""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from uajax._runtime.arithmetic import along_with, held
from uajax.models.context import BASIS, Pooled, Shape
from uajax.models.listing import Listing


class Terms(NamedTuple):
    """`each` measurement's term and attention, their sums by step, and the other terms."""

    each: Float[Array, "M C"]
    alpha: Float[Array, " M"]
    cell: Int[Array, " M"]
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
    gates: Callable[[slice], Float[Array, "N C entries"]],
    centre: Float[Array, " D"],
    shape: Shape,
) -> Terms:
    """gᵀc by its sources. Measurement i gives Σ_h α_hi (φ(u_i) − centre) · g_vh."""
    row, own = items.row, items.measurements
    alpha = pooled.weights_at(last, items)
    centred = pooled.values[:, None] - shape.parts(centre[None])[0][0][own.variable]
    shares = (pooled.trust[row, last[row], own.variable][:, None] * alpha)[..., None] * centred
    pools = shape.variables * shape.heads * BASIS
    by_head = held(gates(slice(pools))).reshape(len(c), -1, shape.variables, shape.heads * BASIS)
    by_head = jax.lax.collapse(by_head.swapaxes(1, 2), 0, 2)[row * shape.variables + own.variable]
    each = jnp.sum(held(shares).reshape(len(row), 1, -1) * by_head, axis=2)
    grid = (*items.mask.shape, shape.variables)
    cell = (row * grid[1] + own.step) * grid[2] + own.variable
    cells = jax.ops.segment_sum(each, along_with(each, cell), math.prod(grid))
    rest = (c[:, None, pools:] * gates(slice(pools, None))).mT
    _, measured, static, time = shape._replace(heads=0).parts(rest)
    return Terms(
        each,
        alpha.mean(axis=1),
        cell,
        cells.reshape(*grid, -1),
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
        values = jnp.where(items.real, values, 0)
        return zeros.at[along_with(values, items.row), items.measurements.step].add(values)

    count, share, sigma = summed(jnp.float32(1)), summed(alpha), summed(pooled.sigma)
    so_far = jnp.cumsum(sigma, axis=1) / jnp.maximum(jnp.cumsum(count, axis=1), 1)
    return (
        share / jnp.maximum(share.sum(axis=1, keepdims=True), 1e-30),
        summed(pooled.mu.mean(axis=1)) / jnp.maximum(count, 1),
        jnp.where(count > 0, sigma / jnp.maximum(count, 1), so_far * items.mask.astype("float32")),
    )
