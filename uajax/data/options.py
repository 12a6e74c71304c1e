"""What a reader was told, what a saved run suggests, and what the reader then understood."""

import math
from collections.abc import Iterable, Mapping
from numbers import Real
from typing import Any

from uajax.data.text import fold_variable
from uajax.errors import UajaxError

COLUMNS = tuple(
    f"{role}_column" for role in ("id", "subject", "time", "variable", "value", "start")
)
HOURS_IN = {"seconds": 1 / 3600, "minutes": 1 / 60, "hours": 1.0, "days": 24.0, "weeks": 168.0}
LISTS = ("ignore", "categorical")
_CHOICES = {
    "time_unit": tuple(HOURS_IN),
    "decimal": (".", ","),
    "day_first": (True, False),
    "per_step": (True, False),
}
_NAMES = ("task", *COLUMNS, *LISTS, *_CHOICES, "window", "max_gap")


class Options:
    """The options of one reading.

    Attributes:
        given: what the caller asked for.
        saved: the options of `like`, which are defaults where they apply.
        kept: what a later reading needs to read other data in the same way.
        notes: what was understood.
        met: each list option with a folded name of it that the data has.
        codes: the variables that never have a value, and so stand for their presence.
        event_stream: whether the rows are each subject's whole history in standard codes. Then
            names are exact, a row needs no value or time, and time runs back from a prediction.
    """

    def __init__(self, kind: str, given: Mapping[str, Any], like: Mapping[str, Any] | None) -> None:
        self.format = kind
        self.same_format = (like or {}).get("format") == kind
        self.given = {name: _checked(name, v) for name, v in given.items() if v is not None}
        self.saved: dict[str, Any] = dict((like or {}).get("options", {}))
        self.kept = dict(self.given)
        self.notes: list[str] = []
        self.met: set[tuple[str, str]] = set()
        self.codes: set[str] = set()
        self.event_stream = False

    def get(self, name: str) -> Any:
        """The given value, else the saved one, else None. Asking for it keeps it."""
        value = self.given.get(name, self.saved.get(name))
        if value is not None:
            self.kept.setdefault(name, value)
        return value

    def listed(self, option: str, names: Iterable[str]) -> list[str]:
        """Those of the names that a list option holds, in any spelling."""
        wanted = {fold_variable(name) for name in self.get(option) or ()}
        found = [name for name in names if fold_variable(name) in wanted] if wanted else []
        self.met |= {(option, fold_variable(name)) for name in found}
        return found

    def add(self, name: str, item: str) -> None:
        """Keep one more name in a list."""
        self.kept[name] = sorted({*self.kept.get(name, ()), item})

    def note(self, sentence: str) -> None:
        """Record something that was understood, once."""
        if sentence not in self.notes:
            self.notes.append(sentence)


def split_names(names: Any) -> list[str]:
    """Names given as a list, or as text with commas."""
    items = names.split(",") if isinstance(names, str) else names or ()
    return [name for item in items if (name := str(item).strip())]


def _checked(name: str, value: Any) -> Any:
    if name not in _NAMES:
        raise UajaxError(f"{name} is not an option of read; choose from {', '.join(_NAMES)}")
    if name in _CHOICES:
        if value not in _CHOICES[name]:
            raise UajaxError(f"{name} is {value!r}; choose one of {_CHOICES[name]}")
        return value
    if name in ("window", "max_gap"):
        if not isinstance(value, Real) or not 0 < float(value) < math.inf:
            raise UajaxError(f"{name} is {value!r}; give a positive number of hours")
        return float(value)
    if name in LISTS:
        return split_names(value)
    return ",".join(value) if isinstance(value, list | tuple) else str(value)
