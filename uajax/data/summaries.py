"""Each variable's history up to a prediction as a few numbers, for models that take a table."""

import numpy as np

from uajax.data.dataset import Dataset

SUMMARIES = 8  # of each variable
_MOST_CATEGORIES = 20


def summary_features(
    data: Dataset, case: np.ndarray, time: np.ndarray, variables: list[str], start: float
) -> np.ndarray:
    """[rows, 8 · variables], from the values of each row's case between `start` and its time: the
    last, first, mean, lowest and highest, the last less the mean, their number and the last one's
    age. NaN where there is none."""
    import pandas as pd

    rows, wanted = dict(zip(data.variables, data.rows_by_variable(), strict=True)), case + 1j * time
    table = np.full((len(case), len(variables), SUMMARIES), np.nan, np.float32)
    table[..., 6] = 0
    for number, name in enumerate(variables):
        events = data.events.where(rows.get(name, np.arange(0)))
        events = events.where(events.time >= start)
        if not len(events.case):
            continue
        events = events.where(np.lexsort((events.time, events.case)))
        by_case = pd.Series(events.value).groupby(events.case)
        count = by_case.cumcount().to_numpy() + 1
        mean = by_case.cumsum().to_numpy() / count
        so_far = [
            events.value,
            by_case.transform("first"),
            mean,
            by_case.cummin(),
            by_case.cummax(),
        ]
        so_far += [events.value - mean, np.log1p(count), events.time]
        # Complex numbers sort by one part, then the other.
        last = np.searchsorted(events.case + 1j * events.time, wanted, side="right") - 1
        seen = (last >= 0) & (events.case[last] == case)
        table[seen, number] = np.column_stack(so_far)[last[seen]]
    table[..., 7] = time[:, None] - table[..., 7]
    return table.reshape(len(case), -1)


def static_features(data: Dataset, like: Dataset, names: list[str]) -> np.ndarray:
    """[cases, any]: numbers as they are, and an indicator for each common category of `like`."""
    columns = [np.zeros((len(data), 0))]
    for name in names:
        column, known = data.static[name][:, None], like.static[name]
        if known.dtype.kind == "U":
            levels, counts = np.unique(known, return_counts=True)
            column = column == levels[np.argsort(-counts, kind="stable")[:_MOST_CATEGORIES]]
        columns.append(column)
    return np.hstack(columns, dtype=np.float32)
