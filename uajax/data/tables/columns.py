"""Which column plays which role."""

import re
from collections.abc import Collection

from uajax.data.options import Options, split_names
from uajax.data.tables.table import Table
from uajax.data.text import fold
from uajax.errors import UajaxError, name_some

_SUBJECTS = "subject_id patient_id person_id uniquepid mrn subject patient pid"
_CASES = (
    "stay_id icustay_id patientunitstayid case_id record_id encounter_id visit_id "
    "visit_occurrence_id hadm_id admission_id episode_id stay case encounter id"
)
# Folded names; where several are present, the earliest wins.
USUAL = {
    role: [fold(name) for name in names.split()]
    for role, names in {
        "id": f"{_CASES} {_SUBJECTS}",
        "subject": _SUBJECTS,
        "time": "time timestamp datetime charttime event_time measured_at recorded_at date t "
        "step time_step hour hours minute minutes second seconds day days week weeks",
        "variable": "variable parameter code itemid item feature concept variable_name "
        "measurement lab_name test name",
        "value": "numeric_value valuenum value_as_number value result lab_result",
        "start": "start start_time start_date intime admittime admit_time admission_time "
        "admission_date admitted_at",
        "unit": "unit units valueuom",
        "label": "label labels outcome target y",
        "prediction": "prediction_time",
    }.items()
}
_UNITS = {
    "seconds": "s sec secs second seconds",
    "minutes": "min mins minute minutes",
    "hours": "h hr hrs hour hours",
    "days": "d day days",
    "weeks": "week weeks",
}
_TIME_WITH_UNIT = re.compile(
    rf"(time|t|elapsed|offset)(in)?({'|'.join(' '.join(_UNITS.values()).split()[1:])}|s$)$"
    r"|(seconds|minutes|hours|days|weeks)(since|from|after|in$)"
)


def is_key(name: str, options: Options) -> bool:
    """Whether a column of this name identifies cases, subjects or rows."""
    named = [options.given.get(k, options.saved.get(k)) for k in ("id_column", "subject_column")]
    return fold(name) in {*USUAL["id"], "rowid", *(fold(column) for column in named if column)}


def unit_in_name(name: str) -> str | None:
    """The unit of time that a column's name states, as in `minutes` or `Time (h)`."""
    words = re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold())
    for word in words:
        for unit, spellings in _UNITS.items():
            if word in spellings.split():
                return unit
    return next((unit for unit in _UNITS if unit in fold(name)), None)


def named(table: Table, role: str, options: Options) -> str | None:
    """The column that an option names for a role, if this table has it."""
    key = f"{role}_column"
    name = options.given.get(key, options.saved.get(key))
    found = name and table.find(name)
    if found:
        options.kept[key] = name
    return found or None


def find(
    table: Table, role: str, options: Options, taken: Collection[str | None] = ()
) -> str | None:
    """The column for a role: the one that an option names, else one with a usual name."""
    if (column := named(table, role, options)) and column not in taken:
        return column
    free = {fold(column): column for column in table.columns if column not in taken}
    return next((free[name] for name in USUAL[role] if name in free), None)


def usual_times(columns: Collection[str]) -> list[str]:
    """The columns that are named like a time."""
    return [c for c in columns if fold(c) in USUAL["time"] or _TIME_WITH_UNIT.match(fold(c))]


def find_times(table: Table, options: Options, taken: Collection[str | None]) -> list[str]:
    """No column, the time column, or a date column and a time-of-day column."""
    if column := named(table, "time", options):
        return [column]
    found = {fold(c): c for c in usual_times(table.columns) if c not in taken}
    if len(found) > 1 and "t" in found:  # beside another, T is more likely a temperature
        del found["t"]
    if found.keys() == {"date", "time"}:
        return [found["date"], found["time"]]
    if len(found) > 1:
        raise UajaxError(
            f"{' and '.join(found.values())} could each be the time; name it with --time-column",
            path=table.name,
        )
    return list(found.values())


def missing_role(table: Table, role: str, otherwise: str = "") -> UajaxError:
    """The error for a table that lacks a column."""
    return UajaxError(
        f"found no {role} column among {name_some(table.columns, 12)}; name it with "
        f"--{role}-column{otherwise}",
        path=table.name,
    )


def task_columns(table: Table, task: str | None) -> list[str]:
    """Those of the columns that a task names which this table has."""
    names = [task] if task and table.find(task) else split_names(task)
    return [column for name in names if (column := table.find(name))]
