"""What a column's name says about it."""

import re
from collections.abc import Collection

from uajax.data.options import split_names
from uajax.data.plan import Plan
from uajax.data.tables.table import Table
from uajax.data.text import fold
from uajax.errors import UajaxError, name_some

_SUBJECTS = "subject_id patient_id person_id uniquepid mrn subject patient pid"
_CASES = (
    "stay_id icustay_id patientunitstayid case_id record_id encounter_id visit_id "
    "visit_occurrence_id hadm_id patienthealthsystemstayid admission_id episode_id stay case "
    "encounter id"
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
        "measurement lab_name test name measurement_concept_id observation_concept_id",
        "value": "numeric_value valuenum value_as_number value result lab_result",
        "text": "text_value value value_as_string lab_result_text value_as_concept_id",
        "start": "start start_time start_date intime admittime admit_time admission_time "
        "admission_date admitted_at",
        "end": "end end_time end_date outtime unitdischargeoffset dischtime discharge_time "
        "discharge_date discharged_at",
        "unit": "unit units valueuom uom value_unit result_unit result_units unit_of_measure "
        "unitname labmeasurenamesystem unit_source_value",
        "label": "label labels outcome target y",
        "prediction": "prediction_time prediction_datetime prediction_timestamp prediction_date "
        "prediction_offset prediction_hour prediction_hours prediction_minutes prediction_day "
        "prediction_days predicted_at predict_time pred_time index_time cutoff_time",
    }.items()
}
_UNITS = {
    "seconds": "s sec secs second seconds",
    "minutes": "min mins minute minutes",
    "hours": "h hr hrs hour hours",
    "days": "d day days",
    "weeks": "week weeks",
    "months": "month months",
    "years": "yr yrs year years",
}
TIME_UNITS = {word: unit for unit, words in _UNITS.items() for word in words.split()}
_TIME_WITH_UNIT = re.compile(
    rf"(time|t|elapsed|offset)(in)?({'|'.join(' '.join(_UNITS.values()).split()[1:])}|s$)$"
    r"|(seconds|minutes|hours|days|weeks)(since|from|after|in$)"
)
# These are the time only in a table that has none of the usual names; the first kind wins.
_OTHER_TIMES = (
    r"(?!.*(revised|entry|entered|stop|admit|discharge)).*offset",
    r"(measurement|observation)datetime",
    r"(measurement|observation)date|chartdate",
    r"(month|year)s?|(months|years)(since|from|after).*",
)
_ID_ENDING = re.compile(r"(?i:[\W_](id|key))$|[a-z](Id|ID)$")
_NO_ID = re.compile(r".*(acid|fluid|lipid|[eru]oid|[io]oid|covid|valid|morbid|rapid|mid|zid|tid)")
_PERSONAL = re.compile(
    r"(patient|hospital|nhs|record|account|case|subject|study|chart|insurance|phone)(number|no|nr)"
    r"|(patient|first|last|sur|full|family|given)name|ssn"
)
_CODES = {"code", "icd", "snomed", "sct", "cpt", "drg", "loinc", "ndc", "rxnorm", "zip", "zipcode"}
_CODES |= {"postcode", "diagnosis", "diag", "dx", "procedure", "concept"}
_KINDS = {"type", "category", "race", "ethnicity", "region", "site", "centre", "center"}
_OF_A_QUANTITY = {"age", "at", "since", "to", "from", "after", "before", "per", "distance"}
_OF_A_QUANTITY |= {"n", "num", "number", "count"}
_OF_A_QUANTITY |= {"time", "hours", "days", "weeks", "months", "year", "years"}
_ROW_NUMBERS = {"rownames", "row", "rownumber", "rownum", "index"}
_AT_DISCHARGE = re.compile(
    r"disch(arge|time)|^(icu|hosp|hospital|unit|actual[a-z]*)?los(icu|hospital|days|hours)?$"
    r"|lengthofstay|^lastcareunit|^lastward|expireflag|^expired$|^dod|^death|^died|^survival$|^futime$"
    r"|(hospital|icu)(death|mortality)"
)


def key_rank(name: str) -> int:
    """Orders ids from a stay's to a subject's. A name that the user gave comes first."""
    return USUAL["id"].index(fold(name)) if fold(name) in USUAL["id"] else -1


def is_key(name: str, plan: Plan) -> bool:
    """Whether a column of this name identifies cases, subjects or rows."""
    if plan.is_old and name in plan.static:
        return False
    named = [plan.options.get(option) for option in ("id_column", "subject_column")]
    names = [item.rpartition("=")[2] for text in named if text for item in split_names(text)]
    names += [name for table in plan.known_tables for name in table.all("id", "subject")]
    return fold(name) in {*USUAL["id"], "rowid", *map(fold, names)}


def holds_quantity(name: str, plan: Plan) -> bool:
    """Whether a column's numbers count as they are, whatever labels a file gives to them."""
    planned = plan.series.get(name) or plan.static.get(name)
    roles = ("time", "value", "start", "end", "prediction", "error")
    options = ["duration", *(f"{role}_column" for role in roles)]
    names = [item.rpartition("=")[2] for o in options for item in split_names(plan.options.get(o))]
    names += [column for table in plan.known_tables for column in table.all(*roles)]
    is_named = fold(name) in {*map(fold, names), *USUAL["value"]} or usual_times([name])
    return bool(is_named or is_key(name, plan) or (planned and planned.type == "number"))


def names_codes(name: str, is_whole: bool) -> bool:
    """Whether a name says that its numbers are codes: `diagnosis_code`, but not `age_at_dx`."""
    words = _words(name)
    if not words or not _OF_A_QUANTITY.isdisjoint(words):
        return False
    return (
        words[-1] in _CODES or name.casefold().endswith("_cd") or (is_whole and words[-1] in _KINDS)
    )


def _words(name: str) -> list[str]:
    return re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold())


def unit_column(table: Table, name: str) -> str | None:
    """A long table's column of units, or the one that is named for a column, as `weight_unit`."""
    if table.layout.one("variable"):
        return table.layout.one("unit")
    return next((column for column in table.layout.all("unit") if is_unit_of(column, name)), None)


def is_unit_of(unit: str, name: str) -> bool:
    """Whether one column is named as the units of another."""
    return fold(unit) in (f"{fold(name)}{end}" for end in ("unit", "units", "uom"))


def is_surely_id(name: str) -> bool:
    """Whether a name is that of a row's number, a person, or a key, as `caregiver_id` is."""
    is_personal = _PERSONAL.fullmatch(fold(name))
    return fold(name) in _ROW_NUMBERS or bool(is_personal or _ID_ENDING.search(name))


def may_be_id(name: str) -> bool:
    """Whether it ends as `wardid` does, and not as `fluid`."""
    return fold(name).endswith("id") and not _NO_ID.fullmatch(fold(name))


def is_known_at_discharge(name: str) -> bool:
    """Whether a name says that the column is filled in when a stay has ended."""
    return bool(_AT_DISCHARGE.search(fold(name)))


def unit_in_name(name: str) -> str | None:
    """The unit of time that a column's name states, as in `minutes` or `Time (h)`."""
    units = [TIME_UNITS[word] for word in _words(name) if word in TIME_UNITS]
    return next(iter(units or [unit for unit in _UNITS if unit in fold(name)]), None)


def named(table: Table, option: str | None) -> str | None:
    """This table's column among those of an option: `NAME`, `NAME,NAME` or `TABLE=NAME`."""
    items = [item.rpartition("=") for item in split_names(option)]
    scoped = [name for scope, _, name in items if scope and fold(scope) == fold(table.stem)]
    names = scoped or [*filter(None, [option]), *(name for scope, _, name in items if not scope)]
    return next(filter(None, map(table.find, names)), None)


def usual(role: str, columns: Collection[str]) -> str | None:
    """The column with the most usual name for a role."""
    folded = {fold(column): column for column in columns}
    return next((folded[name] for name in USUAL[role] if name in folded), None)


def usual_times(columns: Collection[str]) -> list[str]:
    """The columns that are named like a time."""
    found = [c for c in columns if fold(c) in USUAL["time"] or _TIME_WITH_UNIT.match(fold(c))]
    for pattern in _OTHER_TIMES:
        found = found or [column for column in columns if re.fullmatch(pattern, fold(column))]
    return found


def find_times(table: Table, columns: Collection[str]) -> list[str]:
    """Among these: no column, the time column, or a date column and a time-of-day column."""
    found = {fold(column): column for column in usual_times(columns)}
    if len(found) > 1 and "t" in found:  # beside another, T is more likely a temperature
        del found["t"]
    if len(found) > 1 and found.keys() != {"date", "time"}:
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
