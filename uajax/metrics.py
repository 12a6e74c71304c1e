"""Scores of probabilistic predictions, as pure functions that work under `jit` and `vmap`.

`probs` is [N], the probability of the positive class, or [N, C] where a function says so.
`weights` counts each case that many times, which is how the bootstrap resamples.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from uajax import _checks
from uajax.errors import UajaxError

__all__ = [
    "ReliabilityBins",
    "auprc",
    "auroc",
    "bootstrap",
    "brier_score",
    "expected_calibration_error",
    "maximum_calibration_error",
    "negative_log_likelihood",
    "perfect_calibration_error",
    "reliability_bins",
]

Kind = Literal["positive", "top"]
Binning = Literal["width", "mass"]
MetricFunction = Callable[..., Array]


class ReliabilityBins(NamedTuple):
    """Each bin's mean confidence and observed frequency (NaN if it is empty), and its size."""

    confidence: Array
    frequency: Array
    cases: Array


def _inputs(
    probs: ArrayLike, labels: ArrayLike, weights: ArrayLike | None, *, any_scale: bool = False
) -> tuple[Array, Array, Array]:
    probs = _checks.probabilities(probs, any_scale=any_scale)
    cases, classes = probs.shape[:1], 2 if probs.ndim == 1 else probs.shape[1]
    labels = _checks.class_labels(labels, cases, classes)
    weights = np.ones(cases) if weights is None else _checks.for_each(weights, "weights", cases)
    probs = jnp.asarray(_order_kept(probs) if any_scale else probs)
    return probs, jnp.asarray(labels, probs.dtype), jnp.asarray(weights, probs.dtype)


def _order_kept(scores: ArrayLike) -> ArrayLike:
    """Float64 scores as their ranks, since in float32 those near 1 would tie."""
    if not isinstance(scores, np.ndarray) or scores.dtype != np.float64:
        return scores
    ranks = np.unique(scores, return_inverse=True)[1].reshape(scores.shape)
    return np.where(np.isnan(scores), np.nan, ranks)


def _positive(probs: Array) -> Array:
    if probs.ndim == 2 and probs.shape[1] != 2:
        raise UajaxError(f"{probs.shape[1]} classes have no positive one; for ECE use kind='top'")
    return probs if probs.ndim == 1 else probs[:, 1]


def _classes(probs: Array, labels: Array) -> tuple[Array, Array]:
    probs = jnp.stack([1 - probs, probs], axis=1) if probs.ndim == 1 else probs
    return probs, jax.nn.one_hot(labels.astype(jnp.int32), probs.shape[1], dtype=probs.dtype)


def reliability_bins(
    probs: ArrayLike,
    labels: ArrayLike,
    *,
    num_bins: int = 10,
    kind: Kind = "positive",
    binning: Binning = "width",
    weights: ArrayLike | None = None,
) -> ReliabilityBins:
    """The points of a reliability diagram.

    Args:
        probs: [N] or [N, C].
        labels: [N].
        num_bins: B. Bin b is (b/B, (b+1)/B], and the first one includes 0.
        kind: "positive" bins p(y = 1) against how often y = 1; "top" bins the largest class
            probability against how often that class is right.
        binning: "width" for equal widths; "mass" for equal counts, with ties kept together.
        weights: [N].
    """
    probs, labels, weights = _inputs(probs, labels, weights)
    if kind not in ("positive", "top") or binning not in ("width", "mass") or num_bins < 1:
        raise UajaxError("kind is 'positive' or 'top', binning 'width' or 'mass', and num_bins ≥ 1")
    if kind == "positive":
        confidence, hit = _positive(probs), labels
    else:
        probs, one_hot = _classes(probs, labels)
        confidence = jnp.max(probs, axis=1)
        hit = one_hot[jnp.arange(len(probs)), jnp.argmax(probs, axis=1)]
    edges = jnp.asarray(np.arange(1, num_bins) / num_bins, probs.dtype)
    if binning == "mass":
        order = jnp.argsort(confidence)
        mass = jnp.cumsum(weights[order])
        ranks = jnp.arange(1, num_bins, dtype=probs.dtype)
        edges = confidence[order][jnp.searchsorted(mass * num_bins, ranks * mass[-1])]
    index = jnp.sum(confidence[:, None] > edges[None], axis=1)
    member = jnp.where(index[None] == jnp.arange(num_bins)[:, None], weights[None], 0)
    count = jnp.sum(member, axis=1)
    means = (jnp.sum(member * values[None], axis=1) / count for values in (confidence, hit))
    return ReliabilityBins(next(means), next(means), count)


def expected_calibration_error(
    probs: ArrayLike,
    labels: ArrayLike,
    *,
    num_bins: int = 10,
    kind: Kind = "positive",
    binning: Binning = "width",
    debiased: bool = False,
    weights: ArrayLike | None = None,
) -> Array:
    """ECE = Σ_b (n_b / N) |frequency_b − confidence_b|, over `reliability_bins`.

    Sampling noise makes even a perfect model's ECE positive. `debiased` subtracts the bias that
    a normal approximation of each bin's frequency predicts; that removes a part of it, and the
    result is cut off at 0.

    Examples:
        >>> round(float(expected_calibration_error(np.array([0.3, 1.0]), np.array([0, 0]))), 6)
        0.65
    """
    bins = reliability_bins(
        probs, labels, num_bins=num_bins, kind=kind, binning=binning, weights=weights
    )
    gap = jnp.abs(bins.frequency - bins.confidence)
    if debiased:
        spread = jnp.sqrt(bins.frequency * (1 - bins.frequency) / bins.cases)
        gap = 2 * gap - _mean_absolute_normal(gap, spread)
    total = jnp.sum(jnp.where(bins.cases > 0, bins.cases * gap, 0)) / jnp.sum(bins.cases)
    return jnp.maximum(total, 0)


def _mean_absolute_normal(mean: Array, std: Array) -> Array:
    std = jnp.maximum(std, 1e-12)
    z = mean / std
    return 2 * std * jax.scipy.stats.norm.pdf(z) + mean * jax.scipy.special.erf(z / 2**0.5)


def maximum_calibration_error(
    probs: ArrayLike,
    labels: ArrayLike,
    *,
    num_bins: int = 10,
    kind: Kind = "positive",
    binning: Binning = "width",
    weights: ArrayLike | None = None,
) -> Array:
    """MCE = max_b |frequency_b − confidence_b| over the bins that hold a case."""
    bins = reliability_bins(
        probs, labels, num_bins=num_bins, kind=kind, binning=binning, weights=weights
    )
    return jnp.max(jnp.where(bins.cases > 0, jnp.abs(bins.frequency - bins.confidence), 0))


def perfect_calibration_error(
    key: Array, probs: ArrayLike, *, num_bins: int = 10, draws: int = 200
) -> Array:
    """The mean positive-class ECE when labels are drawn from `probs` [N] themselves.

    It is what a perfectly calibrated model shows at this sample size.
    """
    probs = jnp.asarray(_checks.probabilities(probs))

    def one_draw(draw: Array) -> Array:
        labels = jax.random.bernoulli(jax.random.fold_in(key, draw), probs)
        return expected_calibration_error(probs, labels, num_bins=num_bins)

    return jnp.mean(jax.lax.map(one_draw, jnp.arange(draws)))


def negative_log_likelihood(
    probs: ArrayLike, labels: ArrayLike, *, weights: ArrayLike | None = None
) -> Array:
    """The mean of −log p(y), in nats; `probs` may be [N, C]. p is held above the float's ε."""
    probs, labels, weights = _inputs(probs, labels, weights)
    probs, one_hot = _classes(probs, labels)
    likelihood = jnp.maximum(jnp.sum(probs * one_hot, axis=1), jnp.finfo(probs.dtype).eps)
    return jnp.average(-jnp.log(likelihood), weights=weights)


def brier_score(probs: ArrayLike, labels: ArrayLike, *, weights: ArrayLike | None = None) -> Array:
    """The mean of (p − y)²; with more than two classes, summed over the classes."""
    probs, labels, weights = _inputs(probs, labels, weights)
    probs, one_hot = _classes(probs, labels)
    squares = jnp.sum((probs - one_hot) ** 2, axis=1)
    return jnp.average(squares / 2 if probs.shape[1] == 2 else squares, weights=weights)


def _ranked(
    scores: ArrayLike, labels: ArrayLike, weights: ArrayLike | None
) -> tuple[Array, Array, Array]:
    """By falling score: each case's positive weight, and the [positive, negative] weight that
    scores above it, and that scores at least as high."""
    scores, labels, weights = _inputs(scores, labels, weights, any_scale=True)
    falling = -_positive(scores)
    order = jnp.argsort(falling)
    falling = falling[order]
    weights = jnp.where(jnp.isnan(falling), jnp.nan, weights[order])
    mass = jnp.stack([weights * labels[order], weights * (1 - labels[order])])
    before = jnp.pad(jnp.cumsum(mass, axis=1), ((0, 0), (1, 0)))
    above, at_least = (jnp.searchsorted(falling, falling, side=s) for s in ("left", "right"))
    return mass[0], before[:, above], before[:, at_least]


def auroc(scores: ArrayLike, labels: ArrayLike, *, weights: ArrayLike | None = None) -> Array:
    """The chance that a positive outscores a negative, a tie counting half. NaN for one class.

    Examples:
        >>> float(auroc(np.array([0.1, 0.5, 0.5]), np.array([0, 0, 1])))
        0.75
    """
    positive, above, at_least = _ranked(scores, labels, weights)
    negatives = at_least[1, -1]
    return jnp.average(1 - (above[1] + at_least[1]) / (2 * negatives), weights=positive)


def auprc(scores: ArrayLike, labels: ArrayLike, *, weights: ArrayLike | None = None) -> Array:
    """Average precision: Σ (R_n − R_{n−1}) P_n over distinct thresholds. NaN with no positive."""
    positive, _, at_least = _ranked(scores, labels, weights)
    precision = jnp.where(positive > 0, at_least[0] / jnp.sum(at_least, axis=0), 0)
    return jnp.average(precision, weights=positive)


def bootstrap(
    key: Array,
    metric: MetricFunction,
    probs: ArrayLike,
    labels: ArrayLike,
    *,
    groups: ArrayLike | None = None,
    resamples: int = 1024,
) -> Array:
    """`metric(probs, labels, weights=...)` on each of `resamples` resamples of the cases.

    Its quantiles are a percentile interval. One key gives the same resamples for any model, so
    the difference of two results is a paired bootstrap. Cases with the same number in `groups`
    (subjects, numbered from 0 without gaps) are drawn together.
    """
    scores, y = _checks.flat(probs, "probs"), _checks.flat(labels, "labels")
    if len(scores) != len(y):
        raise UajaxError(f"there are {len(scores)} probs and {len(y)} labels; give as many")
    kind = (np.asarray(labels) if _checks.is_known(y) else jnp.asarray(labels)).dtype
    if kind.kind in "iub":
        y = y.astype(kind)  # your metric may index by them
    group = None if groups is None else _checks.for_each(groups, "groups", y.shape[:1]).astype("i4")
    scores = _order_kept(scores) if metric in (auroc, auprc) else scores
    return _bootstrap(key, metric, scores, y, group, resamples)


@partial(jax.jit, static_argnames=("metric", "resamples"))
def _bootstrap(
    key: Array,
    metric: MetricFunction,
    probs: Array,
    labels: Array,
    groups: Array | None,
    resamples: int,
) -> Array:
    position = jnp.arange(len(labels))
    group = position if groups is None else groups
    size = jnp.max(group) + 1

    def one_resample(index: Array) -> Array:
        drawn = jax.random.randint(jax.random.fold_in(key, index), position.shape, 0, size)
        counts = jnp.zeros(position.shape).at[drawn].add(jnp.where(position < size, 1.0, 0.0))
        return metric(probs, labels, weights=counts[group])

    # Mapped resamples share one sort of the scores; the chunks bound memory.
    chunk = math.gcd(resamples, max(1, 2 ** int(math.log2(2**18 / position.size + 1))))
    return jax.lax.map(one_resample, jnp.arange(resamples), batch_size=chunk)
