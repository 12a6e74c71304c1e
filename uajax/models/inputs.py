"""One case's inputs in the form that the models compute on."""

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from uajax.errors import UajaxError
from uajax.ops.attention import step_mask
from uajax.types import Batch

_TIME_KNOTS = 4
_HALFWAY_STEP = 24


def series(case: Batch) -> tuple[Float[Array, "T F J"], Bool[Array, " T"]]:
    """x with zeros in its padding, and the mask."""
    if case.x.ndim not in (2, 3) or (case.mask is not None and case.mask.shape != case.x.shape[:1]):
        raise UajaxError("the model takes x of shape [N, T, F] or [N, T, F, J], and a mask [N, T]")
    x = jnp.asarray(case.x, jnp.float32).reshape(*case.x.shape[:2], -1)
    mask = step_mask(case.mask, x.shape[:1])
    return (x if case.mask is None else jnp.where(mask[:, None, None], x, 0)), mask


def static(case: Batch) -> Float[Array, "G J"]:
    """The static inputs, of which there may be none."""
    if case.static is None or not case.static.size:
        return jnp.zeros((0, 1), jnp.float32)
    return jnp.asarray(case.static, jnp.float32).reshape(len(case.static), -1)


def times(case: Batch, mask: Bool[Array, " T"], *, causal: bool) -> Float[Array, " T"]:
    """Each step's time from 0 to 1. By default the real steps are spread evenly or, where their
    number would give the future away, approach 1."""
    if (given := case.times) is None:
        rank = jnp.cumsum(mask.astype(jnp.float32)) - 1
        given = rank / (rank + _HALFWAY_STEP if causal else jnp.maximum(rank[-1], 1))
    return jnp.clip(jnp.where(mask, given, 0), 0, 1).astype(jnp.float32)


def hats(time: Float[Array, " T"]) -> Float[Array, "T knots"]:
    """A basis of the piecewise-linear functions of time."""
    knots = jnp.arange(_TIME_KNOTS, dtype=jnp.float32)
    return jnp.maximum(1 - jnp.abs(time[:, None] * (_TIME_KNOTS - 1) - knots[None]), 0)
