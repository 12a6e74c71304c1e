"""One PhysioNet 2012 record: lines of `Time,Parameter,Value`."""

import math
import re
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import numpy as np

from uajax.data.physionet_outcomes import BAD_ID
from uajax.data.text import Numbers, decode, fold_variable, read_rows
from uajax.errors import UajaxError

_COLUMNS = ("Time", "Parameter", "Value")
UNITS = {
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

_HEADER = ",".join(_COLUMNS) + "\n"
_CLEAN_CELLS = (r"[\d:]++", r"\w++", r"[\d.e+-]++")
_CLEAN_BODY = re.compile(f"(?:{','.join(_CLEAN_CELLS)}\n)*+", re.ASCII)
_TIME = re.compile(r"(\d{1,6}):([0-5]\d)(?::([0-5]\d))?", re.ASCII)
_BULK_FROM = 200  # records; fewer are read before Arrow would be imported
_T = TypeVar("_T")


class Record(NamedTuple):
    """A record's rows as columns. `parameter` indexes `RecordParser.names`; NaN is unknown."""

    line: np.ndarray
    time: np.ndarray
    parameter: np.ndarray
    value: np.ndarray


class _Memo(dict[str, _T]):
    """Parses each distinct text once; a cohort repeats a few thousand of them."""

    def __init__(self, parse: Callable[[str], _T]) -> None:
        super().__init__()
        self._parse = parse

    def __missing__(self, text: str) -> _T:
        self[text] = self._parse(text)
        return self[text]


class RecordParser:
    """Parses records, and numbers their parameters in `names` whatever the letter case."""

    def __init__(self) -> None:
        self.names = list(UNITS)
        self._folded = {fold_variable(name): index for index, name in enumerate(self.names)}
        self._hours = _Memo(_hours)
        self._parameter = _Memo(self._number)
        self._value = _Memo(Numbers())

    def __call__(self, raw: bytes, path: str) -> Record:
        text = decode(raw)
        if text.startswith(_HEADER) and _CLEAN_BODY.fullmatch(text, len(_HEADER)):
            try:
                return self._clean(text[len(_HEADER) :])
            except ValueError:
                pass  # the careful reading finds the line
        return self._careful(text, path)

    def parse_all(self, files: dict[str, bytes]) -> tuple[np.ndarray, Record]:
        """Each row's file, and the rows of all files one after another."""
        bulk = self._bulk(files) if len(files) >= _BULK_FROM else {}
        records = [bulk.get(path) or self(raw, path) for path, raw in files.items()]
        file = np.repeat(np.arange(len(records), dtype=np.int32), [len(r[0]) for r in records])
        return file, Record(*map(np.concatenate, zip(*records, strict=True)))

    def _bulk(self, files: dict[str, bytes]) -> dict[str, Record]:
        """The records with a clean header, parsed at once; none if any of their cells is odd."""
        import pyarrow as pa
        from pyarrow import csv

        header = _HEADER.encode()
        bodies = {
            path: raw[len(header) :]
            for path, raw in files.items()
            if raw.startswith(header) and raw.endswith(b"\n") and b"\r" not in raw
        }
        coded = pa.dictionary(pa.int32(), pa.string())
        columns = []
        try:
            table = csv.read_csv(
                pa.BufferReader(b"".join(bodies.values())),
                csv.ReadOptions(column_names=_COLUMNS, use_threads=False, block_size=2**25),
                csv.ParseOptions(quote_char=False, ignore_empty_lines=False),
                csv.ConvertOptions(column_types=dict.fromkeys(_COLUMNS, coded)),
            )
            memos: list[_Memo[Any]] = [self._hours, self._parameter, self._value]
            for column, memo, clean in zip(table.columns, memos, _CLEAN_CELLS, strict=True):
                encoded = column.combine_chunks()
                levels = encoded.dictionary.to_pylist()
                if not re.fullmatch(f"(?:{clean}\n)*+", "\n".join(levels) + "\n", re.ASCII):
                    return {}
                # Arrow's own `to_numpy` would import pandas.
                codes: Any = np.from_dlpack(encoded.indices)
                columns.append(np.array([memo[level] for level in levels])[codes])
        except ValueError:
            return {}  # the careful reading finds the line
        columns[1] = columns[1].astype(np.int32)
        counts = [body.count(b"\n") for body in bodies.values()]
        return {
            path: Record(np.arange(2, n + 2, dtype=np.int32), *(c[end - n : end] for c in columns))
            for path, n, end in zip(bodies, counts, np.cumsum(counts), strict=True)
        }

    def _number(self, name: str) -> int:
        folded = fold_variable(name)
        if folded not in self._folded:
            self._folded[folded] = len(self.names)
            self.names.append(name if folded else "")
        return self._folded[folded]

    def _clean(self, body: str) -> Record:
        cells = body.replace("\n", ",").split(",")
        rows = len(cells) // 3
        return Record(
            np.arange(2, rows + 2, dtype=np.int32),
            np.fromiter(map(self._hours.__getitem__, cells[0::3]), float, rows),
            np.fromiter(map(self._parameter.__getitem__, cells[1::3]), np.int32, rows),
            np.fromiter(map(self._value.__getitem__, cells[2::3]), float, rows),
        )

    def _careful(self, text: str, path: str) -> Record:
        rows, number = read_rows(text, _COLUMNS, path)
        table = np.empty((4, len(rows)))
        for i, (line, (time, name, value)) in enumerate(rows):
            try:
                table[:, i] = line, self._hours[time], self._parameter[name], number(value)
            except ValueError as error:
                message = BAD_ID if fold_variable(name) == "recordid" else str(error)
                raise UajaxError(message, path=path, line=line) from error
        return Record(table[0].astype(np.int32), table[1], table[2].astype(np.int32), table[3])


def _hours(text: str) -> float:
    match = _TIME.fullmatch(text)
    if match is None:
        raise ValueError(f"{text[:40]!r} is not a time; write hours and minutes, such as 07:30")
    hours, minutes, seconds = (int(part or 0) for part in match.groups())
    return math.fsum([hours, minutes / 60, seconds / 3600])
