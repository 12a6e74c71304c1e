"""Labels as numbers, whatever they were written as."""

import re

import numpy as np

from uajax.data.dataset import Dataset
from uajax.data.text import is_missing

TRUTH = {"true": 1.0, "false": 0.0, "yes": 1.0, "no": 0.0}
MOST_CAUSES = 20
_MOST_CLASSES = 20
_SIGNS = (("n", "y"), ("f", "t"), ("-", "+"))
_EVENT = re.compile(
    r"die[ds]?|dead|deaths?|deceased|expired?|fatal|mortality|events?|cases?|fail(ed|ure)?|yes|true"
    r"|pos(itive)?|present|abnormal|sick|diseased?|malignant|poor|bad|(relaps|recurr|progress)\w*"
)
_NO_EVENT = re.compile(
    r"alive|live[ds]?|living|surviv\w*|censor\w*|discharged?|home|recover\w*|cured|healthy|well"
    r"|controls?|false|neg(ative)?|absent|normal|benign|good|stable|remission|ok|none"
)
_NOT = {"no", "non", "not", "never", "without", "free"}


def positive_class(first: str, second: str) -> str | None:
    """Of two classes the one that is the event, if their words or numbers settle it.

    Examples:
        >>> positive_class("Died", "Survived"), positive_class("Non-survivor", "Survivor")
        ('Died', 'Non-survivor')
        >>> positive_class("no sepsis", "sepsis"), positive_class("ab", "c")
        ('sepsis', None)
    """
    pair = first, second
    for negative, positive in _SIGNS:
        if {first.casefold(), second.casefold()} == {negative, positive}:
            return first if first.casefold() == positive else second
    if all(re.fullmatch(r"-?\d+(\.\d*)?", text) for text in pair):
        return max(pair, key=float)
    return None if _sense(first) == _sense(second) else max(pair, key=_sense)


def _sense(text: str) -> int:
    """1 if its words say that the event came, -1 if that it did not, and else 0."""
    words = re.findall(r"[a-z]+", re.sub(r"^non(?=surviv|fatal|event)", "non ", text.casefold()))
    sense = any(map(_EVENT.fullmatch, words)) - any(map(_NO_EVENT.fullmatch, words))
    return sense if _NOT.isdisjoint(words) else -sense or -1


def is_unknown_class(text: str) -> bool:
    """Whether a label's text spells "no value". None is a class, as in none, mild and severe."""
    return text.casefold() == "unknown" or (is_missing(text) and text.casefold() != "none")


def number_classes(
    texts: np.ndarray, *, named: bool = False, all_known: bool = False
) -> tuple[np.ndarray, tuple[str, ...]]:
    """Texts as class numbers, NaN where unknown, and the classes: sorted, or of two the event last.

    Yes and no are 1 and 0, and have no classes, unless the labels are known to be `named`.
    With `all_known`, no text means unknown.
    """
    levels, index = np.unique(np.char.strip(texts), return_inverse=True)
    known = [str(level) for level in levels if all_known or not is_unknown_class(level)]
    truth = {**TRUTH, "1": 1.0, "0": 0.0, "none": np.nan}
    is_truth = not named and all(level.casefold() in truth for level in known)
    if len(known) == 2 and positive_class(*known) == known[0]:
        known.reverse()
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
    """What the labels 0 to K stand for in a time to an event, whose file may have used others."""
    if data.durations is None:
        return ()
    chief, *others = data.causes or ("1",)
    return "censored", f"{chief} (the event)", *(f"{cause} (competing)" for cause in others)


def is_real(data: Dataset) -> bool:
    """Whether the labels are declared to be real numbers, whatever values they happen to have."""
    return bool(data.reading.get("label", {}).get("type") == "real")


def classes_of(y: np.ndarray, data: Dataset) -> np.ndarray | None:
    """The distinct values of one of the data's labels, or None if it is a real number."""
    levels = np.unique(y[~np.isnan(y)])
    are_few = len(levels) <= _MOST_CLASSES and not (levels % 1).any() and not is_real(data)
    return levels if data.classes or are_few else None
