"""Labels as numbers, whatever they were written as."""

import numpy as np

from uajax.data.dataset import Dataset
from uajax.data.text import is_missing

TRUTH = {"true": 1.0, "false": 0.0, "yes": 1.0, "no": 0.0}
_MOST_CLASSES = 20


def is_unknown_class(text: str) -> bool:
    """Whether a label's text spells "no value". None is a class, as in none, mild and severe."""
    return text.casefold() == "unknown" or (is_missing(text) and text.casefold() != "none")


def number_classes(
    texts: np.ndarray, *, named: bool = False, all_known: bool = False
) -> tuple[np.ndarray, tuple[str, ...]]:
    """Texts as class numbers, NaN where unknown, and the sorted classes.

    Yes and no are 1 and 0, and have no classes, unless the labels are known to be `named`.
    With `all_known`, no text means unknown.
    """
    levels, index = np.unique(np.char.strip(texts), return_inverse=True)
    known = [str(level) for level in levels if all_known or not is_unknown_class(level)]
    truth = {**TRUTH, "1": 1.0, "0": 0.0, "none": np.nan}
    is_truth = not named and all(level.casefold() in truth for level in known)
    classes = () if is_truth else tuple(known)
    number = {level: i if classes else truth[level.casefold()] for i, level in enumerate(known)}
    values = np.array([number.get(level, np.nan) for level in levels], float)
    return values[index].reshape(texts.shape), classes


def label_columns(data: Dataset) -> dict[str, np.ndarray]:
    """Each label's values by its name, for each case or each labelled step."""
    y = data.labels if data.timed is None else data.timed.value
    if y is None or y.ndim == 1:
        return {} if y is None else {data.task: y}
    return dict(zip(data.label_names or map(str, range(y.shape[1])), y.T, strict=True))


def event_names(data: Dataset) -> tuple[str, ...]:
    """What the labels 0 and 1 stand for in a time to an event, whose file may have used others."""
    event = data.reading.get("options", {}).get("event", "1")
    return () if data.durations is None else ("censored", f"{event} (the event)")


def is_real(data: Dataset) -> bool:
    """Whether the labels are declared to be real numbers, whatever values they happen to have."""
    return bool(data.reading.get("label", {}).get("type") == "real")


def classes_of(y: np.ndarray, data: Dataset) -> np.ndarray | None:
    """The distinct values of one of the data's labels, or None if it is a real number."""
    levels = np.unique(y[~np.isnan(y)])
    are_few = len(levels) <= _MOST_CLASSES and not (levels % 1).any() and not is_real(data)
    return levels if data.classes or are_few else None
