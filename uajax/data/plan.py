"""The plan of a reading: all that was asked for or worked out, so that nothing is guessed twice.

A reader looks each decision up here, and works out only those that the plan lacks. The plan is
kept as JSON in `Dataset.reading`, and so in a run.
"""

import copy
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from uajax.data.options import HOURS_IN, NAMED_ROLES, NAMES, added, check_choice, checked
from uajax.data.text import fold_variable
from uajax.errors import UajaxError, name_some, warn

if TYPE_CHECKING:
    from uajax.data.tables.pieces import Piece

_VERSION = 2
ROLES = (*NAMED_ROLES, "key", "text", "label", "duration", "entry", "input", "ignored", "unused")
TYPES = ("number", "text", "category", "code", "event", "unused")
ORIGINS = ("zero", "first row", "start", "prediction time")
_MAYBE = (None, True, False)


class Frame(Protocol):
    """A data frame of pandas or Polars, or an Arrow table."""

    def __arrow_c_stream__(self, requested_schema: object = None) -> object: ...


Source = Path | Frame
Reading = Mapping[str, Any]  # a plan as JSON


@dataclass
class Layout:
    """How one table is read.

    Attributes:
        name: its file's name, without folder or suffix.
        kind: series, static or labels.
        columns: each column's role, from `ROLES`.
        by_case: whether its id is a case's. If not, it is a wider one, such as a subject's.
        time_units: the unit of each column that holds times as plain numbers.
        day_first: whether 01/02/2024 is in February.
        decimal: the decimal mark of each column that has a number such as 1,200.
        whole_days: whether a time at midnight stands for its whole day.
        midnight: the hour that such a time has, where local dates were stored in UTC.
        dated_codes: the only variables for which a midnight stands for its day, if not all.
    """

    name: str = ""
    kind: str = "series"
    columns: dict[str, str] = field(default_factory=dict)
    by_case: bool = True
    time_units: dict[str, str] = field(default_factory=dict)
    day_first: bool | None = None
    decimal: dict[str, str] = field(default_factory=dict)
    whole_days: bool | None = None
    midnight: float = 0.0
    dated_codes: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        check_choice(f"the kind of {self.name}", self.kind, ("series", "static", "labels"))
        for column, mark in self.decimal.items():
            check_choice(f"the decimal mark of {column}", mark, (".", ","))
        for name in ("by_case", "day_first", "whole_days"):
            check_choice(f"{name} of {self.name}", getattr(self, name), _MAYBE)
        self.midnight = float(self.midnight)
        for column, role in self.columns.items():
            check_choice(f"the role of {column}", role, ROLES)
        for column, unit in self.time_units.items():
            check_choice(f"the unit of {column}", unit, tuple(HOURS_IN))

    def all(self, *roles: str) -> list[str]:
        """The columns that have one of these roles."""
        return [column for column, role in self.columns.items() if role in roles]

    def one(self, role: str) -> str | None:
        """The column that has this role, if there is one."""
        return next(iter(self.all(role)), None)


@dataclass
class Variable:
    """How one variable or static input is read.

    Attributes:
        type: from `TYPES`, which docs/data.md defines; "" for one that has values of any type.
        name: what it is called, if not by its code in the table.
        unit: of its values.
        is_mixed: whether some had another unit, and are an input of their own.
        missing: the codes for missing that are nearest to 0 on each side, such as -1 and 999.
        texts: the spellings of its commonest texts.
        categories: what each value stands for, if a dictionary said so.
    """

    type: str = ""
    name: str = ""
    unit: str = ""
    is_mixed: bool = False
    missing: list[float] = field(default_factory=list)
    texts: list[str] = field(default_factory=list)
    categories: dict[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        check_choice("a variable's type", self.type, (*TYPES, ""))
        if not all(isinstance(code, int | float) and code for code in self.missing):
            raise UajaxError(f"missing is a list of numbers, such as [-1, 999]: {_lean(self)}")
        texts = self.texts if isinstance(self.texts, list) else [None]
        if not all(isinstance(text, str) for text in [self.name, self.unit, *texts]):
            raise UajaxError(f"name and unit are texts, and texts is a list of them: {_lean(self)}")
        names = self.categories.values() if isinstance(self.categories, dict) else [None]
        if not all(isinstance(name, str) for name in names):
            raise UajaxError(f"categories gives each value a name, as a text: {_lean(self)}")


@dataclass
class Clock:
    """How times become hours.

    Attributes:
        origin: what they count from; one of `ORIGINS`.
        calendar: whether times written as plain numbers are dates.
        day_end: whether a row that has only a date counts at the end of its day.
        max_gap: the longest gap within a case that was accepted, in hours.
        ages: whether cases begin far from 0, and durations are times on that clock, as ages are.
        from_entry: whether the series count from each case's entry, and not as its entry does.
    """

    origin: str | None = None
    calendar: bool | None = None
    day_end: bool | None = None
    max_gap: float = 0.0
    ages: bool = False
    from_entry: bool | None = None

    def __post_init__(self) -> None:
        check_choice("the origin", self.origin, (*ORIGINS, None))
        for name in ("calendar", "day_end", "ages", "from_entry"):
            check_choice(name, getattr(self, name), _MAYBE)
        self.max_gap = float(self.max_gap)


class Plan:
    """A stored plan, or none, with the options of one reading laid over it.

    Attributes:
        given: the options that the caller gave.
        saved: those of the stored plan.
        options: both, and what follows from them.
        known_tables: the stored layouts.
        tables: the layouts of this reading.
        series, static: the variables and the static inputs, by their codes in the tables.
        label: the `type` of the labels, `classes` or `real`, if it is declared; their `classes`;
            and of a time to event its `unit`, and the codes of its `causes` and of `censored`.
        version: that of the stored plan, or else today's. A plan keeps the rules of its version.
        is_first: whether the data is read like no other.
        is_later: whether there is a stored plan.
        is_old: whether the stored plan is only the options that early runs kept. Rules that came
            later are then off, so that those runs read as they did.
        keeps_all: whether the data is read for prediction. A case that can have no answer is then
            kept, with its reason.
        event_stream: whether the rows are each subject's whole history in standard codes. Then
            names are exact, a row needs no value or time, and time runs back from a prediction.
        dictionaries: tables that give codes their names.
        piece: the rows to read, if they are only some of the source's.
        notes: what was understood.
        met: each list option with an item of it that the data has.
    """

    def __init__(self, format: str, given: Mapping[str, Any], like: Reading | None) -> None:
        like = copy.deepcopy(dict(like or {}))
        if like.get("version", _VERSION) > _VERSION:
            raise UajaxError("a newer version of uajax wrote this plan of reading; upgrade")
        self.format, self.same_format = format, like.get("format") == format
        self.is_first = not like
        self.is_later = bool(like.get("options") or like.get("series") or like.get("tables"))
        self.is_old = "valued" in like.get("options", {})
        self.version: int = like.get("version", 1) if self.is_later else _VERSION
        self._old = like if self.is_old else {}
        like = _upgraded(like) if self.is_old else like
        self.given, self.saved = checked(given), checked(like.get("options", {}))
        self.options = added(self.saved, self.given)
        self.known_tables = [Layout(**table) for table in like.get("tables", ())]
        self.tables: list[Layout] = []
        self.clock = Clock(**like.get("clock", {}))
        self.series = {code: Variable(**v) for code, v in like.get("series", {}).items()}
        self.static = {code: Variable(**v) for code, v in like.get("static", {}).items()}
        self.label: dict[str, Any] = dict(like.get("label", {}))
        check_choice("the labels' type", self.label.get("type"), (None, "classes", "real"))
        self.keeps_all = self.event_stream = False
        self.dictionaries: list[Source] = []
        self.piece: Piece | None = None
        self.notes: list[str] = []
        self._counted: dict[str, tuple[str, str, dict[tuple[str, str], int]]] = {}
        self.met: set[tuple[str, str]] = set()

    @property
    def is_partial(self) -> bool:
        """Whether the rows are a piece that may lack what the whole source must have."""
        return self.piece is not None and not self.piece.is_sample

    def to_json(self) -> dict[str, Any]:
        """What `like` takes."""
        if self.is_old:
            return {**self._old, "options": added(self._old["options"], self.given)}
        return {
            "version": self.version,
            "format": self.format,
            "options": dict(sorted(self.options.items())),
            "tables": _distinct([_lean(table) for table in self.tables]),
            "clock": _lean(self.clock),
            "label": self.label,
            "static": {code: _lean(v) for code, v in sorted(self.static.items())},
            "series": {code: _lean(v) for code, v in sorted(self.series.items())},
        }

    def listed(
        self,
        option: str,
        names: Iterable[str],
        aliases: Callable[[str], Iterable[str]] = lambda name: [name],
    ) -> list[str]:
        """Those of the names that a list option holds, in any spelling or by an alias."""
        wanted = {self.loose(item) for item in self.options.get(option, ())}
        found = []
        for name in names if wanted else ():
            if items := wanted.intersection(map(self.loose, aliases(name))):
                self.met |= {(option, item) for item in items}
                found.append(name)
        return found

    def paired(self, option: str, aliases: Iterable[str]) -> str | None:
        """What the last NAME=VALUE of a list option gives to a name that has these aliases."""
        if not (items := self.options.get(option)):
            return None
        spellings = set(map(self.loose, aliases))
        pairs = [(self.loose(name), value) for name, _, value in (i.rpartition("=") for i in items)]
        found = [(name, value) for name, value in pairs if name in spellings]
        self.met |= {(option, name) for name, _ in found}
        return found[-1][1] if found else None

    def renamed(self, name: str) -> str:
        """What --rename calls a variable or a static input."""
        return self.paired("rename", [name]) or name

    def loose(self, name: str) -> str:
        """A name as lists match it. Commas part their items, so a name may leave its own out."""
        name = name.replace(",", "")
        return (
            re.sub(r"\s", "", name) if self.options.get("case_sensitive") else fold_variable(name)
        )

    def count(self, place: str, warning: str, name: str, count: int = 1, example: str = "") -> None:
        """Gather a warning that many inputs may give, with {n}, {names} and {example} in it."""
        self._counted.setdefault(warning, (place, example, {}))[2][name, place] = int(count)

    def warn_of_counted(self) -> None:
        """Give each of those once, at its first place."""
        for warning, (place, example, counts) in self._counted.items():
            names = name_some(dict.fromkeys(name for name, _ in counts), 5)
            warn(f"{place}: {warning.format(n=sum(counts.values()), names=names, example=example)}")

    def note(self, sentence: str) -> None:
        """Record something that was understood, once."""
        if sentence not in self.notes:
            self.notes.append(sentence)


def _lean(record: Layout | Variable | Clock) -> dict[str, Any]:
    """The fields that differ from their defaults."""
    defaults = _DEFAULTS[type(record)]
    return {name: value for name, value in vars(record).items() if value != defaults[name]}


_DEFAULTS = {kind: vars(kind()) for kind in (Layout, Variable, Clock)}


def _distinct(tables: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Tables that are read alike as one, with no name: each may be named after a patient."""
    bare = [{key: value for key, value in table.items() if key != "name"} for table in tables]
    return [
        table if bare.count(nameless) == 1 else nameless
        for place, (table, nameless) in enumerate(zip(tables, bare, strict=True))
        if nameless not in bare[:place]
    ]


def _upgraded(like: Reading) -> dict[str, Any]:
    """An early run's options as a plan."""
    old = like["options"]
    options = {name: value for name, value in old.items() if name in NAMES and name != "max_gap"}
    origin = "start" if "start_column" in old else "zero"
    valued: dict[str, Any] = {name: {} for name in old["valued"]}
    return {
        "options": options,
        "clock": {
            "origin": "prediction time" if old.get("backwards") else origin,
            "day_end": False,
            "max_gap": old.get("max_gap", 0),
        },
        "label": {"classes": []} if "classes" in old else {},
        "series": valued,
        "static": valued | {name: {"type": "code"} for name in old.get("static_codes", ())},
    }
