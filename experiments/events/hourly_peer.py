"""LightGBM for a label at each hour, from each variable's history up to that hour."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from experiments.boosting import boosted
from uajax.data import Dataset

_NEGATIVES = 0.08  # the share of negative hours that it trains on; neighbours add little but time


def _features(data: Dataset, variables: tuple[str, ...]) -> np.ndarray:
    """A row for each labelled hour, in the order of `data.timed`, of the training variables."""
    assert data.timed is not None
    index = pd.MultiIndex.from_arrays(data.timed[:2], names=["case", "hour"])
    grid = np.full((len(index), len(data.variables)), np.nan, np.float32)
    grid[index.get_indexer(pd.MultiIndex.from_arrays(data.events[:2])), data.events.variable] = (
        data.events.value
    )
    values = pd.DataFrame(grid, index, list(data.variables)).reindex(columns=list(variables))
    hour = data.timed.time[:, None].astype(np.float32)
    cases, count = values.groupby("case"), values.notna().groupby("case").cumsum()
    when = values * 0 + hour
    history = (values, cases.cumsum() / count, cases.cummin(), cases.cummax(), when)
    last, *rest, when = (part.groupby("case").ffill() for part in history)
    change = last - last.groupby("case").shift(6)
    static = [np.asarray(column, float)[data.timed.case] for column in data.static.values()]
    return np.column_stack([last, *rest, count, hour - when, change, hour, *static]).astype("f4")


def lightgbm(name: str, train: Callable[[], Dataset]) -> Callable[[Dataset], np.ndarray]:
    """Five models' mean probability at each labelled hour."""

    def table() -> tuple[np.ndarray, ...]:
        data = train()
        assert data.timed is not None
        y = data.timed.value
        kept = (y > 0) | (np.random.default_rng(0).random(len(y)) < _NEGATIVES)
        return _features(data, data.variables)[kept], y[kept].astype(int), data.timed.case[kept]

    predict = boosted(name, table, folds=5, shift=float(np.log(_NEGATIVES)))
    return lambda data: predict(_features(data, train().variables))
