"""The PhysioNet/Computing in Cardiology Challenge 2012 format and its four tasks."""

import math
import os
import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np

from uajax.data.archive import first_tables, read_files, table_files
from uajax.data.dataset import Dataset, Events
from uajax.data.finishing import conform
from uajax.data.formats.contract import OF_EVERY_FORMAT, Format
from uajax.data.plan import Plan, Source
from uajax.data.tables.delimited import read_columns
from uajax.data.tables.numbers import read_cells, read_numbers
from uajax.data.tables.table import Table
from uajax.data.text import decode, fold, fold_variable
from uajax.errors import UajaxError, name_some, warn

TASKS = ("mortality", "short-stay", "cardiac", "surgery")
_UNITS = {
    **dict.fromkeys(["ALP", "ALT", "AST"], "IU/L"),
    **dict.fromkeys(["Bilirubin", "BUN", "Cholesterol", "Creatinine", "Glucose"], "mg/dL"),
    **dict.fromkeys(["DiasABP", "MAP", "SysABP", "NIDiasABP", "NIMAP", "NISysABP"], "mmHg"),
    **dict.fromkeys(["PaCO2", "PaO2"], "mmHg"),
    **dict.fromkeys(["HCO3", "Lactate", "Mg"], "mmol/L"),
    **dict.fromkeys(["K", "Na"], "mEq/L"),
    **dict.fromkeys(["HCT", "SaO2"], "%"),
    **dict.fromkeys(["HR", "RespRate"], "/min"),
    **dict.fromkeys(["Platelets", "WBC"], "cells/nL"),
    **dict.fromkeys(["TroponinI", "TroponinT"], "µg/L"),
    **dict.fromkeys(["FiO2", "GCS", "MechVent", "pH", "RecordID", "Gender", "ICUType"], ""),
    **{"Albumin": "g/dL", "Temp": "°C", "Urine": "mL", "Weight": "kg"},
    **{"Age": "years", "Height": "cm"},
}
_COLUMNS = ("Time", "Parameter", "Value")
_OUTCOMES = ("SAPS-I", "SOFA", "Length_of_stay", "Survival", "In-hospital_death")
_POSITIVE_ICU_TYPES = {"cardiac": ("1", "2"), "surgery": ("2", "4")}
_DESCRIPTORS = ("RecordID", "Age", "Gender", "Height", "ICUType")
_CATEGORIES = {
    "Gender": {"0": "female", "1": "male"},
    "ICUType": {"1": "coronary care", "2": "cardiac surgery", "3": "medical", "4": "surgical"},
}
_MOST_WARNINGS = 10
_TIME = re.compile(r"(\d{1,6}):([0-5]\d)(?::([0-5]\d))?", re.ASCII)


class NoOutcomesError(UajaxError):
    """The records have no outcomes file."""


def is_outcomes(name: str) -> bool:
    """Whether a file's name marks it as an outcomes file."""
    base = os.path.basename(name).casefold()
    return base.startswith("outcomes") and base.endswith((".txt", ".csv", ".tsv"))


def _claims(source: Source) -> bool:
    return isinstance(source, Path) and any(map(_is_record, first_tables(source)))


def _is_record(start: bytes) -> bool:
    text = decode(start)
    header = {*map(fold, _COLUMNS)}
    lines = text.split("\n", 50)[:50]
    if any({*map(fold, re.split(r"[,;\t| ]", line))} - {""} == header for line in lines):
        return True
    return bool(re.search(r"(?im)^\W*0+:00\W+RecordID\b", text))


def _read(sources: list[Path], labels: Source | bool, static: list[Source], plan: Plan) -> Dataset:
    (path,) = sources
    if static or not isinstance(labels, bool | Path):
        raise UajaxError("takes no such static or label table; leave it out", path=path)
    saved = plan.saved.get("task")
    task = plan.given.get("task", saved if saved in TASKS else TASKS[0])
    if task not in TASKS:
        raise UajaxError(f"the task is {task!r}; choose one of {', '.join(TASKS)}")
    plan.options["task"] = task
    plan.note(f"{path}: PhysioNet 2012 records, in which -1 is unknown.")
    files = read_files(path)
    inside = {name: raw for name, raw in files.items() if is_outcomes(name) and name != str(path)}
    records = table_files({name: files[name] for name in files if name not in inside}, path)
    data = _Records(records, plan).dataset(str(path))
    if task in _POSITIVE_ICU_TYPES:
        if isinstance(labels, Path):
            warn(f"{labels} is not used: the label of {task} comes from each record's ICUType")
        # The label is a function of ICUType, so that leaves the inputs, labelled or not.
        unit = data.static["ICUType"]
        data = replace(data, static={k: v for k, v in data.static.items() if k != "ICUType"})
        y = np.where(unit == "", np.nan, np.isin(unit, _POSITIVE_ICU_TYPES[task]))
    elif labels:
        outcomes = (inside or _outcomes_beside(path)) if labels is True else read_files(labels)
        column = "In-hospital_death" if task == "mortality" else "Length_of_stay"
        by_id = _outcomes(outcomes, column, plan)
        numbers = data.ids.astype(np.int64).tolist()  # a spreadsheet drops leading zeros
        if by_id.keys().isdisjoint(numbers):
            raise UajaxError(
                f"lists none of the records of {path}; name their outcomes file with --labels",
                path=name_some(outcomes),
            )
        y = np.array([by_id.get(case, -1) for case in numbers], float)
        y = np.where(y < 0, np.nan, y < 3 if task == "short-stay" else y)
    data = replace(data, task=task, labels=y if labels else None, category_names=_CATEGORIES)
    return conform(data, plan)


def _outcomes_beside(path: Path) -> dict[str, bytes]:
    """The outcomes file that is named for the set, else all of them."""
    path = path.absolute()
    beside = [file for file in sorted(path.parent.iterdir()) if is_outcomes(file.name)]
    letter = re.match(r"set([-_]\w+)", path.name.casefold())
    matching = [
        file for file in beside if letter and file.stem.casefold() == f"outcomes{letter[1]}"
    ]
    if not beside:
        raise NoOutcomesError(
            "found no Outcomes-*.txt beside the data; put it there or name it with --labels",
            path=path,
        )
    return {str(file): file.read_bytes() for file in matching or beside}


def _outcomes(files: Mapping[str, bytes], column: str, plan: Plan) -> dict[int, float]:
    """One column by record id, -1 where it is unknown."""
    found: dict[int, float] = {}
    for table in read_columns(files, ("RecordID", column), plan):
        _check_ids(table, ids := read_cells(table, "RecordID", plan).number)
        values = np.nan_to_num(read_numbers(table, column, plan), nan=-1)
        is_flag = column == "In-hospital_death"
        wrong = (values != -1) & (~np.isin(values, (0, 1)) if is_flag else values < 0)
        wanted = "0 or 1" if is_flag else "the number of days"
        table.refuse(wrong, column, f"write {wanted}, or -1 if unknown")
        for row, (record, value) in enumerate(zip(map(int, ids), values.tolist(), strict=True)):
            if found.setdefault(record, value) != value:
                raise table.error(row, f"record {record} has two values of {column}; keep one")
    return found


def _check_ids(table: Table, ids: np.ndarray) -> None:
    if (wrong := ~((ids >= 0) & (ids < 2**53) & (ids % 1 == 0))).any():
        message = "the RecordID must be a whole number of at most 15 digits; mend it"
        raise table.error(wrong.argmax(), message)


def _hours(table: Table) -> np.ndarray:
    times = table.texts("Time")
    parts = [match and match.groups("0") for match in map(_TIME.fullmatch, times.levels)]
    hours = [int(p[0]) + int(p[1]) / 60 + int(p[2]) / 3600 if p else np.nan for p in parts]
    if np.isnan(found := times.map(hours, np.nan)).any():
        row = np.isnan(found).argmax()
        message = "is not a time; write hours and minutes, such as 07:30"
        raise table.error(row, f"{table.cell('Time', row)} {message}")
    return found


class _Records:
    """The rows of all records side by side. `parameter` indexes `names`."""

    def __init__(self, files: Mapping[str, bytes], plan: Plan) -> None:
        self.paths, self.names = list(files), list(_UNITS)
        self._tables = read_columns(files, _COLUMNS, plan)
        self._written: dict[int, str] = {}
        parts = [self._columns(table, plan) for table in self._tables]
        columns = map(np.concatenate, zip(*parts, strict=True)) if parts[1:] else parts[0]
        self.file, self.time, self.parameter, self.value = columns
        self.known = (self.value != -1) & ~np.isnan(self.value)

    def _columns(self, table: Table, plan: Plan) -> tuple[np.ndarray, ...]:
        written = table.texts("Parameter", lambda name: False)
        folded = {fold_variable(name): index for index, name in enumerate(self.names)}
        for name in written.levels:
            if folded.setdefault(fold_variable(name), len(self.names)) == len(self.names):
                self.names.append(name if fold_variable(name) else "")
        index = [folded[fold_variable(name)] for name in written.levels]
        parameter = np.array(index, np.int32)[written.codes]
        ids = table.take(np.flatnonzero(parameter == self.names.index("RecordID")))
        _check_ids(ids, read_cells(ids, "Value", plan).number)
        self._written |= {int(t): t for t in ids.texts("Value").levels if t.isdecimal()}
        value = read_numbers(table, "Value", plan)
        return table.files(self.paths), _hours(table), parameter, value

    def dataset(self, source: str) -> Dataset:
        ids = self._ids()
        static = {name: self._descriptor(name) for name in _DESCRIPTORS[1:]}
        on_admission = self._of("Weight") & (self.time == 0)
        static["AdmissionWeight"] = self._mean(on_admission & self.known)
        rows = np.flatnonzero(self._series() & self.known & ~on_admission)
        if len(self._tables) > 1:
            rows = rows[np.argsort(self.file[rows], kind="stable")]
        parameter = self.parameter[rows]
        variables = tuple(sorted(self.names[i] for i in np.flatnonzero(np.bincount(parameter))))
        index = np.array([variables.index(n) if n in variables else -1 for n in self.names], "i4")
        events = Events(self.file[rows], self.time[rows], index[parameter], self.value[rows])
        units = {**_UNITS, "AdmissionWeight": "kg"}
        data = Dataset(ids, variables, events, static, units=units, source=source)
        order = np.argsort(ids.astype(np.int64))
        return data if (np.diff(order) == 1).all() else data.take(order)

    def _of(self, name: str) -> np.ndarray:
        return self.parameter == self.names.index(name)

    def _fail(self, row: int, message: str) -> UajaxError:
        tables = iter(self._tables)
        while row >= len(table := next(tables)):
            row -= len(table)
        return table.error(row, message)

    def _mean(self, selected: np.ndarray) -> np.ndarray:
        file, size = self.file[selected], len(self.paths)
        with np.errstate(invalid="ignore"):
            return np.bincount(file, self.value[selected], size) / np.bincount(file, None, size)

    def _descriptor(self, name: str) -> np.ndarray:
        rows = np.flatnonzero(self._of(name) & self.known)
        values = self.value[rows]
        column = np.full(len(self.paths), np.nan)
        column[self.file[rows]] = values
        if (clash := rows[column[self.file[rows]] != values]).size:
            raise self._fail(clash[0], f"{name} has two values; keep one, and one stay in a file")
        if name not in _CATEGORIES:
            return column
        codes = tuple(map(int, _CATEGORIES[name]))
        if (odd := rows[~np.isin(values, codes)]).size:
            raise self._fail(odd[0], f"{name} must be one of {codes}, or -1 if unknown")
        return np.array(["" if math.isnan(value) else f"{value:g}" for value in column.tolist()])

    def _ids(self) -> np.ndarray:
        """With the leading zeros that the records give them."""
        paths: dict[int, str] = {}
        for path, value in zip(self.paths, self._descriptor("RecordID").tolist(), strict=True):
            if math.isnan(value):
                raise UajaxError("has no RecordID; add a line such as 00:00,RecordID,7", path=path)
            if paths.setdefault(case := int(value), path) != path:
                raise UajaxError(f"RecordID {case} is also in {paths[case]}; keep one", path=path)
        return np.array([self._written.get(case, str(case)) for case in paths])

    def _series(self) -> np.ndarray:
        """Which rows are measurements. Warns of every name that the format does not have."""
        keep = np.array([name not in _DESCRIPTORS for name in self.names])
        outcomes = {fold(column) for column in _OUTCOMES}
        rows = np.flatnonzero(self.parameter >= len(_UNITS))
        found = np.unique(self.parameter[rows], return_index=True, return_counts=True)
        unknown = np.bincount(self.parameter[~self.known], minlength=len(self.names))
        messages = []
        for index, first, count in zip(*found, strict=True):
            name = self.names[index]
            keep[index] = bool(name) and fold(name) not in outcomes
            if not name:
                what = f"left out {count} lines with no parameter name; name them to use them"
            elif not keep[index]:
                what = f"left out {count} values of {name!r}: an outcome is never an input"
            else:
                but = f", but for {unknown[index]} that are -1 or empty" if unknown[index] else ""
                what = (
                    f"{name!r} is not a PhysioNet 2012 variable; its {count} values are read as "
                    f"a series of their own{but}. If it is misspelt, rename it"
                )
            messages.append((keep[index], str(self._fail(rows[first], what))))
        for _, message in sorted(messages)[:_MOST_WARNINGS]:  # what is left out comes first
            warn(message)
        if len(messages) > _MOST_WARNINGS:
            warn(f"{len(messages) - _MOST_WARNINGS} more names are read as series of their own")
        return keep[self.parameter]


def write_physionet(data: Dataset, folder: Path, outcomes: Path) -> None:
    """Write a dataset with whole-number ids as records, and its labels as mortality outcomes."""
    folder.mkdir(parents=True, exist_ok=True)
    events = data.events.where(np.lexsort((data.events.time, data.events.case)))
    columns = np.round(events.time * 60).astype(int), events.variable, events.value
    rows = [
        f"{minute // 60:02}:{minute % 60:02},{data.variables[variable]},{value:.10g}"
        for minute, variable, value in zip(*(column.tolist() for column in columns), strict=True)
    ]
    bounds = np.searchsorted(events.case, np.arange(len(data) + 1))
    for i, case in enumerate(data.ids):
        lines = ["Time,Parameter,Value", f"00:00,RecordID,{case}"]
        lines += [f"00:00,{name},{column[i]}" for name, column in data.static.items()]
        lines += rows[bounds[i] : bounds[i + 1]]
        (folder / f"{case}.txt").write_text("\n".join(lines) + "\n", encoding="utf-8")
    if data.labels is not None:
        known = np.nan_to_num(data.labels, nan=-1)
        lines = [f"{case},{label:g}\n" for case, label in zip(data.ids, known, strict=True)]
        outcomes.write_text("RecordID,In-hospital_death\n" + "".join(lines), encoding="utf-8")


FORMAT = Format("physionet", _claims, _read, options=(*OF_EVERY_FORMAT, "decimal"))
