"""What was not measured: the variance that each variable's missing readings leave in the logit.

It is fitted to how far the logit moves when training records are thinned at random.
"""

import math

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PyTree

PRESENCE = 3
_TERMS = PRESENCE + 2  # with a constant, and the time
_TINY = 1e-8
_NEWTON_STEPS = 12


def init_unmeasured(variables: int, outputs: int) -> PyTree:
    """No variance, until it is fitted."""
    own = jnp.zeros((variables, _TERMS, outputs), jnp.float32).at[:, 0].set(math.log(_TINY))
    return {"own": own, "overall": jnp.zeros((_TERMS, outputs), jnp.float32)}


def _designs(presence: Array | np.ndarray) -> tuple[Array, Array]:
    """What a variable's variance is log-linear in, and what the factor common to all is."""
    xp = presence.__array_namespace__()
    own = xp.concat([xp.ones_like(presence[..., :1]), presence], axis=-1)
    return own, xp.mean(own, axis=-2)


def unmeasured_variance(params: PyTree, presence: Float[Array, "*N V 4"]) -> Float[Array, "*N V C"]:
    """Each variable's part, from whether, how often and how lately it was measured, and when."""
    own, overall = _designs(presence)
    common = (overall @ params["overall"])[..., None, :]
    return jnp.exp(jnp.minimum(jnp.einsum("...vk,vkc->...vc", own, params["own"]) + common, 5))


def fit_unmeasured(
    presence: Float[np.ndarray, "N V 4"],
    each: Float[np.ndarray, "N V C"],
    total: Float[np.ndarray, "N C"],
    weights: Float[np.ndarray, " N"],
) -> PyTree:
    """From thinned records, and how far `each` variable's share and the `total` logit moved.

    Variables move together, so the common factor makes their sum fit the total.
    """
    own, overall = (np.asarray(design, float) for design in _designs(presence))
    weights = weights / weights.mean()
    slopes = _log_linear(own, each.astype(float) ** 2, weights)
    summed = np.exp(np.einsum("nvk,vkc->nvc", own, slopes)).sum(axis=1)
    common = _log_linear(overall[:, None], (total**2 / summed)[:, None], weights)[0]
    return {"own": slopes.astype(np.float32), "overall": common.astype(np.float32)}


def _log_linear(x: np.ndarray, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """θ [V, K, C] for which exp(xθ) fits the mean of y [N, V, C], with a unit prior on slopes."""
    level = np.average(y, axis=0, weights=weights) + _TINY
    x, y = x.transpose(1, 0, 2), (y / level).transpose(1, 2, 0)
    centre = x.mean(axis=1, keepdims=True) * (np.arange(x.shape[-1]) > 0)
    x, theta = np.ascontiguousarray(x - centre), np.zeros((*level.shape, x.shape[-1]))
    squares = (x[..., None] * x[..., None, :]).reshape(*x.shape[:2], -1)
    for _ in range(_NEWTON_STEPS):
        fitted = np.exp(theta @ x.mT)
        gradient = (weights * (y - fitted)) @ x - theta
        hessian = ((weights * fitted) @ squares).reshape(*theta.shape, -1) + np.eye(x.shape[-1])
        step = np.linalg.solve(hessian, gradient[..., None])[..., 0]
        theta += step / np.maximum(np.abs(step).max(axis=-1, keepdims=True), 1)
    theta[..., 0] += np.log(level) - np.sum(theta * centre, axis=-1)
    return theta.mT
