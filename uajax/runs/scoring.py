"""Metrics with their 95% intervals, from a bootstrap of the subjects."""

import math
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from statistics import NormalDist
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from uajax._runtime.batching import concatenate, take
from uajax._runtime.compiling import tuned
from uajax.metrics import ReliabilityBins, bootstrap
from uajax.runs.measures.censoring import resampled
from uajax.runs.measures.shares import TAIL, clopper_pearson, share_interval
from uajax.runs.outcomes.base import Metric, Outcome

_Z = 1.96
_WEIGHTS_AT_ONCE = 2**19


def score(
    key: Array,
    outcome: Outcome,
    names: tuple[str, ...],
    scored: np.ndarray,
    labels: np.ndarray,
    groups: np.ndarray,
    member: np.ndarray | None = None,
    *,
    resamples: int,
    widening: float = 1.0,
) -> tuple[np.ndarray, np.ndarray]:
    """The named metrics and their intervals [metrics, 2], among the `member` rows if given. Those
    are weights, so that groups of any size share one compilation."""
    chosen = tuple({**outcome.metrics, **outcome.clinical}[name] for name in names)
    resamples = min(resamples, outcome.most_resamples or resamples)
    rows = slice(None) if member is None else member
    telling = outcome.telling_subjects(*take((scored, labels, groups), rows)) if resamples else 0
    arrays = scored, labels, groups, member
    return measure(key, chosen, *arrays, resamples=resamples, widening=widening, telling=telling)


def measure(
    key: Array,
    chosen: tuple[Metric, ...],
    scored: np.ndarray,
    labels: np.ndarray,
    groups: np.ndarray,
    member: np.ndarray | None = None,
    *,
    resamples: int,
    widening: float,
    telling: float,
) -> tuple[np.ndarray, np.ndarray]:
    """`score`, for any metrics. `widening` stretches all intervals but those of calibration errors,
    and `telling` is `Outcome.telling_subjects`."""
    kernel: Callable[..., Any] = tuned(_score, chosen=chosen, resamples=resamples)
    if chosen[0].on_host:
        kernel = partial(_score_on_host, chosen=chosen, resamples=resamples)
    values, found, drawn = jax.device_get(kernel(key, scored, labels, groups, member))
    ends, beyond = np.full((len(chosen), 2), np.nan), tail(widening, telling) if resamples else 0
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # undefined metrics
        for k, metric in enumerate(chosen if resamples else ()):
            if metric.bins:
                ends[k] = (mce_interval if metric.largest else ece_interval)(found[k], drawn[k])
            elif metric.share_of:
                counted = metric.share_of(scored, labels) & (True if member is None else member)
                subjects = len(np.unique(groups[counted]))
                ends[k] = share_interval(values[k], drawn[k], subjects, widening)
            else:
                ends[k] = np.nanquantile(drawn[k], [beyond, 1 - beyond])
    return np.array(values, float), ends


def tail(widening: float, telling: float) -> float:
    """The share of resamples beyond each end of an interval, which is `widening` times as wide as
    usual. Resamples of few `telling` subjects vary too little, so Student's t widens it more."""
    from scipy.special import stdtrit

    count = max(telling, 2)
    return NormalDist().cdf(widening * stdtrit(count - 1, TAIL) * math.sqrt(count / (count - 1)))


def _score(
    key: Array,
    scored: Array,
    labels: Array,
    groups: Array,
    member: Array | None,
    *,
    chosen: Sequence[Metric],
    resamples: int,
) -> tuple[Any, Any, Any]:
    def among(weights: Array | None) -> Array | None:
        if member is None:
            return weights
        return member.astype(scored.dtype) * (1 if weights is None else weights)

    def parts(scored: Array, labels: Array, weights: Array | None = None) -> Any:
        return [
            (metric.bins or metric.function)(scored, labels, weights=among(weights))
            for metric in chosen
        ]

    values = jnp.stack([metric.function(scored, labels, weights=among(None)) for metric in chosen])
    if not resamples:
        return values, None, None
    drawn = bootstrap(key, parts, scored, labels, groups=groups, resamples=resamples)
    return values, parts(scored, labels), drawn


def _score_on_host(
    key: Array,
    scored: np.ndarray,
    labels: np.ndarray,
    groups: np.ndarray,
    member: np.ndarray | None,
    *,
    chosen: Sequence[Metric],
    resamples: int,
) -> tuple[Any, Any, Any]:
    if member is not None:
        scored, labels = scored[member], labels[member]
        groups = np.unique(groups[member], return_inverse=True)[1]
    numbers, width, blocks = range(1 + resamples), max(_WEIGHTS_AT_ONCE // len(labels), 16), []
    for start in numbers[::width]:
        weights = resampled(key, groups, numbers[start : start + width])
        blocks.append([(m.bins or m.function)(scored, labels, weights=weights) for m in chosen])
    parts = concatenate(blocks)
    values = [
        (
            metric.function(scored, labels, weights=np.ones((len(labels), 1)))
            if metric.bins
            else part
        )[0]
        for metric, part in zip(chosen, parts, strict=True)
    ]
    return values, take(parts, 0), take(parts, np.s_[1:])


def _signed_parts(bins: ReliabilityBins) -> np.ndarray:
    """Each bin's signed part of the ECE, averaged over any labels on the axis before the bins."""
    total = bins.cases.sum(axis=-1, keepdims=True)
    return np.nan_to_num((bins.frequency - bins.confidence) * bins.cases / total).astype(float)


def ece_interval(bins: ReliabilityBins, resampled: ReliabilityBins) -> tuple[float, float]:
    """For the ECE that endless cases would show in these bins.

    ECE is a sum of absolute values, so noise raises it, and percentiles of its resamples miss a
    true 0 nearly always. But it lies above the truth by at most the summed sizes of its parts'
    errors, and below it by at most their sum with the true signs. A lower end above 0 is a test
    that rejects perfect calibration.
    """
    labels = max(np.count_nonzero(bins.cases.sum(axis=-1)), 1)
    parts = _signed_parts(bins).ravel() / labels
    errors = _signed_parts(resampled).reshape(len(resampled.cases), -1) / labels - parts
    value, over = np.abs(parts).sum(), np.quantile(np.abs(errors).sum(axis=1), 1 - TAIL)
    under = _Z * np.sqrt(np.abs(errors.T @ errors).sum() / len(errors))  # for the worst signs
    return max(value - over, 0), min(value + under, 1)


def mce_interval(bins: ReliabilityBins, resampled: ReliabilityBins) -> tuple[float, float]:
    """Likewise for the largest gap, which is often that of a bin too small to resample.

    So each bin gets Clopper and Pearson's interval, with fewer cases where resampling the subjects
    shows that they are not independent.
    """
    used = bins.cases > 0
    stated, seen, cases = (np.asarray(part, float)[used] for part in bins)
    spread = np.nanvar((resampled.frequency - resampled.confidence)[:, used], axis=0)
    cases = np.fmin(cases, seen * (1 - seen) / np.where(seen * (1 - seen) > 0, spread, np.nan))
    # Any bin could raise the lower end by chance.
    low, high = clopper_pearson(seen.clip(0, 1), cases, TAIL / (2 * len(cases))) - stated
    widest = np.abs(clopper_pearson(seen.clip(0, 1), cases) - stated).max()
    return max(low.max(), -high.min(), 0), widest
