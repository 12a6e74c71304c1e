"""What acting on a risk achieves, and whether its level and spread are right.

`scored` is [N, 2]: each row's risk, and the threshold at or above which it raises an alert.
Weights are [N, resamples].
"""

import numpy as np

from uajax.runs.measures.risks import mean, ratio

_NEWTON_STEPS = 12
_SETTLED = 0.01  # the error after a step is about its square
_EDGE, _FLAT = 1e-7, 1e-12


def _mean_among(values: np.ndarray, weights: np.ndarray, among: np.ndarray) -> np.ndarray:
    return ratio((values * among) @ weights, among @ weights)


def _alerts(scored: np.ndarray) -> np.ndarray:
    return (scored[:, 0] >= scored[:, 1]).astype(scored.dtype)


def sensitivity(scored: np.ndarray, labels: np.ndarray, *, weights: np.ndarray) -> np.ndarray:
    """The share of the positives that raise an alert."""
    return _mean_among(_alerts(scored), weights, labels)


def specificity(scored: np.ndarray, labels: np.ndarray, *, weights: np.ndarray) -> np.ndarray:
    """The share of the negatives that raise none."""
    return _mean_among(1 - _alerts(scored), weights, 1 - labels)


def ppv(scored: np.ndarray, labels: np.ndarray, *, weights: np.ndarray) -> np.ndarray:
    """The share of the alerts that are positives; NaN if there is none."""
    return _mean_among(labels, weights, _alerts(scored))


def net_benefit(scored: np.ndarray, labels: np.ndarray, *, weights: np.ndarray) -> np.ndarray:
    """(TP − FP · t / (1 − t)) / N, at the threshold t (Vickers and Elkin 2006)."""
    odds = scored[:, 1] / np.maximum(1 - scored[:, 1], _EDGE)
    return mean(_alerts(scored) * (labels - (1 - labels) * odds), weights)


def observed_expected(scored: np.ndarray, labels: np.ndarray, *, weights: np.ndarray) -> np.ndarray:
    """The number of positives over the sum of the risks."""
    return ratio(labels @ weights, scored[:, 0] @ weights)


def calibration_slope(scored: np.ndarray, labels: np.ndarray, *, weights: np.ndarray) -> np.ndarray:
    """b in the logistic regression of y on a + b · logit(risk) (Cox 1958)."""
    logits = _logits(scored)
    x = np.stack([np.ones_like(logits), logits - np.mean(logits)])
    return 1 + _logistic(x, logits, labels, weights)[1]


def calibration_intercept(
    scored: np.ndarray, labels: np.ndarray, *, weights: np.ndarray
) -> np.ndarray:
    """a in that regression with b held at 1, which is calibration in the large."""
    return _logistic(np.ones((1, len(scored))), _logits(scored), labels, weights)[0]


def _logits(scored: np.ndarray) -> np.ndarray:
    risks = np.clip(scored[:, 0].astype(float), _EDGE, 1 - _EDGE)
    return np.log(risks / (1 - risks))


def _logistic(x: np.ndarray, offset: np.ndarray, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The coefficients [K, resamples] of x [K, N] by Newton's method, from 0; NaN where the
    likelihood has no maximum."""
    found, size = np.zeros((len(x), weights.shape[1])), np.full(weights.shape[1], np.inf)
    for _ in range(_NEWTON_STEPS):
        if not (moving := np.flatnonzero(size > _SETTLED)).size:
            break
        counts = weights[:, moving]
        p = 0.5 + 0.5 * np.tanh((offset[:, None] + x.T @ found[:, moving]) / 2)
        slope = (x @ (counts * (y[:, None] - p))).T[:, :, None]
        bend = ((x[:, None] * x) @ (counts * p * (1 - p))).T
        is_flat = ~(np.linalg.det(np.nan_to_num(bend)) > _FLAT)
        bend[is_flat], slope[is_flat] = np.eye(len(x)), np.nan
        step = np.linalg.solve(bend, slope)[:, :, 0].T
        # A step that moves the logits by more than 2 or so can overshoot.
        size[moving] = np.sqrt(np.mean(x**2, axis=1) @ step**2)
        found[:, moving] += step / np.maximum(size[moving] / 2, 1)
    return np.where(size <= _SETTLED, found, np.nan)
