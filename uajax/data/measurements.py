"""From a dataset to a flat list of measurements, each with the cues that its σ is judged from."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from uajax.data.dataset import Dataset, Events
from uajax.data.scaling import Scale
from uajax.types import CUES

_FARTHEST = 8.0  # a level; about 750 times the usual reach
_RARE = 0.005
_MARGIN = 0.5
_FEW_VALUES = 8


class Habit(NamedTuple):
    """How a variable behaves within a training case.

    Attributes:
        jump: the mean change of level from one reading to the next.
        low: a case whose median value lies below this is unlike the training cases.
        high: likewise above.
    """

    jump: float
    low: float
    high: float


class Series(NamedTuple):
    """Events sorted into a series for each case and variable, by time and then by value.

    `variable` is in the model's numbering.
    """

    events: Events
    first: np.ndarray  # where each series begins
    length: np.ndarray

    @classmethod
    def of(cls, data: Dataset, names: Mapping[str, object], used: np.ndarray) -> "Series":
        """The `used` events of the variables that have these names."""
        numbers = {name: number for number, name in enumerate(names)}
        variable = np.array([numbers.get(name, -1) for name in data.variables], np.int32)
        events = data.events._replace(variable=variable[data.events.variable])
        source = np.flatnonzero(used & (events.variable >= 0))
        series = events.case.astype(np.int64) * len(names) + events.variable
        source = source[np.argsort(series[source], kind="stable")]
        # Most series come in order, so only the others are sorted by all three keys.
        series, time, value = series[source], events.time[source], events.value[source]
        falls = (np.diff(time) < 0) | ((np.diff(time) == 0) & (np.diff(value) < 0))
        again = np.flatnonzero(np.isin(series, series[1:][falls & (np.diff(series) == 0)]))
        source[again] = source[again][np.lexsort((value[again], time[again], series[again]))]
        first = np.flatnonzero(np.diff(series, prepend=-1))
        return cls(events.where(source), first, np.diff(first, append=len(source)))

    def spread(self, values: np.ndarray) -> np.ndarray:
        """One value for each series, repeated for its events."""
        return np.repeat(values, self.length)

    def medians(self) -> np.ndarray:
        """Each series' median value."""
        value = self.events.value
        order = np.argsort(value)
        order = order[_stable_order(self.spread(np.arange(len(self.first)))[order])]
        middle = self.first + (self.length - 1) // 2, self.first + self.length // 2
        return (value[order[middle[0]]] + value[order[middle[1]]]) / 2


def _stable_order(keys: np.ndarray) -> np.ndarray:
    """A stable `argsort` of keys below 2³¹. NumPy's plain sort is vectorised, and far faster."""
    return np.sort(keys.astype(np.int64) << 32 | np.arange(len(keys))) & 2**32 - 1


def _reach(variable: np.ndarray, scales: Mapping[str, Scale]) -> tuple[np.ndarray, ...]:
    """Each event's variable's median, and the usual reach below and above it."""
    low, middle, high = np.array([scale[2:] for scale in scales.values()]).T
    least = np.where(high > low, (high - low) / 8, 1.0)
    sides = middle, np.maximum(middle - low, least), np.maximum(high - middle, least)
    return tuple(side[variable] for side in sides)


def to_level(events: Events, scales: Mapping[str, Scale]) -> np.ndarray:
    """Values on a scale that is linear in the usual range and logarithmic far outside it."""
    middle, below, above = _reach(events.variable, scales)
    distance = (events.value - middle) / np.where(events.value > middle, above, below)
    return np.arcsinh(2 * distance).clip(-_FARTHEST, _FARTHEST).astype(np.float32)


def from_level(level: np.ndarray, variable: np.ndarray, scales: Mapping[str, Scale]) -> np.ndarray:
    """The inverse of `to_level`."""
    middle, below, above = _reach(variable, scales)
    return middle + np.sinh(level) / 2 * np.where(level > 0, above, below)


def to_score(events: Events, scales: Mapping[str, Scale]) -> np.ndarray:
    """Each value's score u."""
    score = np.empty(len(events.value), np.float32)
    for scale, rows in zip(scales.values(), events.rows_by_variable(len(scales)), strict=True):
        score[rows] = scale.score(events.value[rows])
    return score


def is_listed(events: Events, scales: Mapping[str, Scale]) -> np.ndarray:
    """Whether each value is one of the few that its variable takes."""
    listed = np.zeros(len(events.value), bool)
    for number, scale in enumerate(scales.values()):
        if len(scale.knots) <= _FEW_VALUES:
            rows = np.flatnonzero(events.variable == number)
            listed[rows] = np.isin(events.value[rows], scale.knots)
    return listed


def fit_habits(series: Series, scales: Mapping[str, Scale]) -> list[Habit]:
    """Each variable's habit among these training series."""
    variable, count = series.events.variable, len(scales)
    change = np.abs(np.diff(to_level(series.events, scales), prepend=0))
    change[series.first] = 0
    pairs = np.bincount(variable[series.first], series.length - 1, count)
    jumps = (np.bincount(variable, change, count) + 0.5) / (pairs + 1)
    medians = series.events.where(series.first)._replace(value=series.medians())
    habits = []
    for jump, scale, rows in zip(
        jumps, scales.values(), medians.rows_by_variable(count), strict=True
    ):
        own = _without_placeholders(medians.value[rows]) if rows.size else [scale.middle]
        low, high = np.quantile(own, [_RARE, 1 - _RARE])
        low, high = min(low, scale.low), max(high, scale.high)
        below, above = (
            max(_MARGIN * side, (high - low) / 8)
            for side in (scale.middle - low, high - scale.middle)
        )
        habits.append(Habit(max(float(jump), 0.05), float(low - below), float(high + above)))
    return habits


def _without_placeholders(medians: np.ndarray) -> np.ndarray:
    """One far value that many cases share, such as 0 for a closed line, would hide a wrong unit."""
    low, middle, high = np.quantile(medians, [0.025, 0.5, 0.975])
    is_far = (medians < middle - 3 * (middle - low)) | (medians > middle + 3 * (high - middle))
    values, counts = np.unique(medians[is_far & (low < middle < high)], return_counts=True)
    return medians[~np.isin(medians, values[counts > max(_RARE * len(medians) / 2, 2)])]


def cues(
    series: Series,
    level: np.ndarray,
    score: np.ndarray,
    time: np.ndarray,
    jump: np.ndarray,
    *,
    causal: bool,
) -> np.ndarray:
    """[M, CUES]. If `causal`, a reading is compared only with those before it."""
    place = np.arange(len(level))
    rank, length = place - series.spread(series.first), series.spread(series.length)
    jump = jump.astype(np.float32)[series.events.variable]
    total = np.cumsum(level, dtype=float)
    begun = series.spread(total[series.first] - level[series.first])
    others = rank if causal else length - 1
    so_far = total if causal else series.spread(total[series.first + series.length - 1])
    usual = np.where(others > 0, (so_far - begun - level) / np.maximum(others, 1), level)

    def against(offset: int) -> np.ndarray:
        has = (rank + offset >= 0) & (rank + offset < (rank if causal else length))
        return np.arcsinh((level - np.roll(level, -offset)) / jump) * has

    result = np.empty((CUES, len(level)), np.float32)
    result[:2] = level, score
    result[2:6] = [against(offset) for offset in (-2, -1, 1, 2)]
    result[6] = np.arcsinh((level - usual) / jump)
    result[7] = 2 / (1 + others)
    result[8] = 2 * np.sqrt(np.diff(time, prepend=0).clip(0, 1) * (rank > 0))
    return np.ascontiguousarray(result.T)
