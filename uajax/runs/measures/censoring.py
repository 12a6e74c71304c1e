"""Scores of one cause's risk under censoring, competing causes and delayed entry.

Labels have the columns of `FollowUp`. Cause 1 is the one that is scored, and times are in units of
the horizon. An event comes before a tied censoring, and a case is at risk only after its entry.
"""

from typing import Generic, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

Column = TypeVar("Column", np.ndarray, Array)
_TINY = 1e-30


class FollowUp(NamedTuple, Generic[Column]):
    """The columns of labels, as `FollowUp(*labels.T)` gives them.

    Attributes:
        cause: 0 if the case was censored.
        time: at which its follow-up ended.
        landmark: at which it was predicted, in the user's unit.
        entry: from which it was at risk, if any case entered late.
    """

    cause: Column
    time: Column
    landmark: Column
    entry: Column | None = None

    def status(self) -> tuple[Column, Column]:
        """Whether the event came by the horizon, and whether that was seen."""
        ended = (self.cause > 0) & (self.time <= 1)
        known = ended | (self.time >= 1)
        return ended & (self.cause == 1), known if self.entry is None else known & (self.entry < 1)


def as_asked(labels: np.ndarray, cause: int = 1, horizon: float = 1.0) -> np.ndarray:
    """The labels with another cause as the first, and a horizon of so many of theirs."""
    own, scale = FollowUp(*labels.astype(np.float32).T), np.float32(horizon)
    causes = np.select([own.cause == cause, own.cause > 0], [1, 2], own.cause)
    entries = [] if own.entry is None else [own.entry / scale]
    return np.column_stack([causes, own.time / scale, own.landmark, *entries]).astype(np.float32)


def _from_on(times: Array, weights: Array, at: Array) -> Array:
    """The weight of the times at or after each of `at`."""
    order = jnp.argsort(times)
    sums = jnp.append(jnp.cumsum(weights[order][::-1])[::-1], 0)
    return sums[jnp.searchsorted(times[order], at)]


def _rank(own: FollowUp, times: Array, is_late: Array | bool) -> Array:
    """Times as whole numbers, in which the late ones follow the others at the same time."""
    return 2 * jnp.searchsorted(jnp.sort(own.time), times) + jnp.asarray(is_late, jnp.int32)


def _masses(own: FollowUp, weights: Array) -> tuple[Array, Array]:
    """The share of the population that a unit of weight stands for at each case's end, which is
    Kaplan and Meier's S(t−) over the weight at risk; and S at the horizon."""
    at_risk = _from_on(own.time, weights, own.time)
    if own.entry is not None:
        at_risk -= _from_on(own.entry, weights, own.time)
    events = jnp.where(own.cause > 0, weights, 0)
    order = jnp.argsort(own.time)
    times, so_far = own.time[order], jnp.append(0, jnp.cumsum(events[order]))
    first, after = (jnp.searchsorted(times, times, side=side) for side in ("left", "right"))
    is_last = after == jnp.arange(len(times)) + 1  # of its ties, whose events it takes together
    hazard = (so_far[after] - so_far[first]) / jnp.maximum(at_risk[order], _TINY)
    free = jnp.append(1, jnp.cumprod(1 - jnp.where(is_last, jnp.minimum(hazard, 1), 0)))
    before = free[jnp.searchsorted(times, own.time)]
    masses = jnp.where(at_risk > 0, before / jnp.maximum(at_risk, _TINY), 0)
    return masses, free[jnp.searchsorted(times, 1, side="right")]


def censoring_weights(labels: Float[Array, "N C"], weights: Array | None = None) -> Array:
    """Each case's weight, over its chance to be under observation when its status at the horizon
    showed; 0 if it was not (Graf et al. 1999). The weighted share with the event is Aalen and
    Johansen's estimate."""
    own = FollowUp(*labels.T)
    weights = jnp.ones_like(own.time) if weights is None else weights
    masses, free = _masses(own, weights)
    ended = (own.cause > 0) & (own.time <= 1)
    spared = jnp.where(own.status()[1] & ~ended, weights, 0)
    shares = jnp.where(ended, weights * masses, free * spared / jnp.maximum(spared.sum(), _TINY))
    return shares * weights.sum()


def is_followed(labels: Float[Array, "N C"], weights: Array | None = None) -> Array:
    """Whether follow-up reaches the horizon, or else nobody is left without an event."""
    total = len(labels) if weights is None else weights.sum()
    return censoring_weights(labels, weights).sum() > 0.9999 * total


def c_index(risks: Array, labels: Array, *, weights: Array | None = None) -> Array:
    """Harrell's C over all of follow-up: how often a case has a higher risk than one that was still
    without the event when its own came. A case with another cause stays without it for ever
    (Wolbers et al. 2009)."""
    own = FollowUp(*labels.T)
    weights = jnp.ones_like(risks) if weights is None else weights
    events = jnp.where(own.cause == 1, weights, 0)
    return _concordance(risks, own, weights, events, jnp.ones_like(weights))


def concordance(risks: Array, labels: Array, *, weights: Array | None = None) -> Array:
    """The same for events by the horizon, with each pair weighted by the inverse of its chance to
    be seen, so that censoring does not bias it (Uno et al. 2011; Wolbers et al. 2014)."""
    own = FollowUp(*labels.T)
    weights = jnp.ones_like(risks) if weights is None else weights
    unseen = _masses(own, weights)[0] * weights.sum()
    events = jnp.where(own.status()[0], weights * unseen, 0)
    return _concordance(risks, own, weights, events, unseen)


def _concordance(
    risks: Array, own: FollowUp, weights: Array, events: Array, unseen: Array
) -> Array:
    """Two ranks first differ at one bit, so the pairs are counted bit by bit, in N log² N.

    `unseen` is the inverse of the chance to be under observation at each case's end.
    """
    rank, time = jnp.searchsorted(jnp.sort(risks), risks), _rank(own, own.time, own.cause == 0)
    competing = jnp.where(own.cause > 1, weights * unseen, 0)
    if own.entry is not None:  # an entry takes its case away again from all earlier events
        last_before = jnp.searchsorted(jnp.sort(own.time), own.entry, side="right")
        rank, time = jnp.tile(rank, 2), jnp.append(time, 2 * last_before - 1)
        weights, unseen = jnp.append(weights, -weights), jnp.tile(unseen, 2)
        events, competing = (jnp.append(part, 0 * part) for part in (events, competing))

    def pairs(group: Array, is_case: Array | bool, is_control: Array | bool) -> Array:
        later, so_far = _around(group, time, weights * is_control, competing * is_control)
        return jnp.sum(events * is_case * (unseen * later + so_far))

    def concordant(bit: Array) -> Array:
        is_high = (rank >> bit) % 2 == 1
        return pairs(rank >> (bit + 1), is_high, ~is_high)

    lower = jax.lax.map(concordant, jnp.arange(len(risks).bit_length(), dtype=rank.dtype)).sum()
    return (lower + pairs(rank, True, True) / 2) / pairs(0 * rank, True, True)


def _around(group: Array, time: Array, later: Array, so_far: Array) -> tuple[Array, Array]:
    """For each case, among those of its group: the sum of `later` over later times, and of
    `so_far` over the others."""
    order, place = jnp.lexsort((time, group)), jnp.arange(len(group))
    new_group = jnp.diff(group[order]) != 0

    def ends(differs: Array) -> Array:
        return jax.lax.cummin(jnp.where(jnp.append(differs, True), place, len(place)), reverse=True)

    back = jnp.argsort(order)
    start = jax.lax.cummax(jnp.where(jnp.append(True, new_group), place, 0))[back]
    now = ends(new_group | (jnp.diff(time[order]) != 0))[back] + 1
    later, so_far = (jnp.append(0, jnp.cumsum(part[order])) for part in (later, so_far))
    return later[ends(new_group)[back] + 1] - later[now], so_far[now] - so_far[start]
