"""Which readings to doubt, and the Gaussian score that says how far each is believed.

A reading is either real or a *fault*. A real one lies near its neighbours, or else anywhere that
its variable often does. A fault lies anywhere. No limit of any field is built in.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from uajax.ops.series import BIN_WIDTH, BINS, REACH, Series, look_up, mix, pick

DOUBTED = 0.25  # a reading with a higher chance of a fault is called doubted
_NEIGHBOURS = 3  # on each side
_CONFIRMS = 0.15  # a neighbour whose level is this near confirms a reading
_JUMPS = 0.1  # the share of real readings that owe nothing to their neighbours
_RARE_DENSITY = 0.004  # below this, being near the neighbours stops making a level likely
_FAULT_SPREAD = 3.0
_USUAL_RATE = 0.002  # of faults in a record, before its readings are seen
_RATE_WEIGHT = 100  # the readings that this is worth
_EM_STEPS = 4
_FEW_VALUES = 16
_SMOOTHING = 0.15  # of the histogram, in levels
_FAR = 2.0  # a level
_PERIODS = 64  # of an eighth of the window each, over which a record's rate is kept up to date

_CORRUPT_RATE = 0.008  # above this rate of faults, a record's doubted readings are mostly ignored
_SHORT_RECORD = 300  # the least that a record counts for, so that two extremes are no pattern
_BENEFIT = 0.9  # of the doubt, in a clean record
# μ of a trusted reading, and μ's fall and σ for a certain fault. With `_BENEFIT` they have one
# draw in eight ignore it in a clean record.
SURE, _FALL, _SIGMA = 26.0, 120.0, 12.0
_USUAL_ERROR = 0.5  # a stated error of this many standard deviations halves a reading's weight


class Habits(NamedTuple):
    """How each of V variables behaves in the training cases.

    Attributes:
        density: of its levels.
        scatter: the scale of a reading's distance from its neighbours.
        few: if it takes a few values only, its number of readings; else 0. It is then doubted
            for a new value that no neighbour confirms, and for no other.
        seen: 1 at the `value_hash` of each of those values.
        positive: 1 if zero lies far from its values, so that nothing at or below zero is real.
        placeholder: 1 if, on top of that, an exact zero is common: it stands for no reading.
    """

    density: Float[Array, "V bins"]
    scatter: Float[Array, " V"]
    few: Float[Array, " V"]
    seen: Float[Array, "V bins"]
    positive: Float[Array, " V"]
    placeholder: Float[Array, " V"]


class Doubt(NamedTuple):
    """Each reading's chance of a fault, and the μ and σ of the score by which it is believed."""

    chance: Float[Array, " M"]
    mu: Float[Array, " M"]
    sigma: Float[Array, " M"]


def against_neighbours(
    series: Series, levels: Float[Array, " M"], *, causal: bool
) -> tuple[Float[Array, " M"], Bool[Array, " M"], Int[Array, " M"]]:
    """Each reading's distance from its neighbours' median, whether it has any, and how many
    confirm it. If `causal`, only earlier readings are neighbours."""
    offsets = [k for k in range(-_NEIGHBOURS, 1 if causal else _NEIGHBOURS + 1) if k]
    others, there = (
        jnp.stack(parts)
        for parts in zip(*(series.neighbour(levels, k) for k in offsets), strict=True)
    )
    gaps, count = jnp.where(there, others - levels, 4 * REACH), there.sum(axis=0, dtype=jnp.int32)
    # The median by counting, which vectorises where a sort would not.
    earlier = np.tri(len(offsets), k=-1, dtype=bool)[..., None]
    below = jnp.where(earlier, gaps[None] <= gaps[:, None], gaps[None] < gaps[:, None])
    rank = below.sum(axis=1, dtype=jnp.int32)
    middle = jnp.sum(gaps, axis=0, where=jnp.abs(2 * rank + 1 - count) <= 1) / (2 - count % 2)
    distance = jnp.where(count > 0, jnp.abs(middle), 0)
    return distance, count > 0, jnp.sum(jnp.abs(gaps) < _CONFIRMS, axis=0, dtype=jnp.int32)


def value_hash(variable: Array, value: Array) -> Array:
    """A place in a flat table [V · bins] for each exact value."""
    return variable * BINS + (mix(jnp.where(value == 0, 0, value)) % BINS).astype(jnp.int32)


def habits(
    counts: Float[Array, "V bins"],
    hashes: Float[Array, "V bins"],
    zero_level: Float[Array, " V"],
    zeros: Float[Array, " V"],
    distance: Float[Array, " V"],
    compared: Float[Array, " V"],
) -> Habits:
    """From each variable's `histogram` of levels and of `value_hash`, its level at zero and its
    number of zeros, and the summed `distance` from their neighbours of the readings that could be
    `compared`."""
    grid, total = np.linspace(-REACH, REACH, BINS, dtype=np.float32), counts.sum(axis=1)
    kernel = np.exp(-0.5 * ((grid[:, None] - grid[None]) / _SMOOTHING) ** 2)
    # One more reading, which may lie anywhere, keeps a rarely measured variable from
    # doubting new values.
    smooth = counts @ (kernel / kernel.sum(axis=0, keepdims=True)) / BIN_WIDTH
    density = (smooth + _fault_density(grid)[None]) / (total[:, None] + 1)
    used = jnp.sum(hashes > 0, axis=1).astype(jnp.float32)
    few = (used <= _FEW_VALUES) & (total >= 10 * used)
    above = grid[None] - zero_level[:, None]
    near_zero = jnp.sum(counts, axis=1, where=(above > BIN_WIDTH) & (above < 3 * BIN_WIDTH))
    beyond = jnp.sum(counts, axis=1, where=above <= BIN_WIDTH)
    positive = (zero_level < -_FAR) & (near_zero <= beyond) & ~few
    marks = (
        few * total,
        few[:, None] & (hashes > 0),
        positive,
        positive & (zeros > 0.5 * beyond) & (zeros >= 5),
    )
    scatter = (distance + 1) / (compared + 2) + 0.05
    return Habits(density, scatter, *(mark.astype(jnp.float32) for mark in marks))


def _fault_density(levels: Array | np.ndarray) -> Array:
    return jnp.exp(-0.5 * (levels / _FAULT_SPREAD) ** 2) / (2.5066 * _FAULT_SPREAD)


def fault_odds(
    habits: Habits, series: Series, levels: Float[Array, " M"], *, causal: bool
) -> tuple[Float[Array, " M"], Bool[Array, " M"]]:
    """p(level | fault) / p(level | real), and whether one neighbour alone confirms the reading."""
    variable = series.variable
    distance, compared, confirming = against_neighbours(series, levels, causal=causal)
    usual, scale = look_up(habits.density, variable, levels), habits.scatter[variable]
    spread = 1 + (distance / scale) ** 2 / 6
    near = 0.3827 / (scale * spread**3 * jnp.sqrt(spread))  # Student's t with 6 degrees
    near *= usual / (usual + _RARE_DENSITY)
    real = jnp.where(compared, (1 - _JUMPS) * near + _JUMPS * usual, usual)
    odds = _fault_density(levels) / (real + 1e-12)
    few, seen = (
        pick(habits.few, variable),
        pick(habits.seen.ravel(), value_hash(variable, series.value)),
    )
    odds = jnp.where(confirming > 1, 0, jnp.where(few > 0, few * (1 - seen), odds))
    impossible = (habits.positive[variable] > 0) & (series.value <= 0)
    odds = jnp.where(impossible, 1e8, odds)
    return jnp.where(series.real, odds, 0), (confirming == 1) & ~impossible


def doubt(
    habits: Habits,
    series: Series,
    levels: Float[Array, " M"],
    time: Float[Array, " M"],
    *,
    causal: bool,
) -> Doubt:
    """A reading is believed with the weight sigmoid(z), z ~ N(μ, σ²).

    Each record has its own rate of faults, found by EM from its other readings. Where that is
    high, a doubted reading is ignored. In a clean record it may be a real extreme, and ignoring it
    would make a worse value look safer, so there it is mostly believed.
    """
    odds, paired = fault_odds(habits, series, jax.lax.stop_gradient(levels), causal=causal)
    blank = (habits.placeholder[series.variable] > 0) & (series.value == 0) & series.real
    counted = (series.real & ~blank).astype(jnp.float32)
    period = jnp.clip(8 * time, 0, _PERIODS - 1).astype(jnp.int32)

    def of_others(values: Array) -> Array:
        if not causal:
            return jnp.sum(values) - values
        sums = jax.ops.segment_sum(values, period, _PERIODS)
        return (jnp.cumsum(sums) - sums)[period]

    def chance_at(rate: Array) -> Array:
        return rate * odds / (rate * odds + 1 - rate)

    rate, others = jnp.full_like(odds, _USUAL_RATE), of_others(counted) + _RATE_WEIGHT
    for _ in range(_EM_STEPS):
        rate = (
            of_others(jnp.where(paired, 0, counted * chance_at(rate))) + _USUAL_RATE * _RATE_WEIGHT
        ) / others
    clean = 1 / (1 + (rate * others / jnp.maximum(others, _SHORT_RECORD) / _CORRUPT_RATE) ** 6)
    # Where faults are common, two of them agree by chance.
    chance = chance_at(rate) * jnp.where(paired, 1 - clean, 1)
    benefit = jnp.where(blank, 0, _BENEFIT * clean)
    return Doubt(
        chance, SURE - _FALL * chance * (1 - benefit), jnp.where(blank, 0, _SIGMA * chance)
    )


def with_stated_error(doubted: Doubt, error: Float[Array, " M"]) -> Doubt:
    """For a known standard error, in standard deviations of its variable. It is the reading's σ,
    and the reading's weight is about its precision's: 1 / (1 + (error / usual)²)."""
    mu = -2 * jnp.log(error / _USUAL_ERROR + 1e-6)
    return Doubt(doubted.chance, jnp.minimum(doubted.mu, mu), jnp.maximum(doubted.sigma, error))
