"""Scores of a risk when some cases were not followed for long enough.

A label is a signed time in units of the horizon: positive for an event at that time, and negative
for a case that was still without one when it was last seen. An event comes before a tied censoring.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float


def status(labels: Float[Array, " N"]) -> tuple[Array, Array]:
    """Whether the event came by the horizon, and whether that is known."""
    happened = (labels > 0) & (labels <= 1)
    return happened, happened | (abs(labels) >= 1)


def _order(labels: Array) -> Array:
    """Ranks by time, in which a censoring follows an event at the same time."""
    times = jnp.abs(labels)
    return 2 * jnp.searchsorted(jnp.sort(times), times) + (labels <= 0).astype(jnp.int32)


def censoring_weights(labels: Array, weights: Array | None = None) -> Array:
    """Each case's weight, over its chance to be followed until its status was known; 0 if it was
    not. That chance is Kaplan and Meier's estimate (Graf et al. 1999)."""
    weights = jnp.ones_like(labels) if weights is None else weights
    order, known = jnp.argsort(_order(labels)), status(labels)[1]
    own = weights[order]
    at_risk = jnp.cumsum(own[::-1])[::-1]
    followed = jnp.cumprod(1 - jnp.where(known[order], 0, own / jnp.maximum(at_risk, 1e-30)))
    return jnp.where(known, weights / jnp.maximum(followed[jnp.argsort(order)], 1e-30), 0)


def c_index(risks: Array, labels: Array, *, weights: Array | None = None) -> Array:
    """Harrell's C: how often, of two cases, the one whose event came first has the higher risk.

    Two ranks first differ at one bit, so the pairs are counted bit by bit, in N log² N.
    """
    weights = jnp.ones_like(labels) if weights is None else weights
    rank, time = jnp.searchsorted(jnp.sort(risks), risks), _order(labels)
    events = jnp.where(labels > 0, weights, 0)

    def concordant(bit: Array) -> Array:
        is_high = (rank >> bit) % 2 == 1
        later = _later(rank >> (bit + 1), time, jnp.where(is_high, 0, weights))
        return jnp.where(is_high, events, 0) @ later

    lower = jax.lax.map(concordant, jnp.arange(len(rank).bit_length(), dtype=rank.dtype)).sum()
    tied, every = (events @ _later(group, time, weights) for group in (rank, 0 * rank))
    return (lower + tied / 2) / every


def _later(group: Array, time: Array, weights: Array) -> Array:
    """For each case, the weight of those in its group that have a later time."""
    order, count = jnp.lexsort((time, group)), len(group)
    total = jnp.cumsum(weights[order])

    def up_to_end(differs: Array) -> Array:
        ends = jnp.where(jnp.append(differs, True), jnp.arange(count), count)
        return total[jax.lax.cummin(ends, reverse=True)]

    new_group = jnp.diff(group[order]) != 0
    found = up_to_end(new_group) - up_to_end(new_group | (jnp.diff(time[order]) != 0))
    return found[jnp.argsort(order)]
