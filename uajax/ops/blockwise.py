"""Gaussian dot-product attention on checked arrays: all queries at once, or a block at a time."""

from collections.abc import Callable
from functools import reduce
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.lax import PrecisionLike
from jax.typing import ArrayLike
from jaxtyping import Array, Float, PyTree

from uajax._runtime.chunks import chunked, filled
from uajax._runtime.pair_noise import head_seeds, pair_normal
from uajax.ops.attention import reparameterise

BLOCK = 128
LONG = 1024 * 1024  # query-key pairs in a head, above which blocks are the default


class Pairs(NamedTuple):
    """What applies to query-key pairs. Each array has four axes and broadcasts to [B, N, T, S].

    Attributes:
        sigma: factors whose product is σ.
        masks: a pair is real where all are True.
        bias: added to μ.
        first: the first key that each query sees.
        last: the last one.
        gain: multiplies the weights, for dropout.
    """

    sigma: tuple[Array, ...]
    masks: tuple[Array, ...] = ()
    bias: Array | None = None
    first: Array | None = None
    last: Array | None = None
    gain: Array | None = None


class Attended(NamedTuple):
    """The output [B, T, N, H] and the scores' log-sum-exp [B, T, N].

    μ and the drawn weights, [B, N, T, S] and 0 at masked pairs, are left out of a blockwise pass.
    """

    output: Array
    residual: Array
    mu: Array | None = None
    weights: Array | None = None


def attend_pairs(
    rng: Array | None,
    query: Float[Array, "B T N H"],
    key: Float[Array, "B S K H"],
    value: Float[Array, "B S K H"],
    pairs: Pairs,
    *,
    scale: ArrayLike,
    blockwise: bool | None = None,
    precision: PrecisionLike = None,
) -> Attended:
    """softmax(μ + σ ⊙ ε) V with μ = scale · QKᵀ + bias. Both paths draw the same ε, and
    without a key it is 0."""
    (batch, length, heads, _), sources = query.shape, key.shape[1]
    seeds = None if rng is None else head_seeds(rng, batch, heads)
    rows, columns = _ranks(pairs.masks, length, 2), _ranks(pairs.masks, sources, 3)
    query, key, value = (jnp.swapaxes(x, 1, 2) for x in (query, key, value))

    def some_rows(query: Array, rows: Array, pairs: Pairs) -> tuple[Array, ...]:
        zero = jnp.zeros((1, 1, 1, 1), jnp.float32)
        epsilon = zero if seeds is None else pair_normal(seeds, rows, columns)
        return _attend_rows(query, key, value, epsilon, pairs, scale, precision)

    if length > BLOCK and (length * sources > LONG if blockwise is None else blockwise):
        result = _map_blocks(lambda *args: some_rows(*args)[:2], (query, rows, pairs), length)
    else:
        result = some_rows(query, rows, pairs)
    output, residual = (jnp.swapaxes(x, 1, 2) for x in result[:2])
    return Attended(output, residual[..., 0], *result[2:])


def _ranks(masks: tuple[Array, ...], size: int, axis: int) -> Array:
    """Each query's (axis 2) or key's (axis 3) rank among the real ones: padding moves no noise."""
    real = [jnp.any(mask, 5 - axis, keepdims=True) for mask in masks if mask.shape[axis] > 1]
    if not real:
        return jnp.expand_dims(jnp.arange(1, size + 1, dtype=jnp.uint32), (0, 1, 5 - axis))
    return jnp.cumsum(reduce(jnp.logical_and, real), axis, jnp.uint32)


def _attend_rows(
    query: Array,
    key: Array,
    value: Array,
    epsilon: Array,
    pairs: Pairs,
    scale: ArrayLike,
    precision: PrecisionLike,
) -> tuple[Array, ...]:
    """The fields of `Attended`, with heads before positions."""
    (batch, heads, length, _), (_, groups, sources, _) = query.shape, key.shape
    dtype = jnp.float64 if query.dtype == jnp.float64 else jnp.float32
    masks, places = list(pairs.masks), jnp.arange(sources, dtype=jnp.int32).reshape(1, 1, 1, -1)
    masks += [] if pairs.first is None else [places >= pairs.first]
    masks += [] if pairs.last is None else [places <= pairs.last]
    real = reduce(jnp.logical_and, masks) if masks else None

    def hide(x: Array, fill: float = 0.0) -> Array:
        return x.astype(dtype) if real is None else jnp.where(real, x.astype(dtype), fill)

    def product(formula: str, by_head: Array, by_group: Array) -> Array:
        grouped = by_head.reshape(batch, groups, heads // groups * length, by_head.shape[-1])
        result = jnp.einsum(
            formula, grouped, by_group, precision=precision, preferred_element_type=dtype
        )
        return result.reshape(batch, heads, length, result.shape[-1])

    if real is not None:  # a weight of 0 would not stop a NaN, forward or backward
        seen = jnp.any(real, axis=2)[..., None]
        if seen.shape[1] > 1:
            seen = jnp.any(seen.reshape(len(seen), groups, -1, *seen.shape[2:]), axis=2)
        query = jnp.where(jnp.any(real, axis=3, keepdims=True), query, 0)
        key, value = jnp.where(seen, key, 0), jnp.where(seen, value, 0)

    mu = product("bkth,bksh->bkts", query, key) * jnp.asarray(scale, dtype)
    mu = mu if pairs.bias is None else mu + pairs.bias.astype(dtype)
    # Selecting even without a mask keeps σ's gradient out of a slow YNNPACK kernel on a CPU.
    used = epsilon != 0 if real is None else real
    factors = (jnp.where(used, factor.astype(dtype), 0) for factor in pairs.sigma)
    scores = hide(reparameterise(mu, epsilon.astype(dtype), *factors), -jnp.inf)
    top = jnp.max(jax.lax.stop_gradient(scores), -1, keepdims=True, initial=jnp.finfo(dtype).min)
    odds = jnp.exp(scores - top)
    total = jnp.sum(odds, axis=-1, keepdims=True)
    total = jnp.where(total == 0, 1, total)
    kept = odds if pairs.gain is None else odds * pairs.gain.astype(dtype)
    output = product("bkts,bksh->bkth", kept.astype(value.dtype), value) / total
    return output.astype(value.dtype), top + jnp.log(total), hide(mu), odds / total


def _map_blocks(function: Callable[..., PyTree], args: PyTree, length: int) -> tuple[Array, ...]:
    """`function` on `BLOCK` rows (axis 2) at a time. The backward pass computes each block anew."""
    # Copies of a real row see no key that it does not, so they let no padding in.
    rows = filled(chunked(np.arange(length), BLOCK))
    leaves, structure = jax.tree.flatten(args)

    def one(blocks: list[Array | None]) -> PyTree:
        merged = [whole if x is None else x for x, whole in zip(blocks, leaves, strict=True)]
        return function(*jax.tree.unflatten(structure, merged))

    blocks = [jnp.moveaxis(x[:, :, rows], 2, 0) if x.shape[2] > 1 else None for x in leaves]
    results = jax.lax.map(jax.checkpoint(one, prevent_cse=False), blocks)
    return tuple(jax.lax.collapse(jnp.moveaxis(x, 0, 2), 2, 4)[:, :, :length] for x in results)
