"""Those of `uajax.metrics` that score one risk, for all resamples at once.

Weights are [N, resamples]. NumPy ends this work in a tenth of the time that compiling it takes.
"""

import math

import numpy as np

from uajax.metrics import Binning, Kind, ReliabilityBins

_BINS = 10
_PERFECT_DRAWS = 200
_LEAST_LIKELIHOOD = np.finfo(np.float32).eps


def mean(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """NaN in a resample without weight."""
    return ratio(values @ weights, weights.sum(axis=0))


def ratio(above: np.ndarray, below: np.ndarray) -> np.ndarray:
    """NaN where it divides by 0."""
    return above / np.where(below == 0, np.nan, below)


def running(values: np.ndarray) -> np.ndarray:
    """The sums of the first 0 to N rows."""
    sums = np.zeros((len(values) + 1, values.shape[1]))
    np.cumsum(values, axis=0, out=sums[1:])
    return sums


def _weight_above(
    risks: np.ndarray, among: np.ndarray, weights: np.ndarray, limits: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The weight `among` some cases whose risk is above each limit, and that at or above it."""
    order = np.flatnonzero(among)[np.argsort(-risks[among])]
    sums, falling = running(weights[order]), -risks[order]
    if np.isnan(risks).any():  # as those of a model that diverged are
        sums[:] = np.nan
    return sums[falling.searchsorted(-limits)], sums[falling.searchsorted(-limits, "right")]


def auroc(risks: np.ndarray, labels: np.ndarray, *, weights: np.ndarray) -> np.ndarray:
    """See `metrics.auroc`."""
    positive = labels == 1
    above, at_least = _weight_above(risks, ~positive, weights, risks[positive])
    misordered = np.sum(weights[positive] * (above + at_least), axis=0) / 2
    return 1 - ratio(misordered, (positive @ weights) * (~positive @ weights))


def auprc(risks: np.ndarray, labels: np.ndarray, *, weights: np.ndarray) -> np.ndarray:
    """See `metrics.auprc`."""
    positive = labels == 1
    right, wrong = (
        _weight_above(risks, among, weights, risks[positive])[1] for among in (positive, ~positive)
    )
    precision = np.where(right == 0, 0, ratio(right, right + wrong))
    return ratio(np.sum(weights[positive] * precision, axis=0), positive @ weights)


def nll(risks: np.ndarray, labels: np.ndarray, *, weights: np.ndarray) -> np.ndarray:
    """See `metrics.negative_log_likelihood`."""
    likelihood = np.where(labels == 1, risks, 1 - risks)
    return mean(-np.log(np.maximum(likelihood, _LEAST_LIKELIHOOD)), weights)


def brier(risks: np.ndarray, labels: np.ndarray, *, weights: np.ndarray) -> np.ndarray:
    """See `metrics.brier_score`."""
    return mean((risks - labels) ** 2, weights)


def _bin_of(confidence: np.ndarray, count: int) -> np.ndarray:
    return np.searchsorted((np.arange(1, count) / count).astype(confidence.dtype), confidence)


def bins(
    risks: np.ndarray,
    labels: np.ndarray,
    *,
    weights: np.ndarray,
    kind: Kind = "positive",
    binning: Binning = "width",
    count: int = _BINS,
) -> ReliabilityBins:
    """See `metrics.reliability_bins`. The fields are [resamples, bins]."""
    if kind == "top":
        risks, labels = np.maximum(risks, 1 - risks), (risks > 0.5) == labels
    columns = (risks, labels, np.ones(len(risks)))
    if binning == "width":
        member = _bin_of(risks, count) == np.arange(count)[:, None]
        stated, seen, cases = ((member * column) @ weights for column in columns)
    else:
        order = np.argsort(risks)
        sums = [running(column[order, None] * weights[order]) for column in columns]
        ranks = np.array([np.searchsorted(s * count, np.arange(count) * s[-1]) for s in sums[2].T])
        ends = np.searchsorted(risks[order], risks[order][ranks.T[1:] - 1], "right")
        ends = np.pad(ends, ((1, 1), (0, 0)), constant_values=(0, len(risks)))
        stated, seen, cases = (np.diff(np.take_along_axis(s, ends, 0), axis=0) for s in sums)
    return ReliabilityBins._make((ratio(stated, cases).T, ratio(seen, cases).T, cases.T))


def ece(
    risks: np.ndarray,
    labels: np.ndarray,
    *,
    weights: np.ndarray,
    kind: Kind = "positive",
    binning: Binning = "width",
    debiased: bool = False,
) -> np.ndarray:
    """See `metrics.expected_calibration_error`."""
    found = bins(risks, labels, weights=weights, kind=kind, binning=binning)
    stated, seen, cases = map(np.asarray, found)
    gap = np.abs(seen - stated)
    if debiased:
        spread = np.sqrt(np.maximum(seen * (1 - seen) / cases, 1e-24))
        z = gap / spread / math.sqrt(2)
        by_chance = spread * math.sqrt(2 / math.pi) * np.exp(-(z**2))
        gap = 2 * gap - by_chance - gap * np.frompyfunc(math.erf, 1, 1)(z).astype(float)
    return np.maximum(ratio(np.sum(cases * gap, axis=1, where=cases > 0), cases.sum(axis=1)), 0)


def mce(risks: np.ndarray, labels: np.ndarray, *, weights: np.ndarray) -> np.ndarray:
    """See `metrics.maximum_calibration_error`."""
    stated, seen, _ = bins(risks, labels, weights=weights)
    return np.fmax.reduce(np.abs(seen - stated), axis=1)


def perfect_ece(rng: np.random.Generator, risks: np.ndarray) -> float:
    """See `metrics.perfect_calibration_error`."""
    place = _bin_of(risks, _BINS)
    errors = ((rng.random(len(risks)) < risks) - risks for _ in range(_PERFECT_DRAWS))
    return float(
        np.mean([np.abs(np.bincount(place, drawn)).sum() for drawn in errors]) / len(risks)
    )
