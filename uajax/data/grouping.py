"""Inputs that move together. A model can trade their effects against each other almost freely, so
only the sum of their contributions is well known."""

from collections.abc import Sequence

import numpy as np

from uajax.data.dataset import Dataset
from uajax.data.descriptors import known
from uajax.data.scaling import mean_ranks

TOGETHER = 0.5  # the least mean rank correlation, in size, between two halves of a group
_CAUTION = 3.0  # standard errors, so that chance joins nothing in a small cohort
_FEWEST_ROWS, _MOST_ROWS, _MOST_VARIABLES = 20, 5_000, 300
_FEW_CATEGORIES = 10
_OFTEN_MISSING = (0.1, 0.9)  # the shares of rows between which a variable's absence says something


def find_groups(data: Dataset, names: Sequence[str], period: float | None) -> list[list[str]]:
    """The groups of two or more among these inputs, by average linkage.

    A variable counts by its mean in a case, or in each `period` of so many hours. One that has a
    single value, as a code has, counts by how often it was recorded. One that is often missing
    also counts by whether it was measured, and a pair is as close as the closest of these.
    """
    columns = _columns(data, set(names), period)
    if len(columns) < 2:
        return []
    is_series = np.isin(list(columns), data.variables)
    distance = 1 - _closeness(np.column_stack(list(columns.values())), is_series)
    distance[_of_one_series(list(columns))] = 0
    inputs = list(columns)
    groups = ([inputs[i] for i in group] for group in _average_linkage(distance, 1 - TOGETHER))
    return sorted(sorted(group) for group in groups if len(group) > 1)


def _average_linkage(distance: np.ndarray, limit: float) -> list[list[int]]:
    """Join the two nearest groups until none are within the limit.

    SciPy has this, but takes longer to import than all the rest of the preprocessing does to run.
    """
    distance = distance + np.diag(np.full(len(distance), np.inf))
    near = np.flatnonzero(distance.min(axis=1) <= limit)
    distance, groups = distance[np.ix_(near, near)], [[index] for index in near.tolist()]
    while distance.min(initial=np.inf) <= limit:
        a, b = divmod(int(distance.argmin()), len(near))
        sizes = len(groups[a]), len(groups[b])
        distance[a] = distance[:, a] = np.average(distance[[a, b]], axis=0, weights=sizes)
        distance[b] = distance[:, b] = np.inf
        groups[a], groups[b] = groups[a] + groups[b], []
    return groups


def group_numbers(names: Sequence[str], groups: Sequence[Sequence[str]]) -> np.ndarray:
    """Each input's group, numbered from 0. An input that is in none has one of its own."""
    joined = {name: -1 - g for g, group in enumerate(groups) for name in group}
    keys = [joined.get(name, k) for k, name in enumerate(names)]
    return np.unique(keys, return_inverse=True)[1].astype(np.int32)


def _columns(data: Dataset, names: set[str], period: float | None) -> dict[str, np.ndarray]:
    """Each input's number in each row, NaN where it is unknown."""
    case, time, _, value = data.events
    periods = np.zeros(len(case), int) if period is None else (time // period).astype(int)
    span = np.ptp(periods) + 1
    keys, row = np.unique(case * span + periods - periods.min(), return_inverse=True)
    kept = np.random.default_rng(0).permutation(len(keys))[:_MOST_ROWS]

    series = zip(data.variables, data.rows_by_variable(), strict=True)
    wanted = [(name, rows) for name, rows in series if name in names and len(rows)]
    columns = {}
    for name, rows in sorted(wanted, key=lambda pair: -len(pair[1]))[:_MOST_VARIABLES]:
        count, total = (np.bincount(row[rows], w, len(keys))[kept] for w in (None, value[rows]))
        mean = np.where(count > 0, total / np.maximum(count, 1), np.nan)
        columns[name] = mean if np.ptp(value[rows]) else count.astype(float)
    for name, column in data.static.items():
        levels, number = np.unique(column, return_inverse=True)
        if name in names and (column.dtype.kind != "U" or known(levels).sum() == 2):
            columns[name] = np.where(known(column), number, np.nan)[keys[kept] // span]
    return columns


def _of_one_series(names: list[str]) -> np.ndarray:
    """The pairs that are categories of a series with few, as "rhythm=sinus" and "rhythm=AF" are."""
    series = np.array([name.partition("=")[0] if "=" in name else "" for name in names])
    same = (series[:, None] == series) & (series != "")
    return same & (same.sum(axis=1) <= _FEW_CATEGORIES)


def _closeness(table: np.ndarray, is_series: np.ndarray) -> np.ndarray:
    """Of each pair of columns, from 0 to 1."""
    count, missing, (fewest, most) = table.shape[1], np.isnan(table), _OFTEN_MISSING
    gappy = np.flatnonzero(is_series & (fewest < missing.mean(0)) & (missing.mean(0) < most))
    sizes = _sure_correlations(np.c_[table, missing[:, gappy]])
    # Sick patients get more of every test, so being ordered together must be closer to count.
    sizes[count:, count:] **= 2
    closeness, column = np.zeros((count, count)), np.r_[:count, gappy]
    np.maximum.at(closeness, np.ix_(column, column), sizes)
    return closeness


def _sure_correlations(table: np.ndarray) -> np.ndarray:
    """A lower bound on the size of each pair's rank correlation, in the rows that have both."""
    has, ranks = ~np.isnan(table), np.zeros(table.shape)
    for column, known_rows in enumerate(has.T):
        values = table[known_rows, column]
        ranks[known_rows, column] = mean_ranks(values) - (len(values) + 1) / 2
    counted = has.astype(float)
    rows, sums = counted.T @ counted, ranks.T @ counted
    spread = rows * ((ranks**2).T @ counted) - sums**2
    covariance, scale = rows * (ranks.T @ ranks) - sums * sums.T, np.sqrt(spread * spread.T)
    correlation = np.abs(covariance) / np.where(scale > 0, scale, np.inf)
    error = 1 / np.sqrt(np.maximum(rows - 3, 1))  # of Fisher's z
    bound = np.tanh(np.arctanh(correlation.clip(max=0.999)) - _CAUTION * error)
    return np.where(rows >= _FEWEST_ROWS, bound.clip(0), 0)
