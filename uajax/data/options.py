"""The options of `read`, and their checks."""

import math
import re
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any, TypeVar

import numpy as np

from uajax.data.text import LARGEST
from uajax.errors import UajaxError

Time = TypeVar("Time", float, np.ndarray)
_FOUND_BY_NAME = ("subject", "id", "time", "variable", "value", "start", "end", "prediction")
NAMED_ROLES = (*_FOUND_BY_NAME, "unit", "error")
HOURS_IN = {"seconds": 1 / 3600, "minutes": 1 / 60, "hours": 1.0, "days": 24.0, "weeks": 168.0}
HOURS_IN |= {"months": 365.25 * 2, "years": 365.25 * 24}
LISTS = ("ignore", "keep", "categorical", "missing", "rename", "convert", "allow_leak")
_HOURS = ("window", "max_gap", "min_stay")
_CHOICES: dict[str, tuple[str | bool, ...]] = {
    "time_unit": tuple(HOURS_IN),
    "origin": ("zero", "first", "entry"),
    "decimal": (".", ","),
    **dict.fromkeys(["day_first", "per_step", "case_sensitive"], (True, False)),
}
NAMES = (
    "task",
    "duration",
    "columns",
    "code_modifiers",
    "event",
    "censored",
    "entry",
    "landmark",
    *(f"{role}_column" for role in NAMED_ROLES),
    *LISTS,
    *_CHOICES,
    *_HOURS,
)
_NUMBER = r"(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?"
_CONVERSION = re.compile(rf"([+-]?{_NUMBER})([+-]{_NUMBER})?")


def to_hours(times: Time, unit: str) -> Time:
    """Times in a unit of `HOURS_IN`, such as a dataset's `time_unit`, as hours.

    Examples:
        >>> to_hours(1.5, "days"), from_hours(36.0, "days")
        (36.0, 1.5)
    """
    scale = HOURS_IN[unit]
    return times * scale if scale >= 1 else times / round(1 / scale)  # 1 / 60 is not exact


def from_hours(hours: Time, unit: str) -> Time:
    """Hours as times in a unit of `HOURS_IN`."""
    scale = HOURS_IN[unit]
    return hours / scale if scale >= 1 else hours * round(1 / scale)


def split_names(names: Any) -> list[str]:
    """Names given as a list, or as text with commas."""
    if isinstance(names, str | Real):
        names = str(names).split(",")
    return [name for item in names or () if (name := str(item).strip())]


def checked(options: Mapping[str, Any]) -> dict[str, Any]:
    """Those that are set, as plain JSON."""
    return {name: _checked(name, value) for name, value in options.items() if value is not None}


def added(saved: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    """Checked options, where a later list adds to a saved one and any other replaces it."""
    both = saved.keys() & given.keys() & {*LISTS}
    lists = {n: [*(item for item in saved[n] if item not in given[n]), *given[n]] for n in both}
    return {**saved, **given, **lists}


def conversion(text: str) -> tuple[float, float]:
    """The factor and the offset that `2.8` or `1.8+32` states."""
    found = _CONVERSION.fullmatch(text.replace(" ", ""))
    factor, offset = map(float, found.groups("0")) if found else (0.0, 0.0)
    if not (0 < abs(factor) < LARGEST and abs(offset) < LARGEST):
        raise UajaxError(f"convert has {text!r}; give a factor and any offset, as 2.8 or 1.8+32")
    return factor, offset


def check_choice(name: str, value: object, choices: Sequence[object]) -> object:
    """The value, if it is one of the choices."""
    if value not in choices:
        raise UajaxError(f"{name} is {value!r}; choose one of {choices}")
    return choices[choices.index(value)]


def _checked(name: str, value: Any) -> Any:
    if name not in NAMES:
        raise UajaxError(f"{name} is not an option of read; choose from {', '.join(NAMES)}")
    if name in _CHOICES:
        return check_choice(name, value, _CHOICES[name])
    if name in _HOURS:
        is_number = isinstance(value, Real) and 0 <= float(value) < math.inf
        if not is_number or (value == 0 and name != "min_stay"):
            raise UajaxError(f"{name} is {value!r}; give a positive number of hours")
        return float(value)
    if name == "landmark":
        return _checked_landmarks(value)
    if isinstance(value, Mapping):
        value = [f"{key}={item}" for key, item in value.items()]
    if name in ("rename", "convert"):
        return [_checked_pair(name, item) for item in split_names(value)]
    if name in LISTS:
        return split_names(value)
    return ",".join(map(str, value)) if isinstance(value, list | tuple) else str(value)


def _checked_landmarks(value: Any) -> float | list[float] | str:
    items = split_names(list(value) if isinstance(value, np.ndarray) else value)
    if items == ["visits"]:
        return "visits"
    are_times = (re.fullmatch(_NUMBER, item) and float(item) < LARGEST for item in items)
    if not (items and all(are_times)):
        raise UajaxError(
            f"landmark is {value!r}; give times of at least 0 in the unit of the durations, as 2 "
            "or 1,2,3, or the word visits"
        )
    times = sorted(set(map(float, items)))
    return times if times[1:] else times[0]


def _checked_pair(option: str, item: str) -> str:
    name, _, target = (part.strip() for part in item.rpartition("="))
    if not (name and target):
        form = "OLD=NEW" if option == "rename" else "NAME=FACTOR"
        raise UajaxError(f"{option} has {item!r}; write {form}, and leave out a name's commas")
    if option == "convert":
        conversion(target)
    return f"{name}={target}"
