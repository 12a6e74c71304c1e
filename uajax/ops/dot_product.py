"""The interface of `jax.nn.dot_product_attention`, with Gaussian scores."""

from typing import Any, Literal

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from uajax.errors import UajaxError
from uajax.ops.attention import as_float
from uajax.ops.blockwise import Pairs, attend_pairs

_BLOCKWISE = {None: None, "xla": False, "blockwise": True}
_attend_pairs = jax.jit(attend_pairs, static_argnames="blockwise")


def dot_product_attention(
    query: ArrayLike,
    key: ArrayLike,
    value: ArrayLike,
    bias: ArrayLike | None = None,
    mask: ArrayLike | None = None,
    *,
    sigma: ArrayLike | tuple[ArrayLike, ArrayLike],
    rng: Array,
    scale: float | None = None,
    is_causal: bool = False,
    query_seq_lengths: ArrayLike | None = None,
    key_value_seq_lengths: ArrayLike | None = None,
    local_window_size: int | tuple[int, int] | None = None,
    implementation: Literal["xla", "blockwise"] | None = None,
    return_residual: bool = False,
) -> Any:
    """One sample of softmax(μ + σ ⊙ ε) V, with μ = scale · QKᵀ + bias and ε ~ N(0, I).

    At σ = 0 it is `jax.nn.dot_product_attention`, except that a query with no real key gives 0.
    Such a query, and a key that no query sees, may hold NaN and moves no other pair's noise.

    Args:
        query: [B, T, N, H], or [T, N, H].
        key: [B, S, K, H], or [S, K, H], where K divides N.
        value: like `key`.
        bias: broadcasts to [B, N, T, S].
        mask: broadcasts to [B, N, T, S]; True, or not 0, at real pairs.
        sigma: broadcasts to [B, N, T, S]: a scalar, [..., T, 1] for each query, [..., 1, S] for
            each key, or [..., T, S]. A tuple (per query, per key) stands for their product.
        rng: the PRNG key of the noise. Map over keys for several samples.
        scale: by default 1 / √H.
        is_causal: query t sees the keys up to t.
        query_seq_lengths: [B], how many leading queries are real.
        key_value_seq_lengths: [B], how many leading keys are real.
        local_window_size: query t sees keys t − left to t + right; one number stands for both.
        implementation: "xla" holds all scores at once. "blockwise" holds those of 128 queries,
            forward and backward, and gives the same sample. It is the default above T · S = 1024².
        return_residual: also give the drawn scores' log-sum-exp, [B, T, N], without a gradient.

    Returns:
        The output, with the shape and type of `query`. Scores have at least 32 bits.

    Examples:
        >>> x, values = jnp.zeros((2, 1, 1)), jnp.array([[[1.0]], [[3.0]]])
        >>> rng = jax.random.key(0)
        >>> dot_product_attention(x, x, values, sigma=0.0, rng=rng, is_causal=True).ravel().tolist()
        [1.0, 2.0]
    """
    if implementation not in _BLOCKWISE:
        raise UajaxError(f"implementation is {implementation!r}; use 'xla', 'blockwise' or None")
    if rng is None:
        raise UajaxError("rng is None; give a PRNG key, such as jax.random.key(0)")
    q, k, v = _checked(as_float(query), as_float(key), as_float(value))
    shape = (q.shape[0], q.shape[2], q.shape[1], k.shape[1])
    masks = [] if mask is None else [over_pairs("mask", mask, shape).astype(bool)]
    if query_seq_lengths is not None:
        masks.append(_leading("query_seq_lengths", query_seq_lengths, shape, 2))
    if key_value_seq_lengths is not None:
        masks.append(_leading("key_value_seq_lengths", key_value_seq_lengths, shape, 3))
    bias = None if bias is None else over_pairs("bias", bias, shape)
    window = reach(shape[2], is_causal, local_window_size)
    pairs = Pairs(_factors(sigma, shape), tuple(masks), bias, *window)
    scale = q.shape[3] ** -0.5 if scale is None else scale
    result = _attend_pairs(rng, q, k, v, pairs, scale=scale, blockwise=_BLOCKWISE[implementation])
    output = result.output.reshape(jnp.shape(query))
    if not return_residual:
        return output
    residual = result.residual.reshape(output.shape[:-1]).astype(output.dtype)
    return output, jax.lax.stop_gradient(residual)


def over_pairs(name: str, x: ArrayLike, shape: tuple[int, ...]) -> Array:
    """`x` with as many axes as the scores, to whose shape it must broadcast."""
    x = jnp.asarray(x)
    sizes = (1,) * (len(shape) - x.ndim) + x.shape
    if len(sizes) > len(shape) or any(a not in (1, b) for a, b in zip(sizes, shape, strict=True)):
        raise UajaxError(
            f"{name} has shape {x.shape}, which does not broadcast to the scores' "
            f"[batch, heads, queries, keys] = {shape}; "
            f"use [..., {shape[-2]}, 1] for each query and [..., 1, {shape[-1]}] for each key"
        )
    return x.reshape(sizes)


def reach(length: int, is_causal: bool, window: Any = None) -> tuple[Array | None, Array | None]:
    """The first and the last key that each query sees, [1, 1, T, 1]; None for no limit."""
    rows = jnp.arange(length, dtype=jnp.int32).reshape(1, 1, -1, 1)
    if window is None:
        return None, rows if is_causal else None
    if jnp.shape(jnp.asarray(window)) not in ((), (2,)):
        raise UajaxError(f"local_window_size is {window}; give a number or (left, right)")
    left, right = jnp.broadcast_to(jnp.asarray(window, jnp.int32), (2,))
    return rows - left, rows + (jnp.minimum(right, 0) if is_causal else right)


def _checked(query: Array, key: Array, value: Array) -> tuple[Array, Array, Array]:
    q, k, v = (x[None] if x.ndim == 3 else x for x in (query, key, value))
    if (q.ndim, k.ndim) != (4, 4) or k.shape != v.shape or q.shape[::3] != k.shape[::3]:
        raise UajaxError(
            f"query, key and value have shapes {query.shape}, {key.shape} and {value.shape}; "
            "they must be [B, T, N, H], [B, S, K, H] and [B, S, K, H], with or without B"
        )
    if q.shape[2] % k.shape[2]:
        raise UajaxError(f"{q.shape[2]} query heads are not a multiple of {k.shape[2]} key heads")
    if not q.dtype == k.dtype == v.dtype:
        raise UajaxError(
            f"query, key and value are {q.dtype}, {k.dtype} and {v.dtype}; cast them to one type"
        )
    return q, k, v


def _leading(name: str, lengths: ArrayLike, shape: tuple[int, ...], axis: int) -> Array:
    lengths = jnp.atleast_1d(jnp.asarray(lengths))
    if lengths.shape != shape[:1] or not jnp.issubdtype(lengths.dtype, jnp.integer):
        raise UajaxError(
            f"{name} is {lengths.dtype} of shape {lengths.shape}; give {shape[0]} integers"
        )
    real = jnp.arange(shape[axis], dtype=jnp.int32)[None] < lengths.astype(jnp.int32)[:, None]
    return jnp.expand_dims(real, (1, 5 - axis))


def _factors(sigma: Any, shape: tuple[int, ...]) -> tuple[Array, ...]:
    if sigma is None:
        raise UajaxError("sigma is None; give 0.0 for attention without noise")
    if not isinstance(sigma, tuple):
        return (over_pairs("sigma", sigma, shape),)
    factors = tuple(over_pairs("a factor of sigma", factor, shape) for factor in sigma)
    if len(factors) != 2 or factors[0].shape[3] > 1 or factors[1].shape[2] > 1:
        raise UajaxError(
            f"sigma's factors have shapes {[jnp.shape(factor) for factor in sigma]}; give "
            f"([..., {shape[2]}, 1] for each query, [..., 1, {shape[3]}] for each key)"
        )
    return factors
