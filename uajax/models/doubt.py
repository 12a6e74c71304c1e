"""The network that judges each measurement: how likely is it to be a fault?"""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PyTree

from uajax._runtime.arithmetic import held, softplus
from uajax.types import CUES, Measurements

_WIDTH = 16
_SIGNED = 7  # the leading cues, whose size matters as well as their sign
_SPEED = 6.0  # training is a few hundred Adam steps, and this makes each count for more
_START = -3.5
_USUAL_SIZE = 0.7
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
    cues, variable = measurements.cues, measurements.variable
    own = _SPEED * (params["shared"][None] + params["own"])
    offset, weights, bias = map(held, (own[:, :_WIDTH], own[:, _WIDTH:-1], own[:, -1]))
    # Two products are faster than joining the cues and their sizes.
    of_cues, of_sizes = jnp.split(_SPEED * params["kernel"], [CUES])
    offset -= _USUAL_SIZE * of_sizes.sum(axis=0, keepdims=True)
    of_sizes = jnp.pad(of_sizes, ((0, CUES - _SIGNED), (0, 0)))
    hidden = nn.relu(cues @ of_cues + jnp.abs(cues) @ of_sizes + held(offset)[variable])
    return held(hidden * weights[variable]) @ jnp.ones(_WIDTH, own.dtype) + bias[variable] + _START


def doubt(params: PyTree, measurements: Measurements) -> Float[Array, " M"]:
    """−log(1 − q), where q is the chance of a fault. Faults alone teach it, and no label."""
    logit = jax.lax.stop_gradient(fault_logit(params, measurements))
    return jnp.where(measurements.listed, 0, jnp.minimum(softplus(logit), _MOST))
