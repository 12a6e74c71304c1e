"""One step of an LSTM."""

from functools import partial

import jax
import jax.numpy as jnp
from jax import Array


def _sigmoid(x: Array) -> Array:
    # XLA vectorises tanh on a CPU better than it does the logistic function.
    return 0.5 * jnp.tanh(0.5 * x) + 0.5


# Recomputing the gates in the backward pass is cheaper than storing a dozen arrays for each step.
@partial(jax.checkpoint, prevent_cse=False)
def _cell(gates: Array, c: Array) -> tuple[Array, Array]:
    i, f, g, o = jnp.split(gates, 4)
    c = _sigmoid(f) * c + _sigmoid(i) * jnp.tanh(g)
    return _sigmoid(o) * jnp.tanh(c), c


def lstm_step(kernel: Array, bias: Array, x: Array, h: Array, c: Array) -> tuple[Array, Array]:
    """The next (h, c) from an input [D] and the state [H].

    `kernel` [D + H, 4H] and `bias` [4H] give the input, forget, cell and output gates, in order.
    """
    return _cell(jnp.concatenate([x, h]) @ kernel + bias, c)
