"""Monotone maps from a variable's own unit to a common scale."""

from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from uajax.data.dataset import Dataset
from uajax.errors import warn

_LEVELS = np.array([NormalDist().cdf(z) for z in np.linspace(-2.9, 2.9, 59)])
_CLIP = 5.0
_MARGIN = 1.25


class Scale(NamedTuple):
    """A piecewise-linear map through (knots, scores), flat beyond them, and the values'
    2.5, 50 and 97.5% quantiles."""

    knots: list[float]
    scores: list[float]
    low: float
    middle: float
    high: float

    @classmethod
    def fit(cls, values: np.ndarray, *, ranks: bool) -> "Scale":
        """To normal scores by rank, which outliers cannot move, or else to clipped z-scores."""
        values = np.sort(np.where(np.abs(values) < 1e-200, 0, values))  # or a slope overflows
        if ranks and values[0] == values[-1]:  # as for each of thousands of codes
            only = float(values[0])
            return cls([only], [0.0], only, only, only)
        usual = np.quantile(values, [0.025, 0.5, 0.975]).tolist()
        if ranks:
            knots = np.unique(values[np.round(_LEVELS * (len(values) - 1)).astype(int)])
            rank = np.searchsorted(values, knots, "left") + np.searchsorted(values, knots, "right")
            shares = np.clip(rank / (2 * len(values)), _LEVELS[0], _LEVELS[-1])
            return cls(knots.tolist(), [NormalDist().inv_cdf(s) for s in shares], *usual)
        mean, reach = float(values.mean()), _CLIP * (float(values.std()) or 1.0)
        return cls([mean - reach, mean + reach], [-_CLIP, _CLIP], *usual)

    def score(self, values: np.ndarray) -> np.ndarray:
        """The values on the common scale."""
        return np.interp(values, self.knots, self.scores)

    def excess(self, values: np.ndarray) -> np.ndarray:
        """How far the values lie outside the usual range, on a log scale from 0 to 6.

        Each side has its own yardstick, since laboratory values have a long tail on one.
        """
        reach = np.where(values > self.middle, self.high - self.middle, self.middle - self.low)
        reach = np.maximum(reach, (self.high - self.low) / 8 or 1.0)
        beyond = np.maximum(np.abs(values - self.middle) / reach - _MARGIN, 0)
        return np.minimum(4 * np.log1p(2 * beyond), 6.0)


def mean_ranks(values: np.ndarray) -> np.ndarray:
    """Ranks from 1, in which equal values share their mean."""
    _, index, counts = np.unique(values, return_inverse=True, return_counts=True)
    return (np.cumsum(counts) - (counts - 1) / 2)[index]


def fit_scales(
    data: Dataset, *, ranks: bool, most: int | None
) -> tuple[dict[str, Scale], list[float]]:
    """The scales of the `most` variables that the most cases have, and those shares of cases."""
    rows = data.rows_by_variable()
    cases = np.array([len(np.unique(data.events.case[at])) for at in rows])
    kept = np.sort(np.argsort(-cases, kind="stable")[: np.count_nonzero(cases)][:most])
    if len(kept) < np.count_nonzero(cases):
        warn(
            f"{data.source}: kept the {most} of {np.count_nonzero(cases)} variables that the most "
            "cases have; raise --max-variables to use more"
        )
    scales = {data.variables[v]: Scale.fit(data.events.value[rows[v]], ranks=ranks) for v in kept}
    return scales, (cases[kept] / len(data)).tolist()
