"""The cases of the series, and the rows of other tables that belong to them."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from uajax.data.options import Options
from uajax.data.tables.columns import USUAL, find, is_key, missing_role
from uajax.data.tables.ids import id_columns, id_order, match_ids, plain_id, with_id
from uajax.data.tables.table import Coded, Table
from uajax.errors import UajaxError, name_some, warn


class Keyed(NamedTuple):
    """A table, each row's case, and the columns that identify cases and subjects."""

    table: Table
    case: np.ndarray
    keys: list[str]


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
        for table, column in zip(tables, id_columns(tables, options), strict=True):
            table, ids = with_id(table, column)
            index = match_ids(ids.levels, names, table.name, options)
            new = np.flatnonzero(index < 0)
            index[new] = len(names) + np.arange(len(new))
            names += [ids.levels[position] for position in new]
            found.append((table, index[ids.codes], column))
        _warn_of_alike(names, "cases", tables[0])
        order = sorted(range(len(names)), key=lambda index: id_order(names[index]))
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
        table, ids = with_id(table, column)
        known = self.ids.tolist() if owners is None else owners.levels
        index = match_ids(ids.levels, known, table.name, options)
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
        pairs = (
            pa.table({"row": rows, "owner": case[rows]})
            .join(
                pa.table({"case": np.arange(len(self)), "owner": owners.codes}),
                "owner",
                None,
                "inner",
            )
            .sort_by([("row", "ascending"), ("case", "ascending")])
        )
        table = table.take(pairs["row"].to_numpy())
        options.note(f"{table.name}: a row goes to each case of its {column}.")
        return Keyed(table, pairs["case"].to_numpy().astype(np.int32), self._keys(table, column))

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
            _warn_of_alike(self.subjects.levels, "subjects", table)
            options.note(f"{table.name}: subjects are identified by {subject}.")
        return keyed


def _warn_of_alike(names: Sequence[str], what: str, table: Table) -> None:
    counts = Counter(map(plain_id, names))
    if len(counts) < len(names):
        alike = sorted((name for name in names if counts[plain_id(name)] > 1), key=plain_id)
        warn(
            f"{table.name}: {len(alike)} ids differ only in zeros or letter case "
            f"({name_some(alike, 4)}) and are separate {what}; if they are not, spell them alike"
        )
