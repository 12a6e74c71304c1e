"""The options of `read`, and their checks."""

import math
from collections.abc import Mapping
from numbers import Real
from typing import Any

from uajax.errors import UajaxError

NAMED_ROLES = ("subject", "id", "time", "variable", "value", "start", "end", "prediction")
HOURS_IN = {"seconds": 1 / 3600, "minutes": 1 / 60, "hours": 1.0, "days": 24.0, "weeks": 168.0}
HOURS_IN |= {"months": 365.25 * 2, "years": 365.25 * 24}
LISTS = ("ignore", "keep", "categorical", "missing")
_HOURS = ("window", "max_gap", "min_stay", "landmark")
_CHOICES: dict[str, tuple[Any, ...]] = {
    "time_unit": tuple(HOURS_IN),
    "decimal": (".", ","),
    **dict.fromkeys(["day_first", "per_step", "case_sensitive"], (True, False)),
}
NAMES = (
    "task",
    "duration",
    "event",
    *(f"{role}_column" for role in NAMED_ROLES),
    *LISTS,
    *_CHOICES,
    *_HOURS,
)


def split_names(names: Any) -> list[str]:
    """Names given as a list, or as text with commas."""
    items = (
        names.split(",")
        if isinstance(names, str)
        else [names]
        if isinstance(names, Real)
        else names
    )
    return [name for item in items or () if (name := str(item).strip())]


def checked(options: Mapping[str, Any]) -> dict[str, Any]:
    """Those that are set, as plain JSON."""
    return {name: _checked(name, value) for name, value in options.items() if value is not None}


def check_choice(name: str, value: Any, choices: tuple[Any, ...]) -> Any:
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
        if not is_number or (value == 0 and name not in ("min_stay", "landmark")):
            unit = "in the unit of the durations" if name == "landmark" else "of hours"
            raise UajaxError(f"{name} is {value!r}; give a positive number {unit}")
        return float(value)
    if isinstance(value, Mapping):
        value = [f"{key}={item}" for key, item in value.items()]
    if name in LISTS:
        return split_names(value)
    return ",".join(map(str, value)) if isinstance(value, list | tuple) else str(value)
