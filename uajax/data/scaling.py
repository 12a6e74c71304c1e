"""Monotone maps from a variable's own unit to a common scale."""

from statistics import NormalDist
from typing import NamedTuple

import numpy as np

_LEVELS = np.array([NormalDist().cdf(z) for z in np.linspace(-2.9, 2.9, 59)])
_CLIP = 5.0


class Scale(NamedTuple):
    """A piecewise-linear map through (knots, scores), flat beyond them, and the usual range."""

    knots: list[float]
    scores: list[float]
    low: float
    high: float

    @classmethod
    def fit(cls, values: np.ndarray, *, ranks: bool) -> "Scale":
        """To normal scores by rank, which outliers cannot move, or else to clipped z-scores."""
        values = np.sort(values)
        low, high = np.quantile(values, [0.01, 0.99]).tolist()
        if ranks:
            knots = np.unique(np.quantile(values, _LEVELS, method="nearest"))
            rank = np.searchsorted(values, knots, "left") + np.searchsorted(values, knots, "right")
            shares = np.clip(rank / (2 * len(values)), _LEVELS[0], _LEVELS[-1])
            return cls(knots.tolist(), [NormalDist().inv_cdf(s) for s in shares], low, high)
        mean, reach = float(values.mean()), _CLIP * (float(values.std()) or 1.0)
        return cls([mean - reach, mean + reach], [-_CLIP, _CLIP], low, high)

    def score(self, values: np.ndarray) -> np.ndarray:
        """The values on the common scale."""
        return np.interp(values, self.knots, self.scores)

    def excess(self, values: np.ndarray) -> np.ndarray:
        """How far the values lie outside the usual range, on a log scale from 0 to 3."""
        unit = (self.high - self.low) / 8 or abs(self.high) or 1.0
        outside = np.maximum(np.maximum(self.low - values, values - self.high), 0)
        return np.minimum(np.log1p(outside / unit), 3.0)
