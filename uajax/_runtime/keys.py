"""PRNG keys whose numbers stay the same under `vmap` and under a mesh."""

import math
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend.random import define_prng_impl

# Twice as fast as Threefry on a CPU, several times quicker to compile, and the same under `vmap`.
GENERATOR = "philox4x32"

_MULTIPLIERS = np.array([0xD2511F53, 0xCD9E8D57], np.uint32)
_KEY_STEPS = np.array([0x9E3779B9, 0xBB67AE85], np.uint32)


def new_key(seed: int) -> Array:
    """A key of `GENERATOR`."""
    return jax.random.key(seed, impl=PORTABLE_PHILOX if _lacks_philox() else GENERATOR)


def for_mesh(key: Array) -> Array:
    """A key with the same numbers, which compiles under the mesh that is set."""
    if not _lacks_philox() or jax.random.key_impl(key) != GENERATOR:
        return key
    return jax.random.wrap_key_data(jax.random.key_data(key), impl=PORTABLE_PHILOX)


def for_vmap(key: Array) -> Array:
    """Under `vmap` an RBG key's numbers depend on the other cases. Its first half is Threefry's."""
    if "rbg" not in str(jax.random.key_impl(key)):
        return key
    return jax.random.wrap_key_data(jax.random.key_data(key)[:2], impl="threefry2x32")


def _lacks_philox() -> bool:
    """Before 0.12, jaxlib cannot partition the `lax.mulhi` that JAX's own Philox uses."""
    return jax.__version_info__ < (0, 12) and jax.sharding.get_abstract_mesh().size > 1


def _high_product(x: np.uint32, y: Array) -> Array:
    """The upper half of x · y, from the products of their halves."""
    x0, x1, y0, y1 = x & 0xFFFF, x >> 16, y & 0xFFFF, y >> 16
    middle = x1 * y0 + (x0 * y0 >> 16)
    return x1 * y1 + (middle >> 16) + (x0 * y1 + (middle & 0xFFFF) >> 16)


@partial(jax.jit, static_argnames="place")
def _philox(key: Array, word: Array, place: int) -> tuple[Array, ...]:
    """Philox-4x32-10 (Salmon et al. 2011) at the counters that are 0 but for one word."""
    a, b, c, d = (word if n == place else jnp.zeros_like(word) for n in range(4))
    first, second = _MULTIPLIERS
    for _ in range(10):
        a, b, c, d = (
            _high_product(second, c) ^ b ^ key[0],
            second * c,
            _high_product(first, a) ^ d ^ key[1],
            first * a,
        )
        key += _KEY_STEPS
    return a, b, c, d


def _counters(shape: tuple[int, ...]) -> Array:
    return jnp.arange(math.prod(shape), dtype=jnp.uint32).reshape(shape)


def _derive(key: Array, word: Array | int, place: int = 3) -> Array:
    return jnp.stack(_philox(key, jnp.asarray(word, jnp.uint32), place)[:2], axis=-1)


def _bits(key: Array, width: int, shape: tuple[int, ...]) -> Array:
    a, b, c, d = _philox(key, _counters(shape), 1)
    if width == 64:
        return a.astype(jnp.uint64) << 32 | b.astype(jnp.uint64)
    return (a ^ b ^ c ^ d).astype(f"uint{width}")


# JAX's Philox in plain arithmetic, bit for bit, for seeds and sizes below 2³².
PORTABLE_PHILOX = define_prng_impl(
    key_shape=(2,),
    seed=lambda seed: _derive(jnp.zeros(2, jnp.uint32), seed, 1),
    split=lambda key, shape: _derive(key, _counters(shape)),
    random_bits=_bits,
    fold_in=_derive,
    name="portable_philox4x32",
    tag="pphx4",
)
