"""Attention over prototypes, which makes the readout non-linear and keeps its terms exact.

logit = b + ρᵀe + Σ_m β_m k_m(e), with k_m = exp(−‖e − z_m‖²), for an embedding e of the context.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

_JITTER = 1e-3


def distances(e: Float[Array, "*N K"], centres: Float[Array, "M K"]) -> Float[Array, "*N M"]:
    """‖e − z_m‖²."""
    return jnp.sum(e * e, axis=-1, keepdims=True) - 2 * e @ centres.T + jnp.sum(centres**2, axis=1)


def similarities(e: Float[Array, "*N K"], centres: Float[Array, "M K"]) -> Float[Array, "*N M"]:
    """k_m(e) − k_m(0), which is 0 for a case that is usual in every way."""
    return jnp.exp(-distances(e, centres)) - jnp.exp(-jnp.sum(centres**2, axis=1))


def whitening(centres: Float[Array, "M K"], active: Float[Array, " M"]) -> Float[Array, "M M"]:
    """L⁻ᵀ, where L Lᵀ is the centres' own kernel. With β = L⁻ᵀw and w ~ N(0, I), the sum over the
    prototypes is Nyström's approximation of a Gaussian process."""
    eye = jnp.eye(len(centres), dtype=centres.dtype)
    kernel = jnp.exp(-distances(centres, centres)) * active * active[:, None] + _JITTER * eye
    lower = jnp.linalg.cholesky(kernel, symmetrize_input=False)
    return jax.scipy.linalg.solve_triangular(lower, eye, lower=True).T * active


def residual(
    whitened: Float[Array, "*N M"], centres: Float[Array, "M K"], whitening: Float[Array, "M M"]
) -> Float[Array, "*N"]:
    """The share of that process's prior variance that the prototypes cannot express, from whitened
    `similarities`. No label lessens it, and it nears 1 for a case that is far from them all."""
    at_zero = jnp.exp(-jnp.sum(centres**2, axis=1)) @ whitening
    return jax.nn.relu(1 - jnp.sum((whitened + at_zero) ** 2, axis=-1))


def slope(
    e: Float[Array, " K"], centres: Float[Array, "M K"], beta: Float[Array, "M C"]
) -> Float[Array, "K C"]:
    """g for which gᵀe = Σ_m β_m (k_m(e) − k_m(0)) exactly. It is linear in β.

    With h_m = −‖e − z_m‖², the change h_m(e) − h_m(0) is (2 z_m − e)ᵀe, and r_m is the secant of
    exp between the two.
    """
    at_zero, at_e = -jnp.sum(centres**2, axis=1), -distances(e, centres)
    gap = jnp.maximum(jnp.abs(at_e - at_zero), 1e-6)
    weighted = (jnp.exp(jnp.maximum(at_e, at_zero)) * -jnp.expm1(-gap) / gap)[:, None] * beta
    return 2 * centres.T @ weighted - e[:, None] * jnp.sum(weighted, axis=0)
