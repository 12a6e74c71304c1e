"""The cases of the series, and the rows of other tables that belong to them."""

import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from uajax.data.options import Options
from uajax.data.tables.columns import USUAL, find, is_key, missing_role, named
from uajax.data.tables.table import Coded, Table
from uajax.data.text import fold
from uajax.errors import UajaxError, name_some, warn

_ROUNDED = re.compile(r"\d([.,]\d+)?E\+\d+")
_TOTALS = ("total", "subtotal", "grandtotal", "sum")


class Keyed(NamedTuple):
    """A table, each row's case, and the columns that identify cases and subjects."""

    table: Table
    case: np.ndarray
    keys: list[str]


def _plain(name: str) -> str:
    """An id as a spreadsheet would leave it: 007 and 7.0 are 7."""
    whole = re.fullmatch(r"0*(\d+)(?:[.,]0+)?", name)
    return whole[1] if whole else name.casefold()


def _order(name: str) -> tuple[bool, int, str]:
    is_number = name.isascii() and name.isdigit() and len(name) < 100
    return not is_number, int(name) if is_number else 0, name


def _id_column(table: Table, options: Options) -> str:
    subject = named(table, "subject", options)
    if not (column := find(table, "id", options, [subject]) or subject):
        raise missing_role(table, "id")
    is_bare = fold(column) == "id" and not named(table, "id", options)
    if is_bare and pc.count_distinct(table.columns[column].cast(pa.string())).as_py() == len(table):
        return find(table, "id", options, [column]) or column  # a database's row number
    return column


def _id_columns(tables: Sequence[Table], options: Options) -> list[str]:
    """Refuses ids of two kinds, such as stays in one table and admissions in another."""
    columns = [_id_column(table, options) for table in tables]
    for table, column in zip(tables, columns, strict=True):
        for other in columns:
            if table.find(other) not in (None, column):
                raise UajaxError(
                    f"has cases by {column}, and another table by {other}; give --id-column "
                    f"{other}, or add {column} to both",
                    path=table.name,
                )
    return columns


def _with_id(table: Table, column: str) -> tuple[Table, Coded]:
    ids = table.texts(column)
    if any(rounded := [bool(_ROUNDED.fullmatch(name)) for name in ids.levels]):
        row = ids.map(rounded, False).argmax()
        raise table.error(
            row,
            f"{column} is {table.cell(column, row)}, as a spreadsheet rounds long ids; export it "
            "again as text",
        )
    table.warn(ids.codes < 0, f"left out {{n}} rows with no {column}; fill it in to use them")
    if any(totals := [fold(name) in _TOTALS for name in ids.levels]):
        table.warn(ids.map(totals, False), "left out {n} rows of totals")
        ids = ids.renamed([None if fold(name) in _TOTALS else name for name in ids.levels])
    if all(name.endswith(".0") for name in ids.levels):  # pandas, beside a missing id
        ids = ids.renamed([name.removesuffix(".0") for name in ids.levels])
    if (ids.codes < 0).any():
        rows = np.flatnonzero(ids.codes >= 0)
        return table.take(rows), Coded(ids.codes[rows], ids.levels)
    return table, ids


def _match(names: Sequence[str], known: Sequence[str], where: str, options: Options) -> np.ndarray:
    """Each name's position among the known, or -1. Spelling is forgiven where it is unique."""
    exact = {name: index for index, name in enumerate(known)}
    found = np.array([exact.get(name, -1) for name in names], np.int32)
    if (found >= 0).all():
        return found
    loose: dict[str, int] = {}
    for index, name in enumerate(known):
        loose[_plain(name)] = -1 if _plain(name) in loose else index
    used, pairs = set(found.tolist()), []
    for position in np.flatnonzero(found < 0).tolist():
        index = loose.get(_plain(names[position]), -1)
        if index >= 0 and index not in used:
            found[position] = index
            pairs.append(f"{names[position]} is {known[index]}")
    if pairs:
        options.note(f"{where}: {len(pairs)} ids are spelt another way ({name_some(pairs)}).")
    return found


def one_each(
    table: Table, group: np.ndarray, values: np.ndarray, size: int, clash: Callable[[int], str]
) -> np.ndarray:
    """Each group's one value, or NaN. `clash` words the error for a group that has two."""
    rows = np.flatnonzero(~np.isnan(values))
    column = np.full(size, np.nan)
    column[group[rows[::-1]]] = values[rows[::-1]]
    if (differing := rows[column[group[rows]] != values[rows]]).size:
        raise table.error(differing[0], clash(group[differing[0]]))
    return column


class Cases:
    """The ids in the tables of series, sorted, with their subjects."""

    def __init__(self, tables: Sequence[Table], options: Options) -> None:
        self._options = options
        self.subjects: Coded | None = None
        self._joined: list[Keyed] = []
        names: list[str] = []
        found = []
        for table, column in zip(tables, _id_columns(tables, options), strict=True):
            table, ids = _with_id(table, column)
            index = _match(ids.levels, names, table.name, options)
            new = np.flatnonzero(index < 0)
            index[new] = len(names) + np.arange(len(new))
            names += [ids.levels[position] for position in new]
            found.append((table, index[ids.codes], column))
        if len(set(map(_plain, names))) < len(names):
            plain = pd.Series(list(map(_plain, names)))
            alike = sorted(np.array(names)[plain.duplicated(keep=False)], key=_plain)
            warn(
                f"{tables[0].name}: {len(alike)} ids differ only in zeros or letter case "
                f"({name_some(alike, 4)}) and are separate cases; if they are not, spell them alike"
            )
        order = sorted(range(len(names)), key=lambda index: _order(names[index]))
        rank = np.argsort(order).astype(np.int32)
        self.ids = np.array(names, str)[order]
        self._id, self._subject = found[0][2], ""
        self.series = [self._keyed(table, rank[case], column) for table, case, column in found]

    def __len__(self) -> int:
        return len(self.ids)

    def join(self, table: Table) -> Keyed:
        """The rows of a static or label table that belong to a case, by its id or a wider one."""
        options = self._options
        column, owners = self._link(table)
        table, ids = _with_id(table, column)
        known = self.ids.tolist() if owners is None else owners.levels
        index = _match(ids.levels, known, table.name, options)
        if (index < 0).all():
            raise UajaxError(
                f"no {column} here ({name_some(ids.levels)}) is in the series "
                f"({name_some(known)}); give the table that belongs to them",
                path=table.name,
            )
        case = index[ids.codes]
        strangers = name_some(np.array(ids.levels)[index < 0])
        table.warn(case < 0, f"left out {{n}} rows whose {column} has no series ({strangers})")
        rows = np.flatnonzero(case >= 0)
        if owners is None:
            return self._keyed(table.take(rows), case[rows], column)
        pairs = pd.DataFrame({"row": rows, "owner": case[rows]}).merge(
            pd.DataFrame({"case": np.arange(len(self)), "owner": owners.codes})
        )
        table = table.take(pairs["row"].to_numpy())
        options.note(f"{table.name}: a row goes to each case of its {column}.")
        return Keyed(table, pairs["case"].to_numpy(np.int32), self._keys(table, column))

    def _link(self, table: Table) -> tuple[str, Coded | None]:
        """The column to join by and, unless it holds the cases' ids, each case's entry in it."""
        if column := table.find(self._id):
            return column, None
        subject = table.find(self._subject) if self._subject else None
        for name in USUAL["id"]:
            for keyed in self._joined:
                own, column = keyed.table.find(name), table.find(name)
                if own and column and column != subject and name != "id":
                    return column, self._owners(keyed, own)
        column = find(table, "id", self._options, [subject])
        if subject and not (column and np.isin(table.texts(column).levels, self.ids).all()):
            return subject, self.subjects
        if column is None:
            raise missing_role(table, "id")
        self._options.note(f"{table.name}: {column} is matched with {self._id}.")
        return column, None

    def _owners(self, keyed: Keyed, column: str) -> Coded:
        owners = keyed.table.texts(column)
        remedy = "give each case one, or name the cases' column with --id-column"
        codes = np.where(owners.codes < 0, np.nan, owners.codes)
        codes = self.one_each(keyed, codes, column, remedy)
        return Coded(np.nan_to_num(codes, nan=-1).astype(np.int32), owners.levels)

    def _keys(self, table: Table, column: str) -> list[str]:
        return [column, *(name for name in table.columns if is_key(name, self._options))]

    def one_each(
        self, keyed: Keyed, values: np.ndarray, name: str, remedy: str = "keep one"
    ) -> np.ndarray:
        """Each case's one value of a column."""

        def clash(case: int) -> str:
            return f"case {self.ids[case]} has conflicting values of {name}; {remedy}"

        return one_each(keyed.table, keyed.case, values, len(self), clash)

    def subject_ids(self) -> np.ndarray | None:
        """Each case's subject. One that has none is a subject of its own."""
        if self.subjects is None:
            return None
        if (unknown := self.subjects.codes < 0).any():
            warn(f"{unknown.sum()} cases have no {self._subject}, and count as their own subjects")
        return np.where(
            unknown, np.char.add("case ", self.ids), self.subjects.map(self.subjects.levels, "")
        )

    def _keyed(self, table: Table, case: np.ndarray, column: str) -> Keyed:
        options = self._options
        keyed = Keyed(table, case, self._keys(table, column))
        self._joined.append(keyed)
        subject = find(table, "subject", options, [column])
        options.note(f"{table.name}: cases are identified by {column}.")
        if subject and self.subjects is None:
            self.subjects, self._subject = self._owners(keyed, subject), subject
            options.note(f"{table.name}: subjects are identified by {subject}.")
        return keyed
