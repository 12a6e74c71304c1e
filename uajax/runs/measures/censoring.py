"""Scores of one cause's risk under censoring, competing causes and delayed entry.

Labels have the columns of `FollowUp`. Cause 1 is the one that is scored, and times are in units of
the horizon. An event comes before a tied censoring, and a case is at risk only after its entry.
Weights are [N, resamples]. The work is mostly sorting, which takes less time than compiling it.
"""

from typing import NamedTuple

import jax
import numpy as np

from uajax.runs.measures.risks import running

RESAMPLES = 400
_TINY = 1e-9


class FollowUp(NamedTuple):
    """The columns of labels, as `FollowUp(*labels.T)` gives them.

    Attributes:
        cause: 0 if the case was censored.
        time: at which its follow-up ended.
        landmark: at which it was predicted, in the user's unit.
        entry: from which it was at risk, if any case entered late.
    """

    cause: np.ndarray
    time: np.ndarray
    landmark: np.ndarray
    entry: np.ndarray | None = None

    def status(self) -> tuple[np.ndarray, np.ndarray]:
        """Whether the event came by the horizon, and whether that was seen."""
        ended = (self.cause > 0) & (self.time <= 1)
        known = ended | (self.time >= 1)
        return ended & (self.cause == 1), known if self.entry is None else known & (self.entry < 1)


def as_asked(labels: np.ndarray, cause: int = 1, horizon: float = 1.0) -> np.ndarray:
    """The labels with another cause as the first, and a horizon of so many of theirs."""
    follow_up, scale = FollowUp(*labels.astype(np.float32).T), np.float32(horizon)
    causes = np.select([follow_up.cause == cause, follow_up.cause > 0], [1, 2], follow_up.cause)
    entries = [] if follow_up.entry is None else [follow_up.entry / scale]
    return np.column_stack([causes, follow_up.time / scale, follow_up.landmark, *entries]).astype(
        np.float32
    )


def resampled(
    key: jax.Array, subjects: np.ndarray, numbers: range = range(1 + RESAMPLES)
) -> np.ndarray:
    """Weights: how often each row's subject is drawn in each resample. Number 0 draws each once."""
    seed, count = np.asarray(jax.random.key_data(key)).tolist(), subjects.max() + 1
    drawn = np.ones((len(numbers), count))
    for row, number in zip(drawn, numbers, strict=True):
        if number:
            rng = np.random.default_rng([*seed, number])
            row[:] = np.bincount(rng.integers(count, size=count), minlength=count)
    return drawn.T[subjects]


def at_risk(cases: FollowUp, values: np.ndarray, times: np.ndarray) -> np.ndarray:
    """[times, C], the sums of values [N, C] over the cases that are at risk at each time."""

    def from_on(moments: np.ndarray) -> np.ndarray:
        order = np.argsort(moments)
        return running(values[order[::-1]])[len(moments) - np.searchsorted(moments[order], times)]

    return from_on(cases.time) - (0 if cases.entry is None else from_on(cases.entry))


def masses(cases: FollowUp, weights: np.ndarray) -> np.ndarray:
    """The share of the population that a unit of weight stands for at each case's end, which is
    Kaplan and Meier's S(t−) over the weight at risk. Summed over a cause's events up to a time,
    it is Aalen and Johansen's estimate of that cause's risk."""
    times, place = np.unique(cases.time, return_inverse=True)
    order, count = np.argsort(place), at_risk(cases, weights, times)
    events = (weights * (cases.cause > 0)[:, None])[order]
    events = np.add.reduceat(events, np.searchsorted(place[order], np.arange(len(times))))
    each = np.where(count > _TINY, 1 / np.maximum(count, _TINY), 0)
    each[1:] *= np.cumprod(np.maximum(1 - events * each, 0), axis=0)[:-1]
    return each[place]


def censoring_weights(labels: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Each case's weight, over its chance to be under observation when its status at the horizon
    showed; 0 if it was not (Graf et al. 1999). They fall short of the weights' sum only if
    follow-up ends before the horizon."""
    cases = FollowUp(*labels.T)
    ended = (cases.cause > 0) & (cases.time <= 1)
    shares = weights * ended[:, None] * masses(cases, weights)
    spared = weights * (cases.status()[1] & ~ended)[:, None]
    free = np.maximum(1 - shares.sum(axis=0), 0)
    return (shares + spared * free / np.maximum(spared.sum(axis=0), _TINY)) * weights.sum(axis=0)


def c_index(risks: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Harrell's C over all of follow-up: how often a case has a higher risk than one that was still
    without the event when its own came. A case with another cause stays without it for ever
    (Wolbers et al. 2009)."""
    cases = FollowUp(*labels.T)
    return _concordance(risks, cases, cases.cause == 1, weights, np.ones((len(risks), 1)))


def concordance(risks: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The same for events by the horizon, with each pair weighted by the inverse of its chance to
    be seen, so that censoring does not bias it (Uno et al. 2011; Wolbers et al. 2014)."""
    cases = FollowUp(*labels.T)
    unseen = masses(cases, weights) * weights.sum(axis=0)
    return _concordance(risks, cases, cases.status()[0], weights, unseen)


class _Points(NamedTuple):
    """One side of pairs: the ranks of risks and of times, and weights."""

    risk: np.ndarray
    time: np.ndarray
    weights: np.ndarray

    def where(self, chosen: np.ndarray) -> "_Points":
        return _Points(*(column[chosen] for column in self))


def _concordance(
    risks: np.ndarray, cases: FollowUp, events: np.ndarray, weights: np.ndarray, unseen: np.ndarray
) -> np.ndarray:
    """`unseen` is the inverse of the chance to be under observation at each case's end."""
    rank, (times, place) = (
        np.unique(risks, return_inverse=True)[1],
        np.unique(cases.time, return_inverse=True),
    )
    seen = weights * unseen
    first = _Points(rank, 2 * place, seen * unseen).where(events)
    pairs = _pairs(first, _Points(rank, 2 * place + (cases.cause == 0), weights))
    if cases.entry is not None:  # a case is no match for the events before its entry
        entered = 2 * np.searchsorted(times, cases.entry, side="right") - 1
        pairs -= _pairs(first, _Points(rank, entered, weights).where(entered > 0))
    back = 2 * (len(times) - place)  # those who had another cause by then
    competed = _Points(rank, back + 1, seen).where(cases.cause > 1)
    pairs += _pairs(_Points(rank, back, seen).where(events), competed)
    return pairs[0] / np.where(pairs[1] > _TINY, pairs[1], np.nan)


def _pairs(first: _Points, second: _Points) -> np.ndarray:
    """Of the pairs whose second has the later time: the weight of those in which it has the lower
    risk, with half of the ties, and the weight of all.

    Two ranks first differ at one bit, so the pairs are counted bit by bit, in N log² N.
    """

    def alike(first: _Points, second: _Points, bits: int) -> np.ndarray:
        """Those whose ranks agree above so many bits."""
        keys = (second.risk >> bits << 32) + second.time
        order, group = np.argsort(keys), first.risk >> bits << 32
        sums = running(second.weights[order])
        now, end = np.searchsorted(keys[order], [group + first.time + 1, group + (1 << 32)])
        return np.sum(first.weights * (sums[end] - sums[now]), axis=0)

    lower = alike(first, second, 0) / 2
    for bit in range(int(first.risk.max(initial=0)).bit_length()):
        is_high, is_low = (first.risk >> bit) % 2 == 1, (second.risk >> bit) % 2 == 0
        lower += alike(first.where(is_high), second.where(is_low), bit + 1)
    return np.stack([lower, alike(first, second, 31)])
