"""Elementary functions in forms that a CPU vectorises, and the precision of running sums."""

from statistics import NormalDist
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import DTypeLike

from uajax._runtime.tuning import tuning


def at_least_float32(array: Array) -> Array:
    """A half-precision array as float32, and any other as it is."""
    return array.astype("float32") if array.dtype in (jnp.bfloat16, jnp.float16) else array


def held(array: Array) -> Array:
    """The array, computed once and kept. On a CPU, XLA would fuse a gather or a concatenation into
    each loop that reads it, and could then vectorise none of them."""
    return jax.lax.optimization_barrier(array) if tuning().list_options else array


def along_with(values: Array, places: Array) -> Array:
    """`places`, which `vmap` maps whenever it maps `values`. A CPU then scatters many short rows
    in one compiled loop; rows as wide as the batch would each be dispatched alone."""
    return held(places + 0 * (values.ravel()[0] > 0).astype(places.dtype))


def sigmoid(x: Array) -> Array:
    """1 / (1 + e⁻ˣ), without the division."""
    return 0.5 * jnp.tanh(0.5 * x) + 0.5


@jax.custom_jvp
def softplus(x: Array) -> Array:
    """log(1 + eˣ). The series of atanh stands in for `log1p`, which is slow on a CPU."""
    tail = jnp.exp(-jnp.abs(x))
    s = tail / (2 + tail)
    q = s * s
    series = (1 + q / 3) + q * q * ((1 / 5 + q / 7) + q * q * (1 / 9 + q / 11))
    return jnp.maximum(x, 0) + 2 * s * series


softplus.defjvps(lambda tangent, _, x: tangent * sigmoid(x))


def _quantile_ratio(centred: Any) -> Any:
    """Φ⁻¹((1 + u) / 2) / u, as a function of √(−log(1 − u²)) / 2 − 1."""
    u = np.sqrt(-np.expm1(-4 * (centred + 1) ** 2))
    return np.array([NormalDist().inv_cdf(0.5 + v / 2) / v for v in u])


_QUANTILE = np.polynomial.chebyshev.cheb2poly(
    np.polynomial.chebyshev.chebinterpolate(_quantile_ratio, 15)
).tolist()


def normal(key: Array, shape: tuple[int, ...], dtype: DTypeLike = jnp.float32) -> Array:
    """The numbers of `jax.random.normal` to 1e-4, from one polynomial that a CPU vectorises."""
    u = jax.random.uniform(key, shape, jnp.float32, np.nextafter(np.float32(-1), 0), 1)
    centred = jnp.sqrt(jnp.abs(jnp.log((1 - u) * (1 + u)))) / 2 - 1
    terms: list[Any] = _QUANTILE
    while len(terms) > 1:  # Estrin's scheme, whose products do not wait for one another
        terms = [a + b * centred for a, b in zip(terms[::2], terms[1::2], strict=True)]
        centred = centred * centred
    return (terms[0] * u).astype(dtype)
