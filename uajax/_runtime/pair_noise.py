"""Gaussian noise for query-key pairs, as a function of each pair's place.

Any block of it can be made alone, and made again in the backward pass.
"""

from functools import reduce
from statistics import NormalDist
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

_ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))
_PARITY = np.uint32(0x1BD11BDA)


def _quantile_ratio(centred: Any) -> Any:
    """Φ⁻¹((1 + u) / 2) / r, where r = √(−log(1 − u²)) = 2 (centred + 1)."""
    r = 2 * (centred + 1)
    return np.array([NormalDist().inv_cdf(0.5 + u / 2) for u in np.sqrt(-np.expm1(-r * r))]) / r


_RATIO: list[Any] = np.polynomial.chebyshev.cheb2poly(
    np.polynomial.chebyshev.chebinterpolate(_quantile_ratio, 9)
).tolist()


def threefry(key: tuple[Array, Array], x: Array, y: Array) -> tuple[Array, Array]:
    """Threefry-2x32 with 20 rounds, JAX's default generator, at the counter (x, y).

    On a CPU, JAX's own is a loop that passes whole arrays through memory. Written out, it fuses
    with what follows.
    """
    words = (*key, key[0] ^ key[1] ^ _PARITY)
    x, y = x + words[0], y + words[1]
    for group in range(1, 6):
        for bits in _ROTATIONS[(group - 1) % 2]:
            x = x + y
            y = x ^ ((y << bits) | (y >> (32 - bits)))
        x, y = x + words[group % 3], y + (words[(group + 1) % 3] + group)
    return x, y


def head_seeds(rng: Array, batch: int, heads: int) -> tuple[Array, Array]:
    """A Threefry key for each case and head, as two words [B, N, 1, 1]."""
    words = jax.random.bits(rng, (batch, heads, 2), jnp.uint32)
    return words[..., :1, None], words[..., 1:, None]


def pair_normal(seeds: tuple[Array, Array], rows: Array, columns: Array) -> Array:
    """ε ~ N(0, 1) in float32, independent for each seed and each distinct (row, column)."""
    bits, _ = threefry(seeds, rows, columns)
    # Odd multiples of 2⁻²³: symmetric about 0, and never ±1.
    u = ((jax.lax.bitcast_convert_type(bits, jnp.int32) >> 8) | 1).astype(jnp.float32) * 2.0**-23
    # Two steps here are for XLA on a CPU. It never repeats a division, so the bits are made once;
    # and `copysign` keeps the polynomial out of YNNPACK's matrix kernel, which is slow at it.
    r = jnp.sqrt(jnp.abs(jnp.log((1 - u) * (1 + u)))) / jnp.sign(u)
    centred = jnp.abs(r) / 2 - 1
    return jnp.copysign(r * reduce(lambda total, c: total * centred + c, reversed(_RATIO)), r)
