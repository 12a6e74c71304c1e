"""An LSTM over one sequence, with padding and a fixed recurrent dropout mask."""

import jax
import jax.numpy as jnp
from jax import Array


def _sigmoid(x: Array) -> Array:
    # XLA vectorises tanh on a CPU better than it does the logistic function.
    return 0.5 * jnp.tanh(0.5 * x) + 0.5


def lstm(
    kernel: Array, bias: Array, inputs: Array, *, keep: Array, mask: Array, reverse: bool
) -> Array:
    """Hidden states [T, H] for inputs [T, D]. The state passes over padding unchanged.

    `kernel` [D + H, 4H] and `bias` [4H] give the input, forget, cell and output gates, in that
    order. `keep` [H] multiplies the state where it enters the gates, the same at every step.
    """

    def step(
        carry: tuple[Array, Array], item: tuple[Array, Array]
    ) -> tuple[tuple[Array, Array], Array]:
        (h, c), (x, real) = carry, item
        i, f, g, o = jnp.split(jnp.concatenate([x, h * keep]) @ kernel + bias, 4)
        new_c = _sigmoid(f) * c + _sigmoid(i) * jnp.tanh(g)
        h = jnp.where(real, _sigmoid(o) * jnp.tanh(new_c), h)
        return (h, jnp.where(real, new_c, c)), h

    zero = jnp.zeros(keep.shape, inputs.dtype)
    return jax.lax.scan(step, (zero, zero), (inputs, mask), reverse=reverse)[1]
