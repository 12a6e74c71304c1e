"""Summary features of a stay, for the peers that take a table."""

from functools import cache

import numpy as np

from experiments.common import physionet
from uajax.data import Dataset

_CATEGORIES = {"Gender": "01", "ICUType": "1234"}


def summary_features(data: Dataset) -> np.ndarray:
    """Rows for these stays of sets A and B, NaN where unknown. Nothing here is fitted."""
    ids, table = _all_stays(data.task)
    return table[np.searchsorted(ids, data.ids)]


@cache
def _all_stays(task: str) -> tuple[np.ndarray, np.ndarray]:
    sets = [physionet(name, task) for name in "ab"]
    assert sets[0].variables == sets[1].variables
    ids = np.concatenate([data.ids for data in sets])
    order = np.argsort(ids)
    return ids[order], np.concatenate([summarise(data) for data in sets])[order]


def summarise(data: Dataset) -> np.ndarray:
    """Thirteen statistics of each variable, and the descriptors."""
    events = data.events.where(np.argsort(data.events.time, kind="stable"))
    shape = (len(data), len(data.variables))
    cell, value, size = (
        np.ravel_multi_index((events.case, events.variable), shape),
        events.value,
        np.prod(shape),
    )

    def mean(values: np.ndarray, where: np.ndarray | slice = np.s_[:]) -> np.ndarray:
        with np.errstate(invalid="ignore"):
            return np.bincount(cell[where], values[where], size) / np.bincount(
                cell[where], None, size
            )

    def extreme(ufunc: np.ufunc, values: np.ndarray) -> np.ndarray:
        result = np.full(size, np.nan)
        ufunc.at(result, cell, values)
        return result

    position = np.arange(len(value), dtype=float)
    first, last = (mean(value, position == extreme(f, position)[cell]) for f in (np.fmin, np.fmax))
    early, late = mean(value, events.time < 24), mean(value, events.time >= 24)
    statistics = [
        *(first, last, last - first, extreme(np.fmin, value), extreme(np.fmax, value)),
        *(mean(value), early, late, late - early, mean(value, events.time >= 40)),
        np.sqrt(mean((value - mean(value)[cell]) ** 2)),
        np.log1p(np.bincount(cell, None, size)),
        np.nan_to_num(extreme(np.fmax, events.time)),
    ]
    columns = [statistic.reshape(shape) for statistic in statistics]
    for name, column in data.static.items():
        is_category = name in _CATEGORIES
        columns.append(
            column[:, None] == list(_CATEGORIES[name]) if is_category else column[:, None]
        )
    return np.concatenate(columns, axis=1, dtype=np.float32)
