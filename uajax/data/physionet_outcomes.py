"""The `Outcomes-*.txt` files of PhysioNet 2012: finding and reading them."""

import math
import os
import re
from collections.abc import Mapping
from pathlib import Path

from uajax.data.text import decode, read_rows
from uajax.errors import UajaxError

OUTCOME_COLUMNS = ("SAPS-I", "SOFA", "Length_of_stay", "Survival", "In-hospital_death")
BAD_ID = "the RecordID must be a whole number of at most 15 digits; mend it"


class NoOutcomesError(UajaxError):
    """The records have no outcomes file."""


def is_outcomes(name: str) -> bool:
    """Whether a file's name marks it as an outcomes file."""
    return bool(re.fullmatch(r"outcomes.*\.(txt|csv|tsv)", os.path.basename(name).casefold()))


def find_outcomes(path: Path, inside: Mapping[str, bytes]) -> dict[str, bytes]:
    """The outcomes files inside the data; else the one beside it named for its set; else all."""
    found = {name: raw for name, raw in inside.items() if is_outcomes(name)}
    if not found:
        path = path.absolute()
        beside = [file for file in sorted(path.parent.iterdir()) if is_outcomes(file.name)]
        letter = re.match(r"set([-_]\w+)", path.name.casefold())
        own = [file for file in beside if letter and file.stem.casefold() == f"outcomes{letter[1]}"]
        found = {str(file): file.read_bytes() for file in own or beside}
    if not found:
        raise NoOutcomesError(
            "found no Outcomes-*.txt beside the data; put it there or name it with --labels",
            path=path,
        )
    return found


def read_outcomes(files: Mapping[str, bytes], column: str) -> dict[str, float]:
    """One column by record id, NaN where it is unknown."""
    values: dict[str, float] = {}
    for path, raw in files.items():
        rows, number = read_rows(decode(raw), ("RecordID", column), path)
        for line, (id_cell, cell) in rows:
            try:
                record, value = record_id(number(id_cell)), _check(column, number(cell))
                earlier = values.setdefault(record, value)
                if earlier != value and not (math.isnan(earlier) and math.isnan(value)):
                    raise ValueError(f"record {record} has two values of {column}; keep one")
            except ValueError as error:
                raise UajaxError(str(error), path=path, line=line) from error
    return values


def record_id(value: float) -> str:
    """A RecordID as text."""
    if not (0 <= value < 2**53 and value.is_integer()):
        raise ValueError(BAD_ID)
    return str(int(value))


def _check(column: str, value: float) -> float:
    if value == -1 or math.isnan(value):
        return math.nan
    if column == "In-hospital_death" and value not in (0, 1):
        raise ValueError(f"{column} is {value:g}; write 0 or 1, or -1 if unknown")
    if value < 0:
        raise ValueError(f"{column} is {value:g}; write the number of days, or -1 if unknown")
    return value
