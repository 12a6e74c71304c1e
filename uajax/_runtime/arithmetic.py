"""Elementary functions in forms that a CPU vectorises, and the precision of running sums."""

from collections.abc import Callable
from functools import wraps
from statistics import NormalDist
from typing import Any, ParamSpec, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import DTypeLike

_P = ParamSpec("_P")
_T = TypeVar("_T")


def at_least_float32(array: Array) -> Array:
    """A half-precision array as float32, and any other as it is."""
    return array.astype("float32") if array.dtype in (jnp.bfloat16, jnp.float16) else array


def exactly(function: Callable[_P, _T]) -> Callable[_P, _T]:
    """With products in full precision and NumPy's rules of promotion, whatever the user has set.

    In a GPU's TF32 or a TPU's bfloat16, contributions miss the logit and Cholesky can fail.
    """

    @wraps(function)
    def wrapped(*args: _P.args, **kwargs: _P.kwargs) -> _T:
        with (
            jax.default_matmul_precision("highest"),
            jax.numpy_rank_promotion("allow"),
            jax.numpy_dtype_promotion("standard"),
        ):
            return function(*args, **kwargs)

    return wrapped


def asinh(x: Array) -> Array:
    """The inverse of sinh, to an absolute error of 1e-7."""
    size = jnp.where(x < 0, -x, x)  # `abs` would leave no slope at 0
    found = jnp.log(size + jnp.sqrt(size * size + 1))
    return jnp.where(x < 0, -found, found)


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
