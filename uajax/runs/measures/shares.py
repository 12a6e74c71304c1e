"""Intervals of a share that hold among few subjects, and at 0 and 1, where percentiles do not."""

import numpy as np
from numpy.typing import ArrayLike

TAIL = 0.025  # beyond each end of an interval


def clopper_pearson(share: ArrayLike, cases: ArrayLike, tail: float = TAIL) -> np.ndarray:
    """The two ends, for a share of so many independent cases, which need be no whole number.

    Examples:
        >>> clopper_pearson(1.0, 5).round(3).tolist()
        [0.478, 1.0]
    """
    from scipy.special import betaincinv

    hits, misses = np.multiply(cases, share), np.multiply(cases, np.subtract(1, share))
    low, high = betaincinv(hits, misses + 1, tail), betaincinv(hits + 1, misses, 1 - tail)
    return np.array([np.where(hits == 0, 0, low), np.where(misses == 0, 1, high)])


def share_interval(
    share: float, resampled: np.ndarray, subjects: int, widening: float = 1.0
) -> np.ndarray:
    """Clopper and Pearson's, for as many independent cases as would vary like the `resampled`
    shares. If those do not vary, the cases are the `subjects` that it is a share of."""
    share, variance = float(np.clip(share, 0, 1)), np.nanvar(resampled, dtype=float)
    cases = share * (1 - share) / variance if variance > 1e-12 and 0 < share < 1 else subjects
    return clopper_pearson(share, cases / widening**2)
