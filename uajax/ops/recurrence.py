"""One step of an LSTM."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array


# Recomputing the gates in the backward pass is cheaper than storing a dozen arrays for each step.
@partial(jax.checkpoint, prevent_cse=False)
def _cell(gates: Array, c: Array) -> tuple[Array, Array]:
    # sigmoid(x) = (tanh(x / 2) + 1) / 2, and a CPU vectorises one long tanh best.
    halves = np.repeat(np.array([0.5, 0.5, 1, 0.5], gates.dtype), len(c))
    i, f, g, o = jnp.split(jnp.tanh(gates * halves), 4)
    c = (0.5 * f + 0.5) * c + (0.5 * i + 0.5) * g
    return (0.5 * o + 0.5) * jnp.tanh(c), c


def lstm_step(kernel: Array, bias: Array, x: Array, h: Array, c: Array) -> tuple[Array, Array]:
    """The next (h, c) from an input [D] and the state [H].

    `kernel` [D + H, 4H] and `bias` [4H] give the input, forget, cell and output gates, in order.
    """
    return _cell(jnp.concatenate([x, h]) @ kernel + bias, c)
