"""Figures with intervals that count both the choice of test cases and the seed."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.stats import binomtest

from uajax import metrics
from uajax.runs.outcomes.binary import Binary
from uajax.runs.scoring import score

RESAMPLES = 512
Metric = Callable[..., Array]
HEADLINE: dict[str, Metric] = {
    "AUROC": metrics.auroc,
    "AUPRC": metrics.auprc,
    "NLL": metrics.negative_log_likelihood,
    "ECE": metrics.expected_calibration_error,
}


@dataclass(frozen=True)
class Estimate:
    """A figure and its bootstrap resamples. Arithmetic on two of them is paired."""

    value: float
    resamples: np.ndarray
    ends: tuple[float, float] | None = None  # where percentiles would not cover

    def __sub__(self, other: "Estimate") -> "Estimate":
        return Estimate(self.value - other.value, self.resamples - other.resamples)

    def __truediv__(self, other: "Estimate") -> "Estimate":
        return Estimate(self.value / other.value, self.resamples / other.resamples)

    def to_json(self) -> list[float]:
        """The figure and its 95% interval."""
        ends = self.ends or np.nanquantile(self.resamples, [0.025, 0.975])
        return [round(float(number), 5) for number in (self.value, *ends)]


def average(estimates: Sequence[Estimate]) -> Estimate:
    """The mean of several figures."""
    resamples = np.mean([estimate.resamples for estimate in estimates], axis=0)
    return Estimate(float(np.mean([estimate.value for estimate in estimates])), resamples)


def estimate(metric: Metric, scores: Any, targets: Any = None, *, groups: Any = None) -> Estimate:
    """The mean over seeds of `metric(scores[seed], targets)`; targets may differ by seed too.

    Cases and seeds are both resampled, the same way for every model.
    """
    scores = np.atleast_2d(np.asarray(scores, np.float32))
    targets = np.broadcast_to(np.asarray(1 if targets is None else targets, "f4"), scores.shape)
    key = jax.random.key(0, impl="philox4x32")
    values, draws = [], []
    for pair in zip(scores, targets, strict=True):
        values.append(_compiled(metric)(*pair))
        draws.append(metrics.bootstrap(key, metric, *pair, groups=groups, resamples=RESAMPLES))
    seeds = np.random.default_rng(0).integers(len(scores), size=(len(scores), RESAMPLES))
    resamples = np.take_along_axis(np.array(draws), seeds, axis=0).mean(axis=0)
    if metric is not metrics.expected_calibration_error:
        return Estimate(float(np.mean(values)), resamples)
    # Resampling's noise can only raise it.
    resamples = np.maximum(resamples - resamples.mean() + np.mean(values), 0)
    subjects = np.arange(scores.shape[1]) if groups is None else groups
    ends = [
        score(key, Binary(), ("ece",), *pair, subjects, resamples=RESAMPLES)[1][0]
        for pair in zip(scores, targets, strict=True)
    ]
    return Estimate(float(np.mean(values)), resamples, tuple(np.mean(ends, axis=0)))


@cache
def _compiled(metric: Metric) -> Metric:
    return jax.jit(metric)


def mean(values: Array, counts: Array, *, weights: Any = 1.0) -> Array:
    """The mean of `values`, each counted `counts` times, as a metric for `estimate`."""
    return jnp.average(values, weights=counts * weights)


def proportion(hits: np.ndarray) -> Estimate:
    """The share of independent cases that are hits. Wilson's interval has a width even at 0."""
    low, high = binomtest(int(hits.sum()), len(hits)).proportion_ci(method="wilson")
    return Estimate(float(hits.mean()), np.empty(0), (low, high))


def share(hits: np.ndarray, among: np.ndarray, case: np.ndarray) -> Estimate:
    """The share of hits among the chosen items, each of which belongs to a `case`."""
    counts, sums = (np.bincount(case.ravel(), own.ravel()) for own in (among, hits & among))
    return estimate(mean, sums / np.maximum(counts, 1), counts)


def aurc(scores: Array, errors: Array, *, weights: Any = None) -> Array:
    """The area under the risk-coverage curve, as a metric for `estimate`."""
    order = jnp.argsort(scores)
    counts = jnp.ones_like(scores) if weights is None else weights[order]
    risk = jnp.cumsum(counts * errors[order]) / jnp.maximum(jnp.cumsum(counts), 1)
    return jnp.average(risk, weights=counts)


def detection(clean: Any, faulty: Any) -> Estimate:
    """The AUROC with which a score [seeds, N] tells the same cases with and without a fault."""
    cases = np.shape(clean)[-1]
    scores, is_faulty = np.concatenate([clean, faulty], axis=-1), np.repeat([0, 1], cases)
    return estimate(metrics.auroc, scores, is_faulty, groups=np.tile(np.arange(cases), 2))
