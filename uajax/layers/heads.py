"""What the Linen and NNX layers do between Flax's input and output projections."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from uajax._runtime.arithmetic import softplus
from uajax.errors import UajaxError
from uajax.layers.reporting import Report, report
from uajax.ops.blockwise import Pairs, attend_pairs
from uajax.ops.dot_product import over_pairs, reach

SIGMA_SCALE = 0.3


class Heads(NamedTuple):
    """The heads' output [..., T, N, H], which queries have a real key [..., T, 1], and readouts."""

    output: Array
    alive: Array
    readouts: dict[str, Array]


def sigma_shapes(heads: int, key_heads: int, depth: int) -> dict[str, tuple[int, ...]]:
    """The parameters that Flax's layer lacks. They start at 0, where σ is `sigma_scale`."""
    return {"sigma_query": (heads, depth), "sigma_key": (key_heads, depth), "sigma_bias": (heads,)}


def is_noisy(sigma_scale: Any) -> bool:
    """False only for a plain 0, which needs neither a key nor σ's parameters."""
    if not isinstance(sigma_scale, int | float):
        return True
    if not 0 <= sigma_scale < math.inf:
        raise UajaxError(f"sigma_scale is {sigma_scale}; it must be at least 0")
    return sigma_scale > 0


def sigma_factors(
    params: Mapping[str, Array], scale: Any, query: Array, key: Array
) -> tuple[Array, Array]:
    """σ_ts = scale · f(uᵀq_t + b) · f(wᵀk_s) with f = softplus / log 2, for each head.

    A product keeps memory linear in the length, and reading k lets the decode cache serve σ too.
    """

    def read(x: Array, name: str) -> Array:
        return jnp.einsum("btnh,nh->bnt", x.astype(jnp.float32), params[name].astype(jnp.float32))

    bias = params["sigma_bias"].astype(jnp.float32)[None, :, None]
    of_query = softplus(read(query, "sigma_query") + bias) * jnp.asarray(scale, jnp.float32)
    of_key = jnp.repeat(softplus(read(key, "sigma_key")), query.shape[2] // key.shape[2], axis=1)
    return of_query[..., None] / math.log(2) ** 2, of_key[:, :, None]


def attend_heads(
    layer: Any,
    params: Mapping[str, Array],
    projections: tuple[Array, Array, Array],
    *,
    mask: Array | None,
    sigma_scale: Any,
    noise_rng: Array | None,
    dropout_rng: Array | None,
    read: bool,
    is_causal: bool = False,
) -> Heads:
    """Attend with `layer`'s options, on projections [..., length, heads, H]."""
    *batch, length, heads, depth = projections[0].shape
    if any(x.shape[:-3] != tuple(batch) for x in projections):
        shapes = ", ".join(str(x.shape[:-3]) for x in projections)
        raise UajaxError(f"queries, keys and values have batch shapes {shapes}; make them equal")
    shape = (*batch, heads, length, projections[1].shape[-3])
    with jax.numpy_dtype_promotion("standard"):
        dtype = layer.dtype or jnp.result_type(*projections)
    query, key, value = (x.astype(dtype).reshape(-1, *x.shape[-3:]) for x in projections)

    def flat(name: str, x: Array) -> Array:
        x = _over_pairs(name, x, shape)
        x = jnp.broadcast_to(x, (*batch, *x.shape[-3:])) if math.prod(x.shape[:-3]) > 1 else x
        return x.reshape(-1, *x.shape[-3:])

    gain = None
    if dropout_rng is not None:
        keep = 1 - layer.dropout_rate
        kept = jax.random.bernoulli(
            dropout_rng, keep, shape[-2 if layer.broadcast_dropout else 0 :]
        )
        gain = flat("dropout", kept).astype(jnp.float32) / (keep or 1)
    sigma = sigma_factors(params, sigma_scale, query, key)
    masks = () if mask is None else (flat("mask", mask).astype(bool),)
    if is_noisy(sigma_scale):
        factor = report(Report(*sigma, masks[0] if masks else None))
        if isinstance(sigma_scale, int | float):  # a traced one is the model's own business
            sigma = sigma[0] * factor, sigma[1]
    result = attend_pairs(
        noise_rng,
        query,
        key,
        value,
        Pairs(sigma, masks, None, *reach(length, is_causal), gain),
        scale=depth**-0.5,
        blockwise=False if read else None,
        precision=layer.precision,
    )
    found = {"mu": result.mu, "sigma": sigma[0] * sigma[1], "attention_weights": result.weights}
    alive = jnp.any(result.residual != jnp.finfo(result.residual.dtype).min, axis=-1)
    return Heads(
        result.output.reshape(*batch, length, heads, depth),
        alive.reshape(*batch, length, 1),
        {name: x.reshape(shape) for name, x in found.items() if read and x is not None},
    )


def _over_pairs(name: str, x: Any, shape: tuple[int, ...]) -> Array:
    """As Flax does, it takes a batch of one for inputs that have no batch."""
    extra = max(jnp.ndim(x) - len(shape), 0)
    is_one = extra and math.prod(jnp.shape(x)[:extra]) == 1
    return over_pairs(name, jnp.reshape(x, jnp.shape(x)[extra:]) if is_one else x, shape)


def hide_padding(mask: Any, heads: int, queries: Array, keys: Any, values: Any) -> tuple[Any, ...]:
    """The layer's inputs with 0 at padding, whose NaN would reach the projections' gradients."""
    if mask is None or (keys is None and values is not None):  # Flax refuses the latter
        return queries, keys, values
    keys = queries if keys is None else keys
    shape = (*queries.shape[:-2], heads, queries.shape[-2], keys.shape[-2])
    real = _over_pairs("mask", mask, shape).astype(bool)
    asks, seen = (jnp.any(real, axis=(-3, axis))[..., None] for axis in (-1, -2))
    values = None if values is None else jnp.where(seen, values, 0)
    return jnp.where(asks, queries, 0), jnp.where(seen, keys, 0), values


def pooling_inputs(probe: Array, x: Array, mask: Any) -> tuple[Array, Array | None]:
    """The one query [..., 1, D] that pools `x` [..., T, D], and its mask."""
    if x.ndim < 2 or (mask is not None and jnp.shape(mask) != x.shape[:-1]):
        given = None if mask is None else jnp.shape(mask)
        raise UajaxError(f"x has shape {x.shape} and mask {given}; give [..., T, D] and [..., T]")
    query = jnp.broadcast_to(probe, (*x.shape[:-2], 1, len(probe))).astype(x.dtype)
    return query, None if mask is None else jnp.expand_dims(mask, (-3, -2))
