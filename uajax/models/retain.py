"""RETAIN (Choi et al. 2016) with any kind of attention."""

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from uajax.errors import UajaxError
from uajax.models.additive import Additive, Encoder
from uajax.models.weights import scaled_normal
from uajax.ops.recurrence import LSTM, read_steps
from uajax.types import Batch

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

    def _dropout_sites(self, rate: float | Array) -> list[tuple[int, float | Array]]:
        """Each LSTM's input, state and output."""
        inner, hidden = _INNER_DROPOUT * rate, self.hidden_size
        return [(self.embedding_size, inner), (hidden, inner), (hidden, rate)] * 2

    def _encoder(self, keep: list[Array]) -> Encoder:
        lstms = [self._lstm("alpha", keep[:3]), self._lstm("beta", keep[3:])]
        return lambda key, v, mask, time, sigma: read_steps(lstms, v, mask, reverse=self.reverse)

    def _lstm(self, name: str, keep: list[Array]) -> LSTM:
        shape = (self.embedding_size + self.hidden_size, 4 * self.hidden_size)
        open_forget_gate = jnp.repeat(jnp.array([0, 1, 0, 0], jnp.float32), self.hidden_size)
        kernel = self._weight(f"lstm_{name}", scaled_normal(1.4), *shape)
        return LSTM(kernel, self.param(f"lstm_{name}_bias", lambda _: open_forget_gate), *keep)

    @nn.nowrap
    def draw_bytes(self, case: Batch) -> int:
        """The scores of all steps. Tracing the model to find that would slow every command."""
        return 4 * case.x.shape[0] * (1 + self.embedding_size)
