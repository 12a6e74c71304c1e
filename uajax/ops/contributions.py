"""Each input's share of a logit that is linear in the attended values."""

import jax.numpy as jnp
from jaxtyping import Array, Float


def contributions(
    x: Float[Array, "#T F J"],
    embedding: Float[Array, "F J D"],
    alpha: Float[Array, " T"],
    beta: Float[Array, "T D"],
    readout: Float[Array, "D C"],
) -> Float[Array, "T F C"]:
    """α_t wᵀ(β_t ⊙ W_k x_tk), for feature k at step t. They add up to wᵀ Σ_t α_t β_t ⊙ W x_t."""
    gated = (alpha[:, None] * beta)[..., None] * readout[None]
    return jnp.sum(x[..., None] * jnp.einsum("fjd,tdc->tfjc", embedding, gated), axis=2)
