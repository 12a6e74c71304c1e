"""An LSTM with variational dropout."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from uajax._runtime.arithmetic import sigmoid

Memory = tuple[Float[Array, " H"], Float[Array, " H"]]  # h and c


class LSTM(NamedTuple):
    """Its weights, and one case's dropout masks, which serve all steps.

    `kernel` [D + H, 4H] and `bias` [4H] give the input, forget, cell and output gates, in order.
    """

    kernel: Array
    bias: Array
    keep_input: Array
    keep_state: Array
    keep_output: Array

    def step(self, memory: Memory, x: Float[Array, " D"]) -> Memory:
        """The memory after reading `x`."""
        h, c = memory
        inputs = jnp.concatenate([x * self.keep_input, h * self.keep_state])
        return _cell(inputs @ self.kernel + self.bias, c)


# Recomputing the gates in the backward pass is cheaper than storing a dozen arrays for each step.
@partial(jax.checkpoint, prevent_cse=False)
def _cell(gates: Array, c: Array) -> tuple[Array, Array]:
    i, f, g, o = jnp.split(gates, 4)
    c = sigmoid(f) * c + sigmoid(i) * jnp.tanh(g)
    return sigmoid(o) * jnp.tanh(c), c


def read_steps(
    lstms: list[LSTM], x: Float[Array, "T D"], mask: Bool[Array, " T"], *, reverse: bool
) -> list[Float[Array, "T H"]]:
    """Each LSTM's output at each step. Padding leaves the memory as it is."""

    def step(old: list[Memory], item: tuple[Array, Array]) -> tuple[list[Memory], list[Array]]:
        x_t, real = item
        new = [lstm.step(memory, x_t) for lstm, memory in zip(lstms, old, strict=True)]
        outputs = [h * lstm.keep_output for lstm, (h, _) in zip(lstms, new, strict=True)]
        return jax.tree.map(partial(jnp.where, real), new, old), outputs

    zeros = (jnp.zeros_like(lstm.keep_state, x.dtype) for lstm in lstms)
    return jax.lax.scan(step, [(zero, zero) for zero in zeros], (x, mask), reverse=reverse)[1]
