"""Attention over each variable's own readings: c = Σ_i α_i φ(u_i), and how that splits again.

A *head* scores reading i by μ = a u_i + b t_i, from its normal score u and its time t, and
α = softmax(μ + log β) within the variable, where β is how far the reading is believed.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from uajax._runtime.arithmetic import asinh
from uajax.ops.series import pick

# (a, b) of the mean, the highest, the lowest, the last, the first and the late readings.
HEADS = np.array([(0, 0), (4, 0), (-4, 0), (0, 60), (0, -60), (0, 6)], np.float32)
BASIS = 4
# After the heads come the mean jump, the standard deviation and the sum of the values, and then
# whether, how often and how lately the variable was measured.
OF_VALUES, OF_PRESENCE = 3, 3
MEASURED, COUNT = -3, -2
_TAIL = 1.2
_CONTRAST = 1.5
_FADING = 3.0
_NO_SCORE = -1e6


class Readings(NamedTuple):
    """M readings, sorted by `place` and time.

    Attributes:
        place: which of the P pooled variables it is of; P for none.
        step: the first step whose prediction knows it.
        time: t, which runs from about 0 to about 1.
        score: u.
        amount: its value over its variable's usual size.
        follows: whether the reading before it is of the same variable.
    """

    place: Int[Array, " M"]
    step: Int[Array, " M"]
    time: Float[Array, " M"]
    score: Float[Array, " M"]
    amount: Float[Array, " M"]
    follows: Bool[Array, " M"]


def basis(u: Float[Array, "*M"]) -> Float[Array, "*M B"]:
    """φ(u): the score, its size, and how far it lies in each tail."""
    return jnp.stack([u, jnp.abs(u), jax.nn.relu(u - _TAIL), jax.nn.relu(-u - _TAIL)], axis=-1)


def head_scores(heads: Float[Array, "P H 2"], readings: Readings) -> Float[Array, "H M"]:
    """μ = a u + b t."""
    place = jnp.minimum(readings.place, len(heads) - 1)
    a, b = (jax.vmap(pick, (1, None))(own, place) for own in jnp.unstack(heads, axis=2))
    return a * readings.score + b * readings.time


def _jumps(readings: Readings, trust: Array) -> tuple[Array, Array]:
    """The weight of each reading's pair with the one before, and |Δu| times that."""
    score, before = (jnp.pad(own, (1, 0))[:-1] for own in (readings.score, trust))
    pair = jnp.where(readings.follows, trust * before, 0)
    return pair, pair * jnp.abs(readings.score - score)


def pool(
    heads: Float[Array, "P H 2"],
    readings: Readings,
    log_trust: Float[Array, " M"],
    now: Float[Array, " T"],
) -> tuple[Float[Array, "T P W"], Float[Array, "M H"]]:
    """Each variable's summary at each step, from the readings so far; and α within a step.

    The cost is linear in the readings and in the steps.
    """
    steps, (count, width, _), u = now.shape[0], heads.shape, readings.score
    real = (readings.place < count) & (readings.step < steps)
    cell, cells = (
        jnp.where(real, readings.step * count + readings.place, steps * count),
        steps * count + 1,
    )
    # Nothing up to `terms` depends on the noise, so under vmap all draws share it.
    mu = jnp.concatenate([head_scores(heads, readings), readings.time[None]])
    top = jnp.full((cells, width + 1), _NO_SCORE, u.dtype).at[cell].max(jax.lax.stop_gradient(mu).T)
    mass = jnp.exp(mu - jax.vmap(pick, (1, None))(top, cell))[:width]
    values = jnp.concatenate([basis(u).T, jnp.ones_like(u)[None]])
    terms = jax.lax.collapse(mass[:, None] * values, 0, 2)
    terms = jnp.concatenate([terms, jnp.stack([jnp.ones_like(u), u, u * u, readings.amount])])

    trust = jnp.exp(log_trust)
    sums = jnp.zeros((cells, len(terms)), u.dtype).at[cell].add(trust[:, None] * terms.T)
    alpha = (trust * mass).T / jnp.maximum(pick(sums[:, BASIS : -4 : BASIS + 1], cell), 1e-18)
    of_pairs = jnp.zeros((cells, 2), u.dtype).at[cell].add(jnp.stack(_jumps(readings, trust), 1))
    top, sums = top[:-1], jnp.concatenate([sums, of_pairs], axis=1)[:-1]
    top, sums = top.reshape(steps, count, -1), sums.reshape(steps, count, -1)
    if not (isinstance(steps, int) and steps == 1):
        top, sums = jax.lax.scan(_so_far, (top[0], 0 * sums[0]), (top, sums))[1]
    of_heads, latest = sums[..., :-6].reshape(steps, count, width, BASIS + 1), top[..., -1]
    pooled = of_heads[..., :BASIS] / jnp.maximum(of_heads[..., BASIS:], 1e-18)
    number, total, squares, amount, pairs, jumps = jnp.unstack(sums[..., -6:], axis=-1)
    measured, share = jnp.minimum(number, 1), 1 / jnp.maximum(number, 1e-6)
    spread = jnp.sqrt(jax.nn.relu(squares * share - (total * share) ** 2) + 1e-3)
    of_values = jnp.stack([2 * jumps / jnp.maximum(pairs, 1), 2 * spread, asinh(amount)], -1)
    lately = 2 * measured * jnp.exp(-_FADING * jax.nn.relu(now[:, None] - latest))
    values = jnp.concatenate([jax.lax.collapse(pooled, 2), of_values], axis=-1)
    presence = jnp.stack([measured, jnp.log1p(number), lately], axis=-1)
    return jnp.concatenate([values * measured[..., None], presence], axis=-1), alpha


def _so_far(
    old: tuple[Array, Array], new: tuple[Array, Array]
) -> tuple[tuple[Array, Array], tuple[Array, Array]]:
    """A running log-sum-exp: each head's sums are kept relative to its highest score so far."""
    top = jnp.maximum(old[0], new[0])

    def rescaled(own: Array, sums: Array) -> Array:
        factor = jnp.repeat(jnp.exp(own - top)[:, :-1], BASIS + 1, axis=1)
        return sums * jnp.pad(factor, ((0, 0), (0, 6)), constant_values=1)

    merged = top, rescaled(*old) + rescaled(*new)
    return merged, merged


def contrasts(heads: int) -> Float[np.ndarray, "W W"]:
    """The matrix that replaces each head but the first by its difference from the first, which
    removes most of their correlation. It leaves the rest of a summary alone."""
    mixing = np.eye(heads, dtype=np.float32)
    mixing[0, 1:] = -1
    mixing[:, 1:] *= _CONTRAST
    whole = np.eye(heads * BASIS + OF_VALUES + OF_PRESENCE, dtype=np.float32)
    whole[: heads * BASIS, : heads * BASIS] = np.kron(mixing, np.eye(BASIS))
    return whole


def shares(
    readings: Readings,
    log_trust: Float[Array, " M"],
    summary: Float[Array, "P W"],
    alpha: Float[Array, "M H"],
    centre: Float[Array, "P W"],
) -> Float[Array, "M values"]:
    """Each reading's part of the centred entries of its variable's summary that follow values.

    Of a head it is α_i (φ(u_i) − centre). The jump, the spread and the sum are shared in proportion
    to what each reading adds to them.
    """
    count, width = len(summary), alpha.shape[1] * BASIS
    real, place = readings.place < count, jnp.minimum(readings.place, count - 1)
    trust, measured = jnp.where(real, jnp.exp(log_trust), 0), summary[:, MEASURED, None]
    values = jnp.tile(basis(readings.score), (1, alpha.shape[1])) - centre[place, :width]
    of_heads = measured[place] * jnp.repeat(alpha, BASIS, axis=1) * values
    sums = jax.ops.segment_sum(jnp.stack([trust, trust * readings.score], 1), place, count)
    apart = readings.score - (sums[:, 1] / jnp.maximum(sums[:, 0], 1e-20))[place]
    sizes = _jumps(readings, trust)[1], trust * apart**2, trust * jnp.abs(readings.amount)
    parts = jnp.stack(sizes, axis=1) + 1e-4 * trust[:, None]
    whole = (summary - measured * centre)[:, width : width + OF_VALUES]
    whole /= jnp.maximum(jax.ops.segment_sum(parts, place, count), 1e-30)
    return jnp.concatenate([of_heads, parts * whole[place]], axis=1)
