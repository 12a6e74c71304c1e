"""Temperature scaling and split conformal prediction. These fit on the host, in float64."""

import math
from fractions import Fraction

import numpy as np
from numpy.typing import ArrayLike

from uajax import _checks
from uajax.errors import UajaxError

__all__ = [
    "conformal_intervals",
    "conformal_quantile",
    "conformal_sets",
    "fit_conformal",
    "fit_intervals",
    "fit_temperature",
]

_LOG_TEMPERATURES = np.linspace(-math.log(100), math.log(100), 21)


def fit_temperature(logits: ArrayLike, labels: ArrayLike, *, sampled: bool = False) -> float:
    """The T in [0.01, 100] that minimises the NLL of softmax(logits / T) (Guo et al. 2017).

    Args:
        logits: [N] for a binary outcome, or [N, C].
        labels: [N].
        sampled: the logits have a leading axis of Monte-Carlo samples. Each sample is scaled
            and the probabilities are then averaged, as `predict(temperature=T)` does.

    Examples:
        >>> round(fit_temperature([2.0] * 10, [1] * 8 + [0] * 2), 4)  # 2 / ln 4
        1.4427
    """
    from scipy.optimize import minimize_scalar
    from scipy.special import log_softmax, logsumexp

    z = _checks.flat(logits, "logits", 1 + sampled).astype(float)
    z = z if sampled else z[None]
    z = np.stack([np.zeros_like(z), z], axis=-1) if z.ndim == 2 else z
    if z.ndim != 3 or not np.isfinite(z).all():
        raise UajaxError("logits must be finite, and [N] or [N, C] after any sample axis")
    y = _checks.class_labels(labels, z.shape[1:2], z.shape[2]).astype(int)

    def nll(log_t: float) -> float:
        log_p = log_softmax(z / math.exp(log_t), axis=-1)[:, np.arange(len(y)), y]
        return float(-np.mean(logsumexp(log_p, axis=0)))

    # A mixture's NLL can have several minima, so a grid comes before the line search.
    best = int(np.argmin([nll(log_t) for log_t in _LOG_TEMPERATURES]))
    around = _LOG_TEMPERATURES[max(best - 1, 0) : best + 2]
    found = minimize_scalar(nll, bounds=(around[0], around[-1]), options={"xatol": 1e-8}).x
    return math.exp(min(0.0, found, key=nll))


def fit_line(logits: np.ndarray, labels: np.ndarray) -> tuple[float, float]:
    """The slope and shift of sampled binary logits [K, N] whose mean probability fits best.

    A N(0, 0.3²) prior on the shift and on the slope's logarithm steadies it on few cases.
    """
    from scipy.optimize import minimize
    from scipy.special import log_expit, logsumexp

    z, sign = np.asarray(logits, float), 2.0 * labels - 1

    def loss(line: np.ndarray) -> float:
        fit = logsumexp(log_expit(sign * (np.exp(line[0]) * z + line[1])), axis=0).sum()
        return (line @ line / (2 * 0.3**2) - fit) / len(sign)

    log_slope, shift = minimize(loss, np.zeros(2), bounds=[(-2, 2), (-5, 5)]).x
    return math.exp(log_slope), float(shift)


def conformal_quantile(scores: ArrayLike, alpha: float) -> float:
    """The ⌈(n + 1)(1 − α)⌉-th smallest of n scores; infinite if there are too few.

    A new exchangeable score is at most this with probability at least 1 − α.

    Examples:
        >>> conformal_quantile(range(1, 40), 0.1), conformal_quantile([1, 2, 3, 4], 0.1)
        (36.0, inf)
    """
    ordered = np.sort(_checks.numbers(scores, "scores").astype(float), axis=None)
    if not 0 < alpha < 1:
        raise UajaxError(f"alpha is {alpha}; it must lie between 0 and 1")
    if np.isnan(ordered).any():
        raise UajaxError("a score is NaN; leave out the cases whose label or prediction is unknown")
    # In floats, (n + 1)(1 − α) can land just above a whole number and be rounded up.
    exact = Fraction(float(alpha)).limit_denominator(10**6)
    rank = max(math.ceil((len(ordered) + 1) * (1 - exact)), 1)
    return float(ordered[rank - 1]) if rank <= len(ordered) else math.inf


def fit_conformal(
    probs: ArrayLike, labels: ArrayLike, alpha: float, *, by_class: bool = False
) -> np.ndarray:
    """Each class's threshold on the score 1 − p, from cases that nothing else was fitted on.

    The sets hold the true class with probability at least 1 − α over all cases or, `by_class`,
    within each class. `probs` is [N] or [N, C].
    """
    scores = _nonconformity(probs)
    y = _checks.class_labels(labels, scores.shape[:1], scores.shape[1]).astype(int)
    of_truth = scores[np.arange(len(y)), y]
    groups = [of_truth[y == c] if by_class else of_truth for c in range(scores.shape[1])]
    return np.array([conformal_quantile(group, alpha) for group in groups])


def conformal_sets(probs: ArrayLike, thresholds: ArrayLike) -> np.ndarray:
    """[N, C], True for the classes in each case's set."""
    scores = _nonconformity(probs)
    return scores <= _checks.for_each(thresholds, "thresholds", scores.shape[1:], or_one=True)


def fit_intervals(
    mean: ArrayLike,
    scale: ArrayLike,
    labels: ArrayLike,
    alpha: float,
    *,
    bounds: ArrayLike = (-np.inf, np.inf),
) -> np.ndarray:
    """The ends of a real outcome's intervals, in scales from the mean, then the `bounds` at which
    they are cut. Each end misses at most α / 2; a label beyond a bound counts as missed there.

    Examples:
        >>> fit_intervals(0, 2, np.arange(-10, 29), 0.1).tolist()
        [-4.5, 13.5, -inf, inf]
    """
    y, (floor, ceiling) = _checks.flat(labels, "labels").astype(float), np.asarray(bounds, float)
    z = y - _checks.for_each(mean, "mean", y.shape, or_one=True)
    z /= _checks.for_each(scale, "scale", y.shape, or_one=True)
    z = np.where(y < floor, -np.inf, np.where(y > ceiling, np.inf, z))
    ends = -conformal_quantile(-z, alpha / 2), conformal_quantile(z, alpha / 2)
    return np.array([*ends, floor, ceiling])


def conformal_intervals(mean: ArrayLike, scale: ArrayLike, thresholds: ArrayLike) -> np.ndarray:
    """[N, 2], each case's lowest and highest value."""
    ends, bounds = np.split(np.asarray(thresholds), 2)
    middle = _checks.flat(mean, "mean")
    width = _checks.for_each(scale, "scale", middle.shape, or_one=True)
    return np.clip(middle[..., None] + width[..., None] * ends, *bounds)


def _nonconformity(probs: ArrayLike) -> np.ndarray:
    p = _checks.probabilities(probs).astype(float)
    return np.stack([p, 1 - p], axis=1) if p.ndim == 1 else 1 - p
