"""The Laplace approximation: a Gaussian posterior whose precision is the curvature of the loss.

Everything here needs only sums over cases, so those may come from any number of chunks or devices.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

_JITTER = 2e-6  # of the diagonal: what float32 may have lost of a sum of squares
_WIDEST_LOG_FACTOR = 20.0  # the variance of a factor's logarithm, where nothing else holds it


def curvature(x: Float[Array, "N F"], bends: Float[Array, " N"]) -> Float[Array, "F F"]:
    """G = Σ_n h_n x_n x_nᵀ, where h is the second derivative of −log p(y_n) in the logit."""
    return (x * bends[:, None]).T @ x


def posterior_root(
    curvature: Float[Array, "F F"], prior: Float[Array, " F"]
) -> Float[Array, "F F"]:
    """R with R Rᵀ = (G + diag(1 / prior))⁻¹, for prior variances that may be 0."""
    scale, eye = jnp.sqrt(prior), jnp.eye(len(prior), dtype=curvature.dtype)
    precision = scale[:, None] * curvature * scale[None] * (1 + _JITTER * eye) + eye
    lower = jnp.linalg.cholesky(precision, symmetrize_input=False)
    return scale[:, None] * jax.scipy.linalg.solve_triangular(lower, eye, lower=True).T


def determined(root: Float[Array, "*C F F"], prior: Float[Array, "*C F"]) -> Float[Array, "*C F"]:
    """γ = 1 − posterior variance / prior variance: how far the data determine each weight."""
    return jnp.where(prior > 0, 1 - jnp.sum(root**2, axis=-1) / jnp.maximum(prior, 1e-30), 0).clip(
        0
    )


def by_evidence(
    factors: Float[Array, " G"],
    groups: Int[Array, "*F"],
    squares: Float[Array, "*F"],
    gamma: Float[Array, "*F"],
    firmness: Float[Array, " G"] | float = 0.0,
) -> Float[Array, " G"]:
    """MacKay's (1992) step towards the highest evidence, for factors of the prior variance.

    Each weight is in one of the `groups`, and `squares` is its square over its prior variance. A
    factor is held near 1 as firmly as by so many weights that the data determine.
    """
    squares, gamma = (
        jax.ops.segment_sum(values.ravel(), groups.ravel(), len(factors))
        for values in (squares, gamma)
    )
    return (factors * (squares + 1e-6) + firmness) / (gamma + 1e-6 + firmness)


def root_of_factors(
    weights: Float[Array, "C F"],
    root: Float[Array, "C F F"],
    prior: Float[Array, "C F"],
    groups: Int[Array, "K C F"],
    firmness: Float[Array, " G"],
) -> Float[Array, "C F G"]:
    """A square root of the covariance that the weights gain because the prior's factors were
    themselves fitted to the labels.

    It is the weights' slope in the factors' logarithms, times a root of those logarithms'
    covariance, which comes from the evidence's average information.
    """
    unit = jax.lax.rsqrt(prior + 1e-30)[..., None]
    member = jax.nn.one_hot(groups, len(firmness), dtype=root.dtype).sum(axis=0)
    scaled = (member * weights[..., None] * unit).at[:, 0].set(0)  # the constant has no factor
    left = jnp.einsum("cfe,cfg->ceg", root * unit, scaled)
    flat_scaled, flat_left = (jax.lax.collapse(part, 0, 2) for part in (scaled, left))
    information = flat_scaled.T @ flat_scaled - flat_left.T @ flat_left + jnp.diag(firmness)
    vague = jnp.full_like(firmness, _WIDEST_LOG_FACTOR)
    return root @ left @ posterior_root(information / 2, vague)


def mirrored_normal(key: Array, number: Array, shape: tuple[int, ...]) -> Array:
    """ε ~ N(0, I) for draw `number`. Draws come in pairs of opposite sign, so that the mean of
    anything linear in them has no Monte-Carlo error."""
    epsilon = jax.random.normal(jax.random.fold_in(key, number // 2), shape, jnp.float32)
    return jnp.where(number % 2 == 0, epsilon, -epsilon)
