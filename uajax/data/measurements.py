"""From a dataset to padded `Measurements` of raw values."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from uajax.data.dataset import Dataset, Events, renumbered
from uajax.data.descriptors import known
from uajax.errors import UajaxError, name_some
from uajax.types import Batch, Measurements

MOST_SLOTS = 2**29  # of `to_batch`, whose arrays then take 7 GB


class Series(NamedTuple):
    """Events sorted into a series for each case and variable, by time and then by value.

    `variable` is in the model's numbering.
    """

    events: Events
    first: np.ndarray  # where each series begins
    length: np.ndarray

    @classmethod
    def of(cls, data: Dataset, names: Sequence[str], used: np.ndarray | bool = True) -> "Series":
        """The `used` events of the variables that have these names."""
        numbers = {name: number for number, name in enumerate(names)}
        variable = np.array([numbers.get(name, -1) for name in data.variables], np.int32)
        events = data.events._replace(variable=variable[data.events.variable])
        source = np.flatnonzero(used & (events.variable >= 0))
        series = events.case.astype(np.int64) * len(names) + events.variable
        source = source[np.argsort(series[source], kind="stable")]
        series, events = series[source], events.where(source)
        # Most series come in order, so only the others are sorted by time and value.
        (_, time, _, value), is_next = events, series[1:] == series[:-1]
        falls = (time[1:] < time[:-1]) | ((time[1:] == time[:-1]) & (value[1:] < value[:-1]))
        again = np.flatnonzero(np.isin(series, series[1:][falls & is_next]))
        order = again[np.lexsort((value[again], time[again], series[again]))]
        for column in events.columns:
            column[again] = column[order]
        first = np.flatnonzero(np.diff(series, prepend=-1))
        return cls(events, first, np.diff(first, append=len(source)))

    def spread(self, values: np.ndarray) -> np.ndarray:
        """One value for each series, repeated for its events."""
        return np.repeat(values, self.length)

    def medians(self) -> Events:
        """Each series' first event, with the series' median as its value."""
        medians = np.empty(len(self.first))
        for length in np.unique(self.length):  # short rows sort far faster than one long array
            alike = self.length == length
            values = np.sort(self.events.value[self.first[alike, None] + np.arange(length)])
            medians[alike] = (values[:, (length - 1) // 2] + values[:, length // 2]) / 2
        return self.events.where(self.first)._replace(value=medians)


def padded(
    columns: Sequence[np.ndarray], counts: np.ndarray
) -> tuple[list[np.ndarray], np.ndarray]:
    """Columns that hold `counts` entries for each case in turn, as arrays with a row for each case;
    and their mask. Padding is NaN, or 0 among whole numbers."""
    mask, arrays = np.arange(counts.max(initial=1)) < counts[:, None], []
    for column in columns:
        is_real = column.dtype.kind == "f"
        shape = (*mask.shape, *column.shape[1:])
        arrays.append(np.full(shape, np.nan, "f4") if is_real else np.zeros(shape, column.dtype))
        arrays[-1][mask] = column
    return arrays, mask


def measurement_columns(events: Events) -> list[np.ndarray]:
    """The fields of `Measurements`, flat."""
    largest = np.finfo(np.float32).max
    columns = [events.time, events.variable.astype(np.int32), events.value.clip(-largest, largest)]
    return columns if events.error is None else [*columns, events.error]


def static_columns(data: Dataset, categories: Mapping[str, Sequence[str]]) -> np.ndarray | None:
    """[N, S]: a column for each input that has no categories, and an indicator for each category of
    the others. What is unknown, or of another category, is NaN."""
    columns = []
    for name, texts in categories.items():
        column = data.static.get(name, np.full(len(data), "" if texts else np.nan))
        if (column.dtype.kind == "U") != bool(texts) and known(column).any():
            was = "a category" if texts else "a number"
            raise UajaxError(f"{name} was {was} in training; give it so here", path=data.source)
        if texts:
            marks = column.astype(str)[:, None] == np.array(texts)
            columns.append(np.where(marks.any(axis=1, keepdims=True), marks, np.nan))
        else:
            columns.append(np.where(known(column), column, np.nan).astype(float)[:, None])
    return np.concatenate(columns, axis=1).astype(np.float32) if columns else None


def to_batch(dataset: Dataset, like: Dataset | None = None) -> Batch:
    """A dataset as the `Batch` that `EventAttention` takes, with raw values and nothing fitted.

    Its x is `Measurements`, whose times are hours and whose variables are numbered as in
    `like.variables`. `static` has a column for each number and an indicator for each category.
    Timed labels have an axis of steps, and `times` says when each is.

    Args:
        dataset: the cases.
        like: the training data, whose variables, static inputs and classes the batch is to have.
            By default they are the dataset's own.

    Examples:
        >>> from uajax.data import simulate
        >>> batch = to_batch(simulate(5)[0])
        >>> batch.x.value.shape == batch.mask.shape, batch.y.shape
        (True, (5,))
    """
    like = dataset if like is None else like
    events = Series.of(dataset, like.variables).events
    if dataset.events.value.size and not events.value.size:
        message = f"has none of the variables of `like` ({name_some(like.variables)}); rename them"
        raise UajaxError(message, path=dataset.source)
    counts = np.bincount(events.case, minlength=len(dataset))
    if len(dataset) * (longest := int(counts.max(initial=1))) > MOST_SLOTS:
        raise UajaxError(
            f"{len(dataset):,} cases of up to {longest:,} measurements are too many to pad alike; "
            "give the dataset to uajax.train, which pads each only to cases of its own length",
            path=dataset.source,
        )
    x, mask = padded(measurement_columns(events), counts)
    categories: dict[str, list[str]] = {
        name: np.unique(column[known(column)]).tolist() if column.dtype.kind == "U" else []
        for name, column in like.static.items()
        if known(column).any()
    }
    batch = Batch(Measurements(*x), mask=mask, static=static_columns(dataset, categories))
    y = dataset.labels
    if dataset.timed is not None:
        counts = np.bincount(dataset.timed.case, minlength=len(dataset))
        columns = [column.astype(float) for column in dataset.timed[1:]]
        (times, y), _ = padded(columns, counts)
        batch = batch._replace(times=times)
    if y is not None:
        y = _in_classes_of(like, dataset, y).astype(np.float32)
        batch = batch._replace(y=y, label_mask=~np.isnan(y) if np.isnan(y).any() else None)
    if dataset.subjects is not None:
        batch = batch._replace(subjects=np.unique(dataset.subjects, return_inverse=True)[1])
    return batch._replace(weights=None if dataset.weights is None else dataset.weights.astype("f4"))


def _in_classes_of(like: Dataset, dataset: Dataset, labels: np.ndarray) -> np.ndarray:
    if dataset.classes == like.classes or not (dataset.classes and like.classes):
        return labels
    if new := [name for name in dataset.classes if name not in like.classes]:
        message = f"has the class {new[0]!r}, which `like` has not; recode the labels"
        raise UajaxError(message, path=dataset.source)
    return renumbered(labels, [*map(like.classes.index, dataset.classes)])
