"""A prior scale for each input, from how well it alone tracks the label."""

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Shaped


def relevance(
    x: Float[Array, "N T K"],
    y: Shaped[Array, "N ..."],
    mask: Bool[Array, "N T"],
    weights: Float[Array, "N ..."],
) -> Float[Array, " K"]:
    """(r² + 1/N)^¼ for each of K inputs, scaled to a mean square of 1.

    r² is the input's squared correlation with the label, averaged over steps; 1/N is what chance
    gives. `y` and `weights` may have a column for each label, with weight 0 where it is unknown.
    """
    y, weights = (part.reshape(len(y), -1).astype(x.dtype) for part in (y, weights))
    usual = jnp.sum(weights * y, axis=0) / jnp.maximum(jnp.sum(weights, axis=0), 1e-30)
    y = jnp.where(weights > 0, y, usual[None])[:, None]
    weights = jnp.where(mask, jnp.max(weights, axis=1, keepdims=True), 0)
    mass = jnp.sum(weights, axis=0)
    share = (weights / jnp.maximum(mass, 1e-30)[None])[..., None]

    def standardise(values: Array) -> Array:
        centred = values - jnp.sum(share * values, axis=0, keepdims=True)
        return centred / (jnp.sqrt(jnp.sum(share * centred**2, axis=0, keepdims=True)) + 1e-3)

    r = jnp.einsum("ntk,ntc->tkc", standardise(x), share * standardise(y))
    chance = 1 / jnp.sum(jnp.any(weights > 0, axis=1)).astype(x.dtype)
    scale = (jnp.average(jnp.mean(r**2, axis=-1), axis=0, weights=mass) + chance) ** 0.25
    return scale / jnp.sqrt(jnp.mean(scale**2))
