"""A batch's inputs as one flat list of measurements."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from uajax.errors import UajaxError
from uajax.models import inputs
from uajax.ops.attention import step_mask
from uajax.types import CUES, TIME_STEPS, Batch, Measurements, Records


class Listing(NamedTuple):
    """M measurements of N rows that have T steps.

    Attributes:
        measurements: their `step` is counted within the row; what came before it is in its first.
        row: the row of each.
        rank: a number that is each one's own within its row, and that nothing later changes.
        real: False at padding.
        mask: the rows' real steps.
        now: the time of each step's prediction, on the measurements' clock.
        times: each step's time as a share of the window.
    """

    measurements: Measurements
    row: Int[Array, " M"]
    rank: Int[Array, " M"]
    real: Bool[Array, " M"]
    mask: Bool[Array, "N T"]
    now: Float[Array, "N T"]
    times: Float[Array, "N T"]


def listing(batch: Batch, *, per_step: bool) -> Listing:
    """From `Records`, or from an array [N, T, F] of scaled values with NaN where there is none."""
    if not isinstance(batch.x, Records):
        return _from_grid(batch, per_step)
    (ragged, first), times = batch.x, jnp.asarray(batch.times, jnp.float32)
    row, rank, real, own = ragged.flat()
    first, mask = jnp.asarray(first), step_mask(batch.mask, times.shape)
    step = jnp.clip(own.step - first[row], 0, times.shape[1] - 1)
    steps = first[:, None] + jnp.arange(times.shape[1], dtype=jnp.int32)[None]
    now = steps.astype(jnp.float32) / TIME_STEPS if per_step else jnp.ones_like(times)
    return Listing(own._replace(step=step), row, rank, real, mask, now, times)


def _from_grid(batch: Batch, per_step: bool) -> Listing:
    x = jnp.asarray(batch.x, jnp.float32)
    if x.ndim != 3 or (batch.mask is not None and batch.mask.shape != x.shape[:2]):
        raise UajaxError("the model takes x of shape [N, T, F], and a mask [N, T]")
    mask = step_mask(batch.mask, x.shape[:2])
    times = jax.vmap(partial(inputs.times, causal=per_step))(Batch(x, times=batch.times), mask)
    ranks = jnp.cumsum(mask, axis=1, dtype=jnp.int32)
    time = ranks.astype(jnp.float32) / TIME_STEPS if per_step else times
    row, step, variable = (axis.ravel() for axis in jnp.indices(x.shape, jnp.int32))
    real = mask[row, step] & ~jnp.isnan(x.ravel())
    score = jnp.where(real, x.ravel(), 0)
    cues = jnp.pad(jnp.stack([score, score], axis=1), ((0, 0), (0, CUES - 2)))
    own = Measurements(variable, step, time[row, step], score, cues)
    rank = ranks[row, step] * x.shape[2] + variable
    return Listing(own, row, rank, real, mask, time if per_step else jnp.ones_like(time), times)
