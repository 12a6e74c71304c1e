"""What alerts at each step mean for a whole stay: how many it gets, and how early."""

import warnings

import numpy as np

from uajax.runs.measures.shares import TAIL, share_interval

_RESAMPLES = 400
# Each figure's name and meaning for a reader.
BY_STAY = {
    "alerts_per_stay": ("Alerts per stay", "Steps in a row above the threshold are one alert."),
    "stays_found": ("Positive stays found", "The share of them with an alert at any time."),
    "lead_time": (
        "Lead time, hours",
        "The median time from a stay's first alert to its first positive label.",
    ),
}


def by_stay(
    case: np.ndarray, time: np.ndarray, alert: np.ndarray, labels: np.ndarray
) -> dict[str, np.ndarray]:
    """From rows sorted by case and time, a figure for each case that has any; NaN where undefined.

    Steps in a row that are all above the threshold are one alert. The lead time runs from the
    first alert to the first positive label, and is negative if the alert came later.

    Examples:
        >>> alert, labels = np.array([[1, 1, 0, 1], [0, 0, 1, 1]])
        >>> found = by_stay(np.zeros(4), np.arange(4), alert, labels)
        >>> {name: own.item() for name, own in found.items()}
        {'alerts_per_stay': 2.0, 'stays_found': 1.0, 'lead_time': 2.0}
    """
    _, first, stay = np.unique(case, return_index=True, return_inverse=True)
    alert = alert.astype(bool)
    before = np.r_[False, alert[:-1]]
    before[first] = False
    alerted, began = (
        np.fmin.reduceat(np.where(marks, time, np.nan), first) for marks in (alert, labels > 0)
    )
    return {
        "alerts_per_stay": np.bincount(stay, alert & ~before),
        "stays_found": np.where(np.isnan(began), np.nan, ~np.isnan(alerted)),
        "lead_time": began - alerted,
    }


def summarise_stays(
    seed: int, figures: dict[str, np.ndarray], subjects: np.ndarray
) -> dict[str, tuple[float, float, float]]:
    """Each figure's mean, or the lead time's median, with a 95% interval by subject."""
    rng, subject = np.random.default_rng(seed), np.unique(subjects, return_inverse=True)[1]
    count = subject.max() + 1

    def summary(weights: np.ndarray) -> list[float]:
        drawn = {name: np.repeat(column, weights[subject]) for name, column in figures.items()}
        return [(np.nanmedian if n == "lead_time" else np.nanmean)(v) for n, v in drawn.items()]

    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # undefined figures
        values = summary(np.ones(count, int))
        draws = (
            np.bincount(rng.integers(count, size=count), None, count) for _ in range(_RESAMPLES)
        )
        resampled = np.array(list(map(summary, draws))).T
        ends = np.nanquantile(resampled, [TAIL, 1 - TAIL], axis=1).T
        found = list(figures).index("stays_found")
        positive = len(np.unique(subject[~np.isnan(figures["stays_found"])]))
        ends[found] = share_interval(values[found], resampled[found], positive)
    return dict(zip(figures, map(tuple, np.c_[values, ends].tolist()), strict=True))
