"""A readout that is linear in its weights: logit = b + wᵀc + pᵀQp, with p = Pᵀc.

Its features are the context c, followed by the products of each pair of the directions p.
"""

from dataclasses import dataclass
from typing import TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PyTree

from uajax._runtime.arithmetic import held, normal

_Array = TypeVar("_Array", np.ndarray, Array)

# The trained weights are in units of this many prior standard deviations, so that Adam's usual
# learning rates move them by a fitting amount.
STRIDE = 5.0
RANK = 320  # the directions in which the posterior is narrower than the prior


def pair_products(p: _Array) -> _Array:
    """p_i p_j for i ≤ j, [..., K (K + 1) / 2], scaled so that their squares sum to ‖p‖⁴."""
    i, j = np.triu_indices(p.shape[-1])
    return p[..., i] * p[..., j] * _pair_scale(i, j).reshape(*[1] * (p.ndim - 1), -1)


def _pair_scale(i: np.ndarray, j: np.ndarray) -> np.ndarray:
    return np.where(i == j, 1, np.sqrt(2)).astype(np.float32)


def read_out(
    c: Float[Array, "*N D"], directions: Float[Array, "D K"], weights: Float[Array, "W C"]
) -> Float[Array, "*N C"]:
    """wᵀc + pᵀQp. `weights` has w in its first D rows, and Q's upper triangle in the rest."""
    size = c.shape[-1]
    return c @ weights[:size] + pair_products(c @ directions) @ weights[size:]


def gate(
    c: Float[Array, "N D"],
    directions: Float[Array, "D K"],
    weights: Float[Array, "W C"],
    entries: slice = slice(None),
) -> Float[Array, "N C entries"]:
    """g = w + PQp, for which gᵀc is `read_out`. A pair is split evenly between its sides."""
    size, count = directions.shape
    i, j = np.triu_indices(count)
    place = np.zeros((count, count), np.int32)
    place[i, j] = place[j, i] = np.arange(len(i))
    q = (weights[size:] / _pair_scale(i, j)[:, None])[place]
    pulled = jnp.einsum("nk,klc->ncl", c @ directions, q)
    return weights[:size][entries].T[None] + pulled @ directions[entries].T


def init_posterior(groups: np.ndarray, outputs: int) -> PyTree:
    """The prior, in the form that `Laplace` draws from and `training/evidence.py` refits."""
    size = groups.shape[1]
    rank, variance = min(RANK, size), 2 / size
    arrays = {
        "scale": np.full((size, outputs), variance**0.5),
        "basis": np.zeros((size, rank)),
        "curvature": np.zeros((rank, outputs)),
        "mean": np.zeros(size),
        "bias_spread": np.zeros(outputs),
        "relevance": np.r_[variance, 1, np.ones(groups.max() - 1)],
        "level": np.ones(outputs),
        "temper": np.ones(()),
    }
    return {name: jnp.asarray(array, jnp.float32) for name, array in arrays.items()}


@dataclass(frozen=True)
class Point:
    """The readout as it was fitted."""

    def sample(self, key: Array, number: Array, params: PyTree) -> PyTree:
        return params


@dataclass(frozen=True)
class Laplace:
    """A Gaussian posterior over the parameters `readout` and `bias`; all others are points.

    In units of the prior, the precision of an output's weights is I + U diag(λ) Uᵀ. The parameter
    `posterior` holds the `basis` U, the `curvature` λ and the prior's `scale`; and the features'
    `mean`, at which the logit varies by `bias_spread` whatever the weights.
    """

    spans_cohorts = True

    def sample(self, key: Array, number: Array, params: PyTree) -> PyTree:
        """Draws come in mirrored pairs, so that the mean logit has no Monte-Carlo error."""
        own, shape = jax.lax.stop_gradient(params["posterior"]), params["readout"].shape
        key, sign = jax.random.fold_in(key, number // 2), (1 - 2 * (number % 2)).astype("float32")
        epsilon = held(sign * normal(key, (shape[0] + 1, shape[1])))
        shrink = jax.lax.rsqrt(1 + own["curvature"]) - 1
        step = held(epsilon[1:].T + (shrink.T * (epsilon[1:].T @ own["basis"])) @ own["basis"].T).T
        shift = epsilon[0] * own["bias_spread"] - own["mean"] @ (own["scale"] * step)
        return {
            **params,
            "readout": params["readout"] + step / STRIDE,
            "bias": params["bias"] + shift,
        }
