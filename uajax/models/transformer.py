"""A transformer for time series whose self-attention is uncertainty-aware too."""

from functools import partial

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from uajax.errors import UajaxError
from uajax.models import inputs
from uajax.models.additive import Additive, Encoder
from uajax.ops import gaussian_scores, squash_scores
from uajax.ops.attention import pool

_FIRST_LAYER_KEY = 2**31  # beyond any step's rank, which is folded into the same key


class Transformer(Additive):
    """logit = wᵀ Σ_t α_t β_t ⊙ W x_t + b, where a transformer encoder gives the scores of α and β.

    The values stay linear in the inputs, so the contributions are as exact as those of `Retain`.
    A step's σ is also the noise of every self-attention score that points at it, unless σ comes
    from the encoder itself. `hidden_size` is the encoder's width;
    the other attributes are those of `Additive`.

    Attributes:
        layers: blocks of self-attention and a feed-forward network, normalised first.
        heads: attention heads, which must divide `hidden_size`.
    """

    layers: int = 1
    heads: int = 2

    def __post_init__(self) -> None:
        if min(self.layers, self.heads) < 1 or self.hidden_size % self.heads:
            raise UajaxError(
                f"{self.heads} heads do not divide a hidden size of {self.hidden_size}, or there "
                "is no layer; change one of them"
            )
        super().__post_init__()

    def _dropout_sites(self, rate: float | Array) -> list[tuple[int, float | Array]]:
        """Each block's two branches, and the states for α and β."""
        return [(self.hidden_size, rate)] * (2 * self.layers + 2)

    def _encoder(self, keep: list[Array]) -> Encoder:
        return partial(self._encode, keep)

    def _encode(
        self,
        keep: list[Array],
        key: Array,
        v: Float[Array, "T D"],
        mask: Bool[Array, " T"],
        time: Float[Array, " T"],
        sigma: Float[Array, " T"],
    ) -> list[Float[Array, "T H"]]:
        width = self.hidden_size
        h = nn.Dense(width)(v) + nn.Dense(width, use_bias=False)(inputs.hats(time))
        for layer in range(self.layers):
            of_layer = jax.random.fold_in(key, jnp.uint32(_FIRST_LAYER_KEY + layer))
            mixed = self._self_attend(of_layer, nn.LayerNorm()(h), mask, sigma)
            h += keep[2 * layer][None] * nn.Dense(width)(mixed)
            inner = nn.gelu(nn.Dense(2 * width)(nn.LayerNorm()(h)))
            h += keep[2 * layer + 1][None] * nn.Dense(width)(inner)
        # Small states, like an LSTM's, keep the start close to an additive model.
        h = nn.LayerNorm(scale_init=nn.initializers.constant(0.2))(h)
        return [h * mask_of_score[None] for mask_of_score in keep[-2:]]

    def _self_attend(
        self, key: Array, h: Float[Array, "T H"], mask: Bool[Array, " T"], sigma: Float[Array, " T"]
    ) -> Float[Array, "T H"]:
        """The noise goes by ranks among real steps, so padding changes nothing."""
        shape = (self.heads, self.hidden_size // self.heads)
        q, k, v = (nn.DenseGeneral(shape, use_bias=False)(h) for _ in range(3))
        ranks = jnp.cumsum(mask, dtype=jnp.uint32)

        def one_query(query: Array, rank: Array) -> Array:
            seen = mask & (ranks <= rank) if self.per_step else mask
            mu = jnp.sum(query[None] * k, axis=-1) / shape[1] ** 0.5
            of_step = jax.random.fold_in(key, rank)
            z = gaussian_scores(of_step, mu, sigma[:, None], mask=seen, per_channel=True)
            weights = squash_scores(z, mask=seen, per_channel=True)
            return jax.vmap(pool, 1)(weights[..., None], v).ravel()

        return jax.vmap(one_query)(q, ranks)
