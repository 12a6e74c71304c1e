"""The cases of the series, and the rows of other tables that belong to them."""

import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from uajax.data.options import Options
from uajax.data.tables.columns import find, is_key, missing_role, named
from uajax.data.tables.table import Coded, Table
from uajax.errors import name_some, warn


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


def _with_id(table: Table, column: str) -> tuple[Table, Coded]:
    ids = table.texts(column)
    if (ids.codes < 0).any():
        table.warn(ids.codes < 0, f"left out {{n}} rows with no {column}; fill it in to use them")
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
    for position in np.flatnonzero(found < 0):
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
        names: list[str] = []
        found = []
        for table in tables:
            column = find(table, "id", options, [named(table, "subject", options)])
            if (column := column or find(table, "id", options)) is None:
                raise missing_role(table, "id")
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
        """The rows of a static or label table that belong to a case, by its id or its subject."""
        options = self._options
        column = table.find(self._id)
        subject = table.find(self._subject) if self._subject else None
        column = column or find(table, "id", options, [subject]) or subject
        if column is None:
            raise missing_role(table, "id")
        table, ids = _with_id(table, column)
        owners = self.subjects if column == subject else None
        known = self.ids.tolist() if owners is None else owners.levels
        index = _match(ids.levels, known, table.name, options)
        if (index < 0).all():
            raise (
                table.error(
                    0,
                    f"no {column} here ({name_some(ids.levels)}) is in the series "
                    f"({name_some(known)}); give the table that belongs to them",
                )
                if len(table)
                else missing_role(table, "id")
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
        return Keyed(table, pairs["case"].to_numpy(np.int32), [column])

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
        keyed = Keyed(table, case, [column, *(c for c in table.columns if is_key(c, options))])
        subject = find(table, "subject", options, [column])
        options.note(f"{table.name}: cases are identified by {column}.")
        if subject and self.subjects is None:
            owners = table.texts(subject)
            remedy = "give each case one subject, or name the cases' column with --id-column"
            codes = np.where(owners.codes < 0, np.nan, owners.codes)
            codes = self.one_each(keyed, codes, subject, remedy)
            self.subjects = Coded(np.nan_to_num(codes, nan=-1).astype(np.int32), owners.levels)
            self._subject = subject
            options.note(f"{table.name}: subjects are identified by {subject}.")
        return keyed
