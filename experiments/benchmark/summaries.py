"""Summaries of each variable's history up to a label, for the models that take a table."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from uajax.data import Dataset, Events


@dataclass(frozen=True)
class Summariser:
    """What the training data decides about the table.

    Attributes:
        variables: the series to summarise.
        categories: each descriptor's texts, or None if it is a number.
        end: the time at which a label for a whole case is predicted.
        windows: the lengths of a short and a long window, which end at the prediction.
    """

    variables: tuple[str, ...]
    categories: dict[str, np.ndarray | None]
    end: float
    windows: tuple[float, float]

    @classmethod
    def fit(cls, train: Dataset) -> "Summariser":
        """The windows are a sixth and half of a record or, for timed labels, 6 and 24 steps."""
        categories = {
            name: np.unique(column) if column.dtype.kind == "U" else None
            for name, column in train.static.items()
        }
        span = np.ptp(train.events.time)
        windows = (span / 6, span / 2)
        if train.timed is not None:
            step = np.median(np.diff(np.unique(train.timed.time)))
            windows = (6 * step, 24 * step)
        return cls(train.variables, categories, train.events.time.max(), windows)

    def __call__(self, data: Dataset, rows: np.ndarray | slice = np.s_[:]) -> np.ndarray:
        """A row for each of the data's labels, or for those at `rows`; NaN where unknown."""
        if data.timed is None:
            case, time = np.arange(len(data))[rows], np.full(len(data), self.end)[rows]
        else:
            case, time = data.timed.case[rows], data.timed.time[rows]
        columns = [time]
        for name, texts in self.categories.items():
            column = data.static[name][case]
            columns += [column] if texts is None else [column == text for text in texts]
        positions = dict(zip(data.variables, data.rows_by_variable(), strict=True))
        for name in self.variables:
            readings = data.events.where(positions.get(name, np.zeros(0, int)))
            with np.errstate(invalid="ignore", divide="ignore"):
                statistics = _statistics(readings, case, time, self.windows)
                columns += [statistic.astype(np.float32) for statistic in statistics]
        return np.array(columns, np.float32).T


def _statistics(
    readings: Events, case: np.ndarray, time: np.ndarray, windows: tuple[float, float]
) -> Iterator[np.ndarray]:
    """Fifteen summaries of one variable's readings, for each pair of a case and a time."""
    readings = readings.where(np.lexsort((readings.time, readings.case)))
    keys = readings.case + 1j * readings.time  # complex numbers sort by case, and then by time
    start = np.searchsorted(readings.case, case)
    stop, short_start, long_start = (
        np.searchsorted(keys, case + 1j * (time - back), side="right") for back in (0, *windows)
    )

    def latest(column: np.ndarray) -> np.ndarray:
        return np.where(stop > start, np.append(np.nan, column)[stop], np.nan)

    by_case = pd.Series(readings.value).groupby(readings.case)
    first_values = by_case.transform("first").to_numpy()
    first, last = latest(first_values), latest(readings.value)
    yield from (first, last, last - first, latest(by_case.cummin()), latest(by_case.cummax()))
    yield from (np.log1p(stop - start), time - latest(readings.time))

    # Values count from their case's first, and sums have extra digits, so that little cancels.
    x, t = readings.value - first_values, readings.time
    terms = np.pad([x, x**2, x**3, t, t**2, t * x], ((0, 0), (1, 0)))
    totals = np.cumsum(terms, axis=1, dtype=np.longdouble)

    def means(low: np.ndarray, high: np.ndarray, count: int = len(totals)) -> np.ndarray:
        return (totals[:count, high] - totals[:count, low]).astype(float) / (high - low)

    whole, recent = means(start, stop), means(long_start, stop)
    mean, square, cube = whole[:3]
    spread = np.sqrt(np.maximum(square - mean**2, 0))
    third_moment = cube - 3 * mean * spread**2 - mean**3
    skew = np.where((stop - start > 2) & (spread > 1e-6), third_moment / spread**3, np.nan)
    yield from (first + mean, spread, skew, _slope(whole))
    yield from (first + means(short_start, stop, 1)[0], first + recent[0], _slope(recent))
    yield recent[0] - means(start, long_start, 1)[0]


def _slope(means: np.ndarray) -> np.ndarray:
    """Of the least-squares line; NaN if the readings are all from one time."""
    x, _, _, t, t_squared, t_x = means
    variance = t_squared - t**2
    return np.where(variance > 1e-9 * (1 + t_squared), (t_x - t * x) / variance, np.nan)
