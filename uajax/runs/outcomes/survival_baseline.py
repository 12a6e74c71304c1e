"""The baseline hazards of a time to an event, and the risks that they give with a case's ratios."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from uajax.likelihoods import PERIODS, Incidence
from uajax.runs.measures.censoring import FollowUp, at_risk

_KNOTS = 200  # by events, and as many by risk
_SLACK = 1e-6  # of a time, so that rounding cannot move an event past a horizon that it is on
_TINY = 1e-30


class Baseline(NamedTuple):
    """Cumulative hazards, which are straight between the times.

    Attributes:
        times: [M], from 0 to the end of follow-up.
        hazards: [causes, M].
        cuts: [causes, PERIODS − 1], where each cause's periods meet. A period includes its end.
    """

    times: np.ndarray
    hazards: np.ndarray
    cuts: np.ndarray

    @classmethod
    def of(cls, cases: FollowUp, cuts: np.ndarray, ratios: np.ndarray | None = None) -> Self:
        """Breslow's estimate, for cases with these hazard ratios [N, causes, PERIODS].

        Its steps are stretched so that, with no ratios, the risks are Aalen and Johansen's.
        """
        times, place = np.unique(cases.time[cases.cause > 0], return_inverse=True)
        seen = np.zeros((len(cuts), len(times)))
        np.add.at(seen, (cases.cause[cases.cause > 0].astype(int) - 1, place), 1)
        count = at_risk(cases, np.ones((len(cases.time), 1)), times)[:, 0]
        share = np.minimum(seen.sum(axis=0) / count, 0.999)
        steps = seen * -np.log1p(-share) / share
        for k, of_cause in enumerate(cuts):
            steps[k] /= (
                count if ratios is None else summed_ratios(cases, ratios[:, k], of_cause, times)
            )
        after = np.cumsum(steps, axis=1)
        kept = _spread(seen.sum(axis=0).cumsum(), -np.expm1(-np.cumsum(-np.log1p(-share))))
        knots = np.outer(times[kept], [1 - 2 * _SLACK, 1 - _SLACK]).ravel()
        hazards = np.stack([(after - steps)[:, kept], after[:, kept]], axis=-1)
        hazards = np.c_[np.zeros(len(cuts)), hazards.reshape(len(cuts), len(knots))]
        knots = np.maximum.accumulate(np.r_[0, knots, cases.time.max()])
        return cls(knots, np.maximum.accumulate(np.c_[hazards, hazards[:, -1]], axis=1), cuts)

    def at(self, times: np.ndarray | float) -> np.ndarray:
        """[..., causes], the hazard that has built up by these times."""
        return np.stack(
            [np.interp(times, self.times, hazards) for hazards in self.hazards], axis=-1
        )

    def exposures(self, start: np.ndarray, end: np.ndarray) -> np.ndarray:
        """[N, causes, PERIODS], the hazard that builds up in each period between two times."""
        parts = []
        for hazards, cuts in zip(self.hazards, self.cuts, strict=True):
            edges = np.clip(np.r_[0, cuts, np.inf], start[:, None], end[:, None])
            parts.append(np.diff(np.interp(edges, self.times, hazards)))
        return np.stack(parts, axis=1)

    def incidence(self, times: Sequence[float] | np.ndarray, basis: np.ndarray) -> Incidence:
        """What turns logits into the risks by these times."""
        edges = np.sort(np.r_[times, self.cuts.ravel()])
        hazards = np.diff(self.at(np.r_[0, edges]), axis=0)
        periods = np.stack([np.searchsorted(cuts, edges) for cuts in self.cuts], axis=1)
        log_hazards = np.log(np.maximum(hazards, _TINY), dtype=np.float32)
        return Incidence(log_hazards, basis.T[periods], np.searchsorted(edges, times).astype("i4"))

    def risks(self, ratios: np.ndarray, times: Sequence[float]) -> np.ndarray:
        """[N, times, causes], for cases whose hazard ratios [N, causes] never change."""
        pieces = self.incidence(times, np.ones((1, PERIODS)))
        hazards = np.exp(pieces.log_hazards, dtype=float) * ratios[:, None]
        total = hazards.sum(axis=2, keepdims=True)
        ending = -np.diff(np.exp(-total.cumsum(axis=1)), axis=1, prepend=1)
        return np.cumsum(hazards / total * ending, axis=1)[:, pieces.ends]


def period_cuts(cases: FollowUp, causes: int) -> np.ndarray:
    """[causes, PERIODS − 1], such that each period holds equally many of a cause's events."""
    cuts, levels = np.full((causes, PERIODS - 1), cases.time.max()), np.arange(1, PERIODS) / PERIODS
    for k in range(causes):
        if (times := cases.time[cases.cause == k + 1]).size:
            cuts[k] = np.quantile(times, levels, method="lower")
    return cuts * (1 + _SLACK)


def summed_ratios(
    cases: FollowUp, ratios: np.ndarray, cuts: np.ndarray, times: np.ndarray
) -> np.ndarray:
    """At each time, one cause's ratios [N, PERIODS] summed over the cases at risk."""
    sums = at_risk(cases, ratios, times)[np.arange(len(times)), np.searchsorted(cuts, times)]
    return np.maximum(sums, ratios.min())  # against rounding, where entries are taken away


def partial_likelihood(cases: FollowUp, cause: int, ratios: np.ndarray, cuts: np.ndarray) -> float:
    """The log of Cox's, for one cause and its ratios [N, PERIODS]."""
    times = cases.time[ended := np.flatnonzero(cases.cause == cause)]
    at_events = ratios[ended, np.searchsorted(cuts, times)]
    return float(np.log(at_events / summed_ratios(cases, ratios, cuts, times)).sum())


def _spread(*totals: np.ndarray) -> np.ndarray:
    """The places at which any of these running totals passes another step of its way."""
    levels = np.linspace(0, 1, _KNOTS + 1)
    found = [np.searchsorted(total, levels * total[-1]) for total in totals if total.size]
    return np.unique(np.array(found, int))
