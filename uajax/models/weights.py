"""How the models' weights start, and the head that makes scores of an encoder's states.

Weights are float32 under `jax_enable_x64` too, so that a seed gives the same model either way.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

Initializer = Callable[..., Array]


def scaled_normal(scale: float) -> Initializer:
    """N(0, scale² / fan-in), where every axis but the last is an input."""

    def init(key: Array, shape: tuple[int, ...]) -> Array:
        values = jax.random.normal(key, shape, jnp.float32)
        return values * scale * (shape[-1] / values.size) ** 0.5

    return init


def constant(value: float) -> Initializer:
    """The same value everywhere."""
    return lambda key, shape, dtype=jnp.float32: jnp.full(shape, value, dtype)


zeros = constant(0.0)


class ScoreHead(NamedTuple):
    """A linear map whose first column reads α's states g, and whose others read β's states h."""

    kernel: Array
    bias: Array

    def __call__(self, g: Float[Array, "T H"], h: Float[Array, "T H"]) -> Float[Array, "T scores"]:
        scores = jnp.concatenate([g @ self.kernel[:, :1], h @ self.kernel[:, 1:]], axis=1)
        return scores + self.bias[None]
