"""Cox's model as the baseline of a time to an event: one for each cause, fitted by statsmodels."""

from collections.abc import Iterator, Sequence

import numpy as np

from uajax._runtime.batching import take
from uajax.core.splits import Split
from uajax.likelihoods import PERIODS
from uajax.runs.measures.censoring import FollowUp
from uajax.runs.outcomes.survival_baseline import Baseline, partial_likelihood, period_cuts

_PENALTIES = np.logspace(3.5, -1, 10)
_MOST_TIMES = 50  # statsmodels loops over the times of events, so near ones are tied


def cox_risks(
    tables: Sequence[tuple[np.ndarray, np.ndarray]],
    cases: FollowUp,
    inner: Sequence[Split],
    causes: int,
    horizons: Sequence[float],
) -> np.ndarray:
    """[other cases, horizons, causes].

    Args:
        tables: choices of standardised features, each of the `cases` and of the other cases.
        cases: the training cases' follow-up.
        inner: the folds in which each cause's features and ridge penalty are chosen.
        causes: how many there are.
        horizons: in the unit of the cases' times.
    """
    fitted, other = np.zeros((len(cases.time), causes)), np.zeros((len(tables[0][1]), causes))
    for k in range(causes):
        tuned = [_tuned(x, cases, k + 1, inner) for x, _ in tables]
        best = max(range(len(tables)), key=lambda choice: tuned[choice][0])
        *_, weights = _path(tables[best][0], cases, k + 1, tuned[best][1])
        fitted[:, k], other[:, k] = (_ratios(x, weights) for x in tables[best])
    baseline = Baseline.of(cases, period_cuts(cases, causes), _in_each_period(fitted))
    return baseline.risks(other, horizons)


def _ratios(x: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return np.exp(np.clip(x @ weights, -30, 30))


def _in_each_period(ratios: np.ndarray) -> np.ndarray:
    return np.repeat(ratios[..., None], PERIODS, axis=-1)


def _tuned(
    x: np.ndarray, cases: FollowUp, cause: int, inner: Sequence[Split]
) -> tuple[float, np.ndarray]:
    """The best held-out partial likelihood, and the falling penalties that lead to it."""
    paths = [_path(x[own], take(cases, own), cause, _PENALTIES) for own, _ in inner]
    fits, cuts = [], np.zeros(PERIODS - 1)
    for found in zip(*paths, strict=True):
        held = (
            partial_likelihood(take(cases, rows), cause, _in_each_period(_ratios(x[rows], w)), cuts)
            for (_, rows), w in zip(inner, found, strict=True)
        )
        fits.append(sum(held))
        if len(fits) - np.argmax(fits) > 1 and len(fits) > 3:
            break
    return max(fits), _PENALTIES[: np.argmax(fits) + 1]


def _path(
    x: np.ndarray, cases: FollowUp, cause: int, penalties: np.ndarray
) -> Iterator[np.ndarray]:
    """The weights under each ridge penalty, each found from the one before."""
    from scipy.optimize import minimize
    from statsmodels.duration.hazard_regression import PHReg

    weights, happened = np.zeros(x.shape[1]), cases.cause == cause
    if not happened.any():
        yield from (weights for _ in penalties)
        return
    levels = np.quantile(cases.time[happened], np.linspace(0, 1, _MOST_TIMES), method="lower")
    late = np.searchsorted(levels, cases.time)
    ends = 1.0 + np.where(happened, late, np.searchsorted(levels, cases.time, side="right") - 1)
    entries = None
    if cases.entry is not None:
        entries = np.minimum(1.0 + np.searchsorted(levels, cases.entry, side="right"), ends)
    model = PHReg(ends, x, status=happened.astype(int), entry=entries)

    centred = x - x.mean(axis=0)
    bends, axes = np.linalg.eigh(centred.T @ centred * happened.mean())

    def loss(steps: np.ndarray, scale: np.ndarray, penalty: float) -> tuple[float, np.ndarray]:
        tried = weights + scale @ steps
        value = penalty * tried @ tried / 2 - model.loglike(tried)
        return value, (penalty * tried - model.score(tried)) @ scale

    for penalty in penalties:
        scale = axes / np.sqrt(bends + penalty)  # makes the loss about round, so few steps do
        search = {"method": "L-BFGS-B", "jac": True, "options": {"gtol": 0.03}}
        weights = weights + scale @ minimize(loss, 0 * weights, (scale, penalty), **search).x
        yield weights
