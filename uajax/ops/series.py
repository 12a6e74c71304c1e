"""One case's measurements as series, one for each variable, and their normal scores.

A value's *level* is asinh((x − median) / spread): linear in the usual range, and logarithmic far
outside it. Its *normal score* u is its rank among the training values, on a standard normal scale.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, UInt32

from uajax._runtime.arithmetic import asinh
from uajax.types import Measurements

BINS, REACH = 161, 8.0  # a table has this many entries, for the levels from −REACH to REACH
BIN_WIDTH = 2 * REACH / (BINS - 1)
_FARTHEST_SCORE = 3.0


class Series(NamedTuple):
    """Measurements sorted by variable, time and value. Padding comes last and holds zeros.

    `error` is 0 where it is unknown, and `order` is each one's place as it was given.
    """

    time: Float[Array, " M"]
    variable: Int[Array, " M"]
    value: Float[Array, " M"]
    error: Float[Array, " M"] | None
    real: Bool[Array, " M"]
    order: Int[Array, " M"]

    def neighbour(self, values: Array, offset: int) -> tuple[Array, Bool[Array, " M"]]:
        """The values `offset` readings later, and whether those are of the same series."""
        there = _shifted(self.real, offset) & (_shifted(self.variable, offset) == self.variable)
        return _shifted(values, offset), there & self.real

    @property
    def first(self) -> Bool[Array, " M"]:
        """Where a series begins."""
        return self.real & ~self.neighbour(self.real, -1)[1]


class Scales(NamedTuple):
    """For each of V variables: its median, its spread, and the normal score at each level."""

    median: Float[Array, " V"]
    spread: Float[Array, " V"]
    scores: Float[Array, "V bins"]


def _shifted(values: Array, offset: int) -> Array:
    return jax.lax.pad(values, jnp.zeros((), values.dtype), [(-offset, offset, 0)])


def pick(table: Array, places: Array) -> Array:
    """table[places], for places that are known to lie within it. That compiles to less."""
    return table.at[places].get(mode="promise_in_bounds", wrap_negative_indices=False)


def sums_at(values: Array, places: Array, count: int) -> Array:
    """The sum of the values at each of `count` places, within which they are known to lie."""
    zeros = jnp.zeros((count, *values.shape[places.ndim :]), values.dtype)
    return zeros.at[places].add(values, mode="promise_in_bounds", wrap_negative_indices=False)


def ordered_bits(x: Float[Array, "*M"]) -> UInt32[Array, "*M"]:
    """Whole numbers that are in the same order as these float32."""
    bits = jax.lax.bitcast_convert_type(jax.lax.stop_gradient(jnp.where(x == 0, 0, x)), jnp.uint32)
    return jnp.where(bits >> 31 == 1, ~bits, bits | jnp.uint32(2**31))


def cleaned(
    measurements: Measurements, mask: Array | None, num_variables: int
) -> tuple[Array, Array, Array, Array]:
    """Time, variable and value with zeros at padding, and where they are real. Whatever has no
    finite time and value, or no known variable, is padding too."""
    time, value = (jnp.asarray(x, jnp.float32) for x in (measurements.time, measurements.value))
    variable = jnp.asarray(measurements.variable)
    real = jnp.isfinite(time) & jnp.isfinite(value) & (variable >= 0) & (variable < num_variables)
    real = real if mask is None else real & jnp.asarray(mask).astype(bool)
    variable = jnp.where(real, variable, 0).astype(jnp.int32)
    return jnp.where(real, time, 0), variable, jnp.where(real, value, 0), real


def as_series(measurements: Measurements, mask: Array | None, num_variables: int) -> Series:
    """One case's measurements, sorted."""
    time, variable, value, real = cleaned(measurements, mask, num_variables)
    keys = jnp.where(real, variable, num_variables), ordered_bits(time), ordered_bits(value)
    falls = jnp.zeros_like(real)
    for key in reversed(keys):
        before = _shifted(key, -1)
        falls = (key < before) | ((key == before) & falls)
    places = jnp.arange(real.shape[0], dtype=jnp.int32)

    def sort(state: tuple[Array, Array]) -> tuple[Array, Array]:
        return jnp.zeros((), bool), jax.lax.sort((*keys, state[1]), num_keys=3, is_stable=False)[-1]

    # Sorting is slow, and most cases come sorted. Under vmap a cond would run both its branches,
    # whereas this loop is skipped unless some case needs it.
    order = jax.lax.while_loop(lambda state: state[0], sort, (jnp.any(falls), places))[1]
    error = measurements.error
    if error is not None:
        error = jnp.asarray(error, jnp.float32)
        error = jnp.where(real & jnp.isfinite(error), jnp.abs(error), 0)[order]
    time, variable, value = (pick(column, order) for column in (time, keys[0], value))
    real = variable < num_variables
    return Series(time, jnp.where(real, variable, 0), value, error, real, order)


def level(scales: Scales, variable: Int[Array, "..."], value: Float[Array, "*M"]) -> Array:
    """asinh((x − median) / spread), within ±`REACH`."""
    distance = jnp.clip(
        (value - pick(scales.median, variable)) / pick(scales.spread, variable), -1e4, 1e4
    )
    return jnp.clip(asinh(distance), -REACH, REACH)


def _between_bins(variable: Array, levels: Array) -> tuple[Array, Array]:
    place = (levels + REACH) / BIN_WIDTH
    below = jnp.clip(place.astype(jnp.int32), 0, BINS - 2)
    return variable * BINS + below, place - below.astype(place.dtype)


def look_up(table: Float[Array, "V bins"], variable: Array, levels: Array) -> Array:
    """A table's entries at these levels, interpolated."""
    below, beyond = _between_bins(variable, levels)
    return pick(table.ravel(), below) * (1 - beyond) + pick(table.ravel(), below + 1) * beyond


def histogram(variable: Array, levels: Array, weights: Array, count: int) -> Float[Array, "V bins"]:
    """The weight at each level. A reading is shared by the two bins that `look_up` reads for it."""
    below, beyond = _between_bins(variable, levels)
    sums = sums_at(jnp.stack([weights * (1 - beyond), weights * beyond], -1), below, count * BINS)
    return (sums[:, 0] + _shifted(sums[:, 1], -1)).reshape(count, BINS)


def score_table(counts: Float[Array, "V bins"]) -> Float[Array, "V bins"]:
    """Each level's normal score, from the `histogram`. Beyond the training range it stays level."""
    total = counts.sum(axis=1, keepdims=True)
    rank = (jnp.cumsum(counts, axis=1) - counts / 2 + 0.5) / (total + 1)
    scores = jax.scipy.special.ndtri(jnp.clip(rank, 1e-4, 1 - 1e-4))
    return jnp.clip(scores, -_FARTHEST_SCORE, _FARTHEST_SCORE)


def normal_score(scales: Scales, variable: Array, value: Array) -> Array:
    """u, which is differentiable in the value."""
    return look_up(scales.scores, variable, level(scales, variable, value))


def mix(*words: Array) -> UInt32[Array, "..."]:
    """A hash of 32-bit numbers. Randomness that follows it does not depend on order or on ids."""
    found = jnp.uint32(0x9E3779B9)
    for word in words:
        found ^= jax.lax.bitcast_convert_type(jax.lax.stop_gradient(word), jnp.uint32)
        for shift, factor in ((16, 0x7FEB352D), (15, 0x846CA68B)):
            found = (found ^ (found >> shift)) * jnp.uint32(factor)
        found ^= found >> 16
    return found
