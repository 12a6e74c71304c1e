"""Arrays of shape [cases, steps, variables] as a dataset."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from uajax.data.dataset import Dataset, Events, TimedLabels
from uajax.data.labels import MOST_CAUSES, number_classes
from uajax.data.text import LARGEST
from uajax.errors import UajaxError


def from_arrays(
    x: ArrayLike,
    y: ArrayLike | None = None,
    *,
    variables: Sequence[str] | None = None,
    times: ArrayLike | None = None,
    errors: ArrayLike | None = None,
    ids: ArrayLike | None = None,
    subjects: ArrayLike | None = None,
    static: Mapping[str, ArrayLike] | None = None,
    per_step: bool | None = None,
    durations: ArrayLike | None = None,
    entries: ArrayLike | None = None,
    task: str = "outcome",
    source: str = "the arrays",
) -> Dataset:
    """A dataset with the cases and variables of `x`, in their order.

    Args:
        x: [N, T, F], NaN where nothing was measured.
        y: [N] or [N, 1]; [N, L] for several labels; [N, T] or [N, T, L] for each step. Numbers
            with NaN where unknown, booleans or text.
        variables: F names; by default x00, x01 and so on.
        times: [T] or [N, T], in hours; by default 0 to T - 1.
        errors: each value's known standard error, in its unit, with NaN where it is unknown:
            [N, T, F], or a shape that broadcasts to that.
        ids: N unique ids; by default 0 to N - 1.
        subjects: whom each case belongs to.
        static: N numbers or texts for each descriptor.
        per_step: whether `y` is for each step; by default, whether its second axis has length T.
        durations: [N], for a time to event: the hours that each case was followed after its last
            step. `y` is then 0 if it was censored, and else the number of its cause, from 1.
        entries: [N], with delayed entry: the hour from which each case was at risk.
        task: what the labels mean.
        source: what messages call the data.

    Examples:
        >>> data = from_arrays([[[1.0, np.nan], [2.0, 5.0]]], ["yes"])
        >>> data.variables, len(data.events.value), data.labels
        (('x00', 'x01'), 3, array([1.]))
    """
    values = _numbers(x, "x", source)
    if values.ndim != 3 or not values.size:
        raise UajaxError(f"x has shape {values.shape}; give [cases, steps, variables]", path=source)
    cases, steps, width = values.shape
    clock = _numbers(np.arange(steps) if times is None else times, "times", source)
    if clock.shape not in ((steps,), (cases, steps)) or np.isnan(clock).any():
        raise UajaxError(f"times must be {steps} numbers, or that many for each case", path=source)
    clock = np.broadcast_to(clock, (cases, steps))
    case, step, variable = np.nonzero(~np.isnan(values))
    measured = values[case, step, variable]
    error = None if errors is None else _errors(errors, values.shape, source)[case, step, variable]
    names = _numbered("x", width) if variables is None else variables
    notes = [f"{source}: {cases} cases of {steps} steps and {width} variables."]
    notes += ["Steps are taken to be an hour apart."] if times is None else []
    labels = {} if y is None else _labels(y, clock, per_step, source)
    if durations is not None:
        codes = np.zeros(0) if labels.get("classes") else labels.get("labels", np.zeros(0))
        labels |= _followed(durations, entries, codes, cases, source)
    elif entries is not None:
        raise UajaxError("entries are for a time to event; give durations too", path=source)
    notes += ["There is a label for each step."] if "timed" in labels else []
    return Dataset(
        ids=_names(np.arange(cases) if ids is None else ids, cases, "ids", source),
        variables=tuple(_names(names, width, "variables", source).tolist()),
        events=Events(case.astype("i4"), clock[case, step], variable.astype("i4"), measured, error),
        static={name: _static(c, cases, name, source) for name, c in (static or {}).items()},
        subjects=None if subjects is None else _ids(subjects, cases, "subjects", source),
        task=task,
        source=source,
        reading={"format": "arrays", "options": {}, "by_position": True},
        notes=tuple(notes),
        **labels,
    )


def _errors(errors: ArrayLike, shape: tuple[int, ...], source: str) -> np.ndarray:
    found = _numbers(errors, "errors", source)
    if (found < 0).any():
        raise UajaxError("errors must be at least 0; write NaN if one is unknown", path=source)
    try:
        return np.broadcast_to(found, shape)
    except ValueError as error:
        message = f"errors has shape {found.shape}; give that of x, {shape}"
        raise UajaxError(message, path=source) from error


def _labels(y: ArrayLike, clock: np.ndarray, per_step: bool | None, source: str) -> dict[str, Any]:
    cases, steps = clock.shape
    classes: tuple[str, ...] = ()
    if _is_text(y):
        value, classes = number_classes(_texts(y))
    else:
        value = _numbers(y, "y", source)
    if per_step is None:
        per_step = value.ndim == 3 or (steps > 1 and value.shape[1:] == (steps,))
    leading = (cases, steps) if per_step else (cases,)
    if value.shape[: len(leading)] != leading or value.ndim > len(leading) + 1 or not value.size:
        raise UajaxError(
            f"y has shape {value.shape}; give [{cases}] or [{cases}, labels], or "
            f"[{cases}, {steps}] for a label at each step",
            path=source,
        )
    value = value.reshape(np.prod(leading), -1)
    count = value.shape[1]
    if count > 1 and classes:
        raise UajaxError("several labels must each be 0 or 1, not text", path=source)
    names = {"classes": classes, "label_names": _numbered("y", count) if count > 1 else ()}
    known = ~np.isnan(value).all(axis=1)
    value = value if count > 1 else value[:, 0]
    if not per_step:
        return {"labels": value, **names}
    case, time = np.repeat(np.arange(cases, dtype=np.int32), steps), clock.ravel()
    order = np.lexsort((time, case))
    order = order[known[order]]
    return {"timed": TimedLabels(case[order], time[order], value[order]), **names}


def _followed(
    durations: ArrayLike, entries: ArrayLike | None, y: np.ndarray, cases: int, source: str
) -> dict[str, Any]:
    ends = _sized(_numbers(durations, "durations", source), cases, "durations", source, float)
    codes = y[~np.isnan(y)]
    are_causes = np.isin(codes, range(MOST_CAUSES + 1)).all()
    if y.shape != ends.shape or (ends < 0).any() or not are_causes:
        raise UajaxError(
            "durations must be at least 0, each with a y of 0 for censored, or its cause's number",
            path=source,
        )
    starts = None
    if entries is not None:
        starts = _sized(_numbers(entries, "entries", source), cases, "entries", source, float)
        if not np.all((starts >= 0) & ~(starts > ends)):
            raise UajaxError("each of entries must lie between 0 and its duration", path=source)
    return {
        "durations": ends,
        "entries": starts,
        "labels": np.where(np.isnan(ends), np.nan, y),
        "causes": tuple(str(k + 1) for k in range(int(codes.max(initial=1)))),
    }


def _numbered(prefix: str, count: int) -> tuple[str, ...]:
    digits = max(2, len(str(count - 1)))
    return tuple(f"{prefix}{index:0{digits}}" for index in range(count))


def _is_text(column: ArrayLike) -> bool:
    try:
        array = np.asarray(column)
    except ValueError:
        return False  # ragged, which `_numbers` reports
    kind = array.dtype.kind
    return kind in "US" or (kind == "O" and any(isinstance(cell, str) for cell in array.flat))


def _texts(column: ArrayLike) -> np.ndarray:
    """With "" for None, NaN and pandas' NA."""
    cells = np.asarray(column)
    texts = cells.astype(str)
    is_none = np.vectorize(lambda cell: cell is None, otypes=[bool])(cells)
    return np.where(is_none | np.isin(texts, ["nan", "<NA>"]), "", texts)


def _numbers(array: ArrayLike, name: str, source: str) -> np.ndarray:
    try:
        if np.iscomplexobj(array):
            raise TypeError("it is complex")
        values = np.ma.filled(np.ma.asarray(array).astype(float), np.nan)
    except (TypeError, ValueError) as error:
        raise UajaxError(
            f"{name} is not an array of real numbers ({error}); pad short cases with NaN",
            path=source,
        ) from error
    if (huge := np.argwhere(np.abs(values) > LARGEST)).size:
        raise UajaxError(
            f"{name}{huge[0].tolist()} is infinite or too large; write NaN if it is unknown",
            path=source,
        )
    return values


def _sized(column: ArrayLike, size: int, name: str, source: str, kind: type = str) -> np.ndarray:
    array = np.asarray(column)
    if array.shape != (size,):
        raise UajaxError(f"{name} has shape {array.shape}; give {size} values", path=source)
    return array.astype(kind)


def _ids(column: ArrayLike, size: int, name: str, source: str) -> np.ndarray:
    array = np.asarray(column)
    if array.dtype.kind == "f" and (np.abs(array) >= 2 ** (np.finfo(array.dtype).nmant + 1)).any():
        message = f"{name} are floats that have lost digits; give them as text or integers"
        raise UajaxError(message, path=source)
    return _sized(array, size, name, source)


def _names(column: ArrayLike, size: int, name: str, source: str) -> np.ndarray:
    names = _ids(column, size, name, source)
    if len(np.unique(names)) < size:
        raise UajaxError(f"some {name} occur twice; give each once", path=source)
    return names


def _static(column: Any, size: int, name: str, source: str) -> np.ndarray:
    if str(getattr(column, "dtype", "")) == "category":  # of pandas, whatever its values are
        column = np.asarray(column.astype(object), object)
    elif not _is_text(column):
        return _sized(_numbers(column, name, source), size, name, source, float)
    return _sized(_texts(column), size, name, source)
