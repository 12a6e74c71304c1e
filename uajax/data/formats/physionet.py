"""The PhysioNet/Computing in Cardiology Challenge 2012 format and its four tasks."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np

from uajax.data.archive import read_files
from uajax.data.dataset import Dataset, Events
from uajax.data.physionet_outcomes import (
    OUTCOME_COLUMNS,
    find_outcomes,
    is_outcomes,
    read_outcomes,
    record_id,
)
from uajax.data.physionet_records import UNITS, RecordParser
from uajax.data.text import decode, fold
from uajax.errors import UajaxError, name_some, warn

TASKS = ("mortality", "short-stay", "cardiac", "surgery")
_POSITIVE_ICU_TYPES = {"cardiac": ("1", "2"), "surgery": ("2", "4")}
_DESCRIPTORS = ("RecordID", "Age", "Gender", "Height", "ICUType")
_CATEGORIES = {"Gender": (0, 1), "ICUType": (1, 2, 3, 4)}
_MOST_WARNINGS = 10
_WRITTEN_ID = re.compile(r"(?i)RecordID\W+(\d{1,18})\b", re.ASCII)


def read_physionet(path: Path, *, task: str, labels: Path | bool) -> Dataset:
    """Read an archive, a folder or one record; see `uajax.data.read`."""
    if task not in TASKS:
        raise UajaxError(f"the task is {task!r}; choose one of {', '.join(TASKS)}")
    files = read_files(path)
    data = _Rows(_record_files(files, path)).dataset(str(path))
    if task in _POSITIVE_ICU_TYPES:
        if isinstance(labels, Path):
            warn(f"{labels} is not used: the label of {task} comes from each record's ICUType")
        # The label is a function of ICUType, so that leaves the inputs, labelled or not.
        unit = data.static["ICUType"]
        data = replace(data, static={k: v for k, v in data.static.items() if k != "ICUType"})
        y = np.where(unit == "", np.nan, np.isin(unit, _POSITIVE_ICU_TYPES[task]))
    elif labels:
        outcomes = find_outcomes(path, files) if labels is True else read_files(labels)
        column = "In-hospital_death" if task == "mortality" else "Length_of_stay"
        by_id = read_outcomes(outcomes, column)
        numbers = [str(int(case)) for case in data.ids]  # a spreadsheet drops leading zeros
        if by_id.keys().isdisjoint(numbers):
            raise UajaxError(
                f"lists none of the records of {path}; name their outcomes file with --labels",
                path=name_some(outcomes),
            )
        y = np.array([by_id.get(case, np.nan) for case in numbers])
        if task == "short-stay":
            y = np.where(np.isnan(y), np.nan, y < 3)
    return replace(data, task=task, labels=y if labels else None)


def _record_files(files: dict[str, bytes], path: Path) -> dict[str, bytes]:
    if list(files) == [str(path)]:
        return files
    records, others = {}, []
    for name, raw in files.items():
        parts = name.removeprefix(f"{path}/").replace("\\", "/").split("/")
        base, below = parts[-1].casefold(), [part for part in parts if part not in (".", "..")]
        if any(part.startswith(".") for part in below) or is_outcomes(base):
            continue  # editors' and file managers' hidden files, and the labels
        is_text = base.endswith((".txt", ".csv", ".tsv"))
        if is_text and not base.startswith(("readme", "license", "sha256sums")):
            records[name] = raw
        else:
            others.append(name)
    if not records:
        raise UajaxError(
            f"holds no records{f', only {name_some(others)}' if others else ''}; give one set's "
            "archive or folder, with a .txt file for each stay",
            path=path,
        )
    if others:
        message = f"passed over {len(others)} files that are not records ({name_some(others)})"
        warn(message)
    return records


def _as_written(case: str, record: bytes) -> str:
    """A RecordID with the leading zeros that its record gives it."""
    written = _WRITTEN_ID.search(decode(record))
    return written[1] if written and int(written[1]) == int(case) else case


class _Rows:
    """The rows of all records side by side, with each row's file and line for messages."""

    def __init__(self, files: dict[str, bytes]) -> None:
        parser = RecordParser()
        self.file, self.rows = parser.parse_all(files)
        self._files, self.paths, self.names = files, list(files), parser.names
        self.known = (self.rows.value != -1) & ~np.isnan(self.rows.value)

    def dataset(self, source: str) -> Dataset:
        ids = self._ids()
        static = {name: self._descriptor(name) for name in _DESCRIPTORS[1:]}
        on_admission = self._of("Weight") & (self.rows.time == 0)
        static["AdmissionWeight"] = self._mean(on_admission & self.known)
        series = self._series() & self.known & ~on_admission
        used = np.flatnonzero(np.bincount(self.rows.parameter[series], minlength=1))
        variables = tuple(sorted(self.names[index] for index in used))
        index = np.array([variables.index(n) if n in variables else -1 for n in self.names], "i4")
        _, time, parameter, value = (column[series] for column in self.rows)
        events = Events(self.file[series], time, index[parameter], value)
        units = {**UNITS, "AdmissionWeight": "kg"}
        data = Dataset(ids, variables, events, static, units=units, source=source)
        order = np.argsort(ids.astype(np.int64))
        return data if (np.diff(order) == 1).all() else data.take(order)

    def _of(self, name: str) -> np.ndarray:
        return self.rows.parameter == self.names.index(name)

    def _fail(self, row: int, message: str) -> UajaxError:
        return UajaxError(message, path=self.paths[self.file[row]], line=int(self.rows.line[row]))

    def _mean(self, selected: np.ndarray) -> np.ndarray:
        file, size = self.file[selected], len(self.paths)
        with np.errstate(invalid="ignore"):
            return np.bincount(file, self.rows.value[selected], size) / np.bincount(
                file, None, size
            )

    def _descriptor(self, name: str) -> np.ndarray:
        rows = np.flatnonzero(self._of(name) & self.known)
        values = self.rows.value[rows]
        column = np.full(len(self.paths), np.nan)
        column[self.file[rows]] = values
        if (clash := rows[column[self.file[rows]] != values]).size:
            raise self._fail(clash[0], f"{name} has two values; keep one, and one stay in a file")
        if name not in _CATEGORIES:
            return column
        if (odd := rows[~np.isin(values, _CATEGORIES[name])]).size:
            raise self._fail(odd[0], f"{name} must be one of {_CATEGORIES[name]}, or -1 if unknown")
        return np.array(["" if np.isnan(value) else f"{value:g}" for value in column])

    def _ids(self) -> np.ndarray:
        paths: dict[str, str] = {}
        for path, value in zip(self.paths, self._descriptor("RecordID"), strict=True):
            if np.isnan(value):
                raise UajaxError("has no RecordID; add a line such as 00:00,RecordID,7", path=path)
            try:
                case = record_id(float(value))
            except ValueError as error:
                raise UajaxError(str(error), path=path) from error
            if paths.setdefault(case, path) != path:
                raise UajaxError(f"RecordID {case} is also in {paths[case]}; keep one", path=path)
        return np.array([_as_written(case, self._files[path]) for case, path in paths.items()])

    def _series(self) -> np.ndarray:
        """Which rows are measurements. Warns of every name that the format does not have."""
        keep = np.array([name not in _DESCRIPTORS for name in self.names])
        outcomes = {fold(column) for column in OUTCOME_COLUMNS}
        rows = np.flatnonzero(self.rows.parameter >= len(UNITS))
        found = np.unique(self.rows.parameter[rows], return_index=True, return_counts=True)
        unknown = np.bincount(self.rows.parameter[~self.known], minlength=len(self.names))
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
        return keep[self.rows.parameter]


def write_physionet(data: Dataset, folder: Path, outcomes: Path) -> None:
    """Write a dataset with whole-number ids as records, and its labels as mortality outcomes."""
    folder.mkdir(parents=True, exist_ok=True)
    events = data.events.where(np.lexsort((data.events.time, data.events.case)))
    minutes = np.round(events.time * 60).astype(int).tolist()
    rows = [
        f"{minute // 60:02}:{minute % 60:02},{data.variables[variable]},{value:.10g}"
        for minute, variable, value in zip(minutes, events.variable, events.value, strict=True)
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
