"""Inputs that give the label away."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from uajax.data.dataset import Dataset
from uajax.data.labels import classes_of, label_columns

_LEAK_AUROC = 0.98
_LEAST_CASES = 10  # on each side of a comparison
_IGNORE = "If it is not known at prediction time, leave it out with --ignore"


class _Feature(NamedTuple):
    name: str
    how: str
    values: np.ndarray
    remedy: str = _IGNORE


def find_leaks(data: Dataset) -> list[str]:
    """A sentence for each input that predicts a label too well on its own."""
    targets = []
    for label, y in label_columns(data).items():
        if (levels := classes_of(y, data)) is None:
            targets.append((label, y, False))
        else:
            sides = levels[1:] if len(levels) == 2 else levels
            targets += [(label, np.where(np.isnan(y), np.nan, y == c), True) for c in sides]
    found: dict[tuple[str, str], str] = {}
    for name, how, values, remedy in _features(data) if targets else ():
        for label, y, is_class in targets:
            if (name, label) not in found and (evidence := _evidence(values, y, is_class)):
                found[name, label] = f"{name} may give {label} away: {how} {evidence}. {remedy}"
    return list(found.values())


def _features(data: Dataset) -> Iterator[_Feature]:
    """Each input as a number for each label: what is known of it by the label's time."""
    case, time, _, value = data.events
    if data.timed is not None:
        owner, when = data.timed.case, data.timed.time
    else:
        end = min(time.max(initial=0), data.reading.get("options", {}).get("window", np.inf))
        owner, when, length = np.arange(len(data)), np.full(len(data), end), np.zeros(len(data))
        np.maximum.at(length, case, time.clip(max=end))
        remedy = "Use the same hours of every case, with --window"
        yield _Feature("A record's length", "it", length, remedy)
    for name, column in data.static.items():
        if column.dtype.kind == "U":
            for level in np.unique(column):
                yield _Feature(name, f"being {level or 'unknown'}", (column == level)[owner] * 1.0)
        else:
            yield _Feature(name, "its value", column[owner])
            yield _Feature(name, "its presence", ~np.isnan(column[owner]) * 1.0)
    wanted = owner + 1j * when  # complex numbers sort by one part, then the other
    for name, own in zip(data.variables, data.rows_by_variable(), strict=True):
        if len(own) >= _LEAST_CASES:
            own = own[np.lexsort((time[own], case[own]))]
            last = own[np.searchsorted(case[own] + 1j * time[own], wanted, side="right") - 1]
            seen = (case[last] == owner) & (time[last] <= when)
            yield _Feature(name, "its last value", np.where(seen, value[last], np.nan))
            yield _Feature(name, "its presence", seen * 1.0)


def _ranks(values: np.ndarray) -> np.ndarray:
    _, index, counts = np.unique(values, return_inverse=True, return_counts=True)
    return (np.cumsum(counts) - (counts - 1) / 2)[index]


def _evidence(feature: np.ndarray, y: np.ndarray, is_class: bool) -> str | None:
    known = ~np.isnan(feature) & ~np.isnan(y)
    feature, y = feature[known], y[known]
    if len(y) < 2 * _LEAST_CASES or np.ptp(feature) == 0 or np.ptp(y) == 0:
        return None
    is_flag = np.all((feature == 0) | (feature == 1))
    if not is_class:
        if is_flag:  # two values cannot follow the ranks of many
            return None
        rho = abs(np.corrcoef(_ranks(feature), _ranks(y))[0, 1])
        return f"has rank correlation {rho:.3f} with it" if rho >= _LEAK_AUROC else None
    rare = y == (y.mean() <= 0.5)
    if rare.sum() < _LEAST_CASES:
        return None
    score = feature if is_flag else _ranks(feature) / len(y)
    # AUROC is a half plus the gap between the classes' mean ranks; a flag needs no sorting.
    auroc = 0.5 + abs(score[rare].mean() - score[~rare].mean()) / (2 if is_flag else 1)
    if auroc >= _LEAK_AUROC:
        return f"alone has AUROC {auroc:.3f}"
    # A death code that only some of the dead have gives them away, whatever its AUROC.
    marked = rare[feature == 1]
    if (
        is_flag
        and len(marked) >= _LEAST_CASES
        and marked.all()
        and rare.mean() ** len(marked) < 1e-6
    ):
        return f"always goes with one class, {len(marked)} times"
    return None
