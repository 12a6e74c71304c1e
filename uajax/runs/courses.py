"""The course of each variable in each case, in the few numbers by which a reader knows it."""

from typing import NamedTuple

import numpy as np

from uajax.data.dataset import Events

_END = 0.25  # the share of a variable's span of time that counts as its early, or its late, part
_NOTABLE = 0.1  # of all that a variable's readings contribute


class Courses(NamedTuple):
    """Arrays of [cases, variables]. All but `number` are NaN where there is no reading.

    `early` and `late` are the means in the first and last quarter of the time that the readings
    span, and NaN if they span none.
    """

    number: np.ndarray
    mean: np.ndarray
    lowest: np.ndarray
    highest: np.ndarray
    last: np.ndarray
    early: np.ndarray
    late: np.ndarray

    @classmethod
    def of(cls, readings: Events, cases: int, variables: int) -> "Courses":
        """The readings may be in any order."""
        cell, size, value = _cells(readings, variables), cases * variables, readings.value
        progress = _progress(cell, readings.time, size)

        def mean(where: np.ndarray) -> np.ndarray:
            count, total = (np.bincount(cell[where], w, size) for w in (None, value[where]))
            return total / np.where(count > 0, count, np.nan)

        columns = (
            np.bincount(cell, minlength=size),
            mean(np.ones(len(cell), bool)),
            *_extremes(cell, value, size),
            mean(~(progress < 1)),
            mean(progress <= _END),
            mean(progress >= 1 - _END),
        )
        return cls(*(column.reshape(cases, variables) for column in columns))


def in_trend(
    readings: Events, contributions: np.ndarray, medians: np.ndarray, cases: int
) -> np.ndarray:
    """Which readings work only as the start of a trend.

    A model that has learnt that a falling value is bad scores late less early. A bad early value
    then lowers the risk, which says nothing by itself. Such early readings are known by pulling
    against what the same values do late in the record, and less strongly: an early episode that
    outweighs the late readings is a reason of its own.
    """
    cell, size = _cells(readings, len(medians)), cases * len(medians)
    progress = _progress(cell, readings.time, size)
    with_value = contributions * np.sign(readings.value - medians[readings.variable])
    late = np.bincount(cell, with_value * (progress >= 0.5), size)
    opposes = (progress < 0.5) & (with_value * late[cell] < 0)
    early, total = (np.bincount(cell, np.abs(contributions) * by, size) for by in (opposes, 1))
    return opposes & ((_NOTABLE * total < early) & (early < np.abs(late)))[cell]


def _cells(readings: Events, variables: int) -> np.ndarray:
    return readings.case.astype(np.int64) * variables + readings.variable


def _extremes(cell: np.ndarray, values: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
    (lowest, highest), values = np.full((2, size), np.nan), values.astype(float)
    np.fmin.at(lowest, cell, values)
    np.fmax.at(highest, cell, values)
    return lowest, highest


def _progress(cell: np.ndarray, time: np.ndarray, size: int) -> np.ndarray:
    """Each reading's time, from 0 at its cell's first to 1 at the last; NaN if those are one."""
    first, last = _extremes(cell, time, size)
    return (time - first[cell]) / np.where(last > first, last - first, np.nan)[cell]
