"""RETAIN (Choi et al. 2016) with any kind of attention."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from uajax.errors import UajaxError
from uajax.models.additive import Additive, Steps, scaled_normal
from uajax.ops.recurrence import lstm_step
from uajax.types import Hyper, Keys

_INNER_DROPOUT = 0.2  # the authors' rates are 0.05 at an LSTM's input and state, 0.25 at its output


class Retain(Additive):
    """logit = wᵀ Σ_t α_t β_t ⊙ W x_t + b, where one LSTM gives α's scores and another β's.

    Its other attributes are those of `Additive`, which also gives the exact contributions.

    Attributes:
        reverse: whether the LSTMs read from the last step to the first, as in the paper.
    """

    reverse: bool = False

    def __post_init__(self) -> None:
        if self.reverse and self.per_step:
            raise UajaxError("reading backwards would show a step its future; set reverse=False")
        super().__post_init__()

    def _dropout_sites(self, rate: Array) -> list[tuple[int, Array]]:
        """Each LSTM's input, state and output."""
        inner, hidden = _INNER_DROPOUT * rate, self.hidden_size
        return [(self.embedding_size, inner), (hidden, inner), (hidden, rate)] * 2

    def _encoder(self, keys: Keys, hyper: Hyper, keep: list[Array]) -> Callable[[Steps], Any]:
        cells = [(*self._lstm("alpha"), *keep[:3]), (*self._lstm("beta"), *keep[3:])]

        def encode(steps: Steps) -> Any:
            # All that is as wide as D happens inside the scan, where a step's arrays stay in the
            # cache and nothing is transposed.
            def step(old: Any, own: Any) -> tuple[Any, Any]:
                item, real = own
                v = steps.embed(item)
                new = [
                    lstm_step(kernel, bias, v * keep_input, h * keep_state, c)
                    for (kernel, bias, keep_input, keep_state, _), (h, c) in zip(
                        cells, old, strict=True
                    )
                ]
                states = [h * cell[-1] for (h, _), cell in zip(new, cells, strict=True)]
                if real is not None:
                    new = jax.tree.map(partial(jnp.where, real), new, old)
                return new, steps.attend(item, v, states)

            start = [(jnp.zeros(self.hidden_size, jnp.float32),) * 2] * 2
            return jax.lax.scan(step, start, (steps.items, steps.mask), reverse=self.reverse)[1]

        return encode

    def _lstm(self, name: str) -> tuple[Array, Array]:
        shape = (self.embedding_size + self.hidden_size, 4 * self.hidden_size)
        open_forget_gate = jnp.repeat(jnp.array([0, 1, 0, 0], jnp.float32), self.hidden_size)
        kernel = self.param(f"lstm_{name}", scaled_normal(1.4), shape)
        return kernel, self.param(f"lstm_{name}_bias", lambda _: open_forget_gate)
