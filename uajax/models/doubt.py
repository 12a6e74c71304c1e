"""The network that judges each measurement: how likely is it to be a fault?"""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PyTree

from uajax.types import CUES, Measurements

_WIDTH = 16
_SIGNED = 7  # the leading cues, whose size matters as well as their sign
_SPEED = 6.0  # training is a few hundred Adam steps, and this makes each count for more
_START = -3.5
_MOST = 7.0


def init_doubt(key: Array, variables: int) -> PyTree:
    """One network with offsets for each variable, so that rare ones learn from the rest."""
    kernel = nn.initializers.lecun_normal()(key, (CUES + _SIGNED, _WIDTH), jnp.float32)
    return {
        "kernel": kernel / _SPEED,
        "shared": jnp.zeros(2 * _WIDTH + 1, jnp.float32),
        "own": jnp.zeros((variables, 2 * _WIDTH + 1), jnp.float32),
    }


def fault_logit(params: PyTree, measurements: Measurements) -> Float[Array, " M"]:
    """The log-odds of a fault, if about one reading in twenty is one, as in training."""
    cues = measurements.cues
    own = (_SPEED * (params["shared"][None] + params["own"]))[measurements.variable]
    inputs = jnp.concatenate([cues, jnp.abs(cues[:, :_SIGNED]) - 0.7], axis=1)
    hidden = nn.relu(inputs @ (_SPEED * params["kernel"]) + own[:, :_WIDTH])
    return jnp.sum(hidden * own[:, _WIDTH:-1], axis=1) + own[:, -1] + _START


def doubt(params: PyTree, measurements: Measurements) -> Float[Array, " M"]:
    """−log(1 − q), where q is the chance of a fault. Faults alone teach it, and no label."""
    logit = jax.lax.stop_gradient(fault_logit(params, measurements))
    return jnp.where(measurements.listed, 0, jnp.minimum(nn.softplus(logit), _MOST))
