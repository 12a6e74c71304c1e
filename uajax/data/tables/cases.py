"""The cases of the series, and the rows of other tables that belong to them."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from uajax.data.plan import Plan
from uajax.data.tables.columns import key_rank
from uajax.data.tables.dates import DAY
from uajax.data.tables.ids import match_ids, pairs, read_ids, unite, with_id
from uajax.data.tables.table import Coded, Table
from uajax.data.tables.times import check_kind, read_times
from uajax.data.text import fold
from uajax.errors import UajaxError, name_some, warn


class Keyed(NamedTuple):
    """A table, and each row's case."""

    table: Table
    case: np.ndarray

    def take(self, rows: np.ndarray) -> "Keyed":
        """The rows at these rising positions."""
        is_all = len(rows) == len(self.case)
        return self if is_all else Keyed(self.table.take(rows), self.case[rows])


def one_each(
    table: Table,
    group: np.ndarray,
    values: np.ndarray,
    column: np.ndarray,
    clash: Callable[[int], str],
) -> np.ndarray:
    """Fill in each group's one value where `column` is NaN. `clash` words the error for two."""
    rows = np.flatnonzero(~np.isnan(values))
    new = rows[np.isnan(column)[group[rows]]][::-1]
    column[group[new]] = values[new]
    if (differing := rows[column[group[rows]] != values[rows]]).size:
        raise table.error(differing[0], clash(group[differing[0]]))
    return column


class Cases:
    """The ids in the tables of series, sorted, and every table's rows by case."""

    def __init__(
        self, series: Sequence[tuple[Table, Coded]], others: Sequence[Table], plan: Plan
    ) -> None:
        self._plan = plan
        united = unite([ids for _, ids in series], "cases", series[0][0].name, plan)
        self.ids = np.array(united[0].levels, str)
        if not len(self):
            message = "no row has an id; name their column with --id-column"
            raise UajaxError(message, path=series[0][0].name)
        self.tables = [Keyed(t, ids.codes) for (t, _), ids in zip(series, united, strict=True)]
        for table in others:
            self.tables.append(self._join(table))

    def __len__(self) -> int:
        return len(self.ids)

    def of_kind(self, kind: str) -> list[Keyed]:
        """The series, static or label tables."""
        return [keyed for keyed in self.tables if keyed.table.layout.kind == kind]

    def holder(self, role: str) -> Keyed | None:
        """The table that has a role which only one has."""
        return next((keyed for keyed in self.tables if keyed.table.layout.one(role)), None)

    def one_each(
        self,
        keyed: Keyed,
        values: np.ndarray,
        name: str,
        remedy: str = "keep one",
        known: np.ndarray | None = None,
    ) -> np.ndarray:
        """Each case's one value of a column, which must agree with what is `known`."""

        def clash(case: int) -> str:
            return f"case {self.ids[case]} has conflicting values of {name}; {remedy}"

        column = np.full(len(self), np.nan) if known is None else known
        return one_each(keyed.table, keyed.case, values, column, clash)

    @property
    def subject_ids(self) -> np.ndarray:
        """Each case's subject, or else its own id."""
        return self.ids if self.subjects is None else self.subjects

    @cached_property
    def subjects(self) -> np.ndarray | None:
        """Each case's subject, from whichever table gives it. One with none is its own."""
        names = {fold(c): c for keyed in self.tables for c in keyed.table.layout.all("subject")}
        if not (names or (self._plan.piece and self._plan.piece.missed_subjects)):
            return None
        found, name = np.full(len(self), ""), "subject"
        for name in sorted(names.values(), key=lambda name: (key_rank(name), name)):
            owners = self._owners(name, "subjects")
            found = np.where(found == "", owners.map(owners.levels, ""), found)
        if unknown := np.sum(found == ""):
            warn(f"{unknown} cases have no {name}, and count as their own subjects")
        return np.where(found == "", np.char.add("case ", self.ids), found)

    def _join(self, table: Table) -> Keyed:
        """The rows of a static or label table that belong to a case, by its id or a wider one."""
        column = str(table.layout.one("id"))
        table, ids = with_id(table, read_ids(table, column))
        owners = Coded(np.arange(len(self)), self.ids.tolist())
        if not table.layout.by_case:
            owners = self._owners(column, "")
            self._plan.note(f"{table.name}: a row goes to each case of its {column}.")
        owner = match_ids(ids, owners.levels)
        if (owner < 0).all():
            raise UajaxError(
                f"no {column} here ({name_some(ids.levels)}) is in the series "
                f"({name_some(owners.levels)}); give the table that belongs to them",
                path=table.name,
            )
        strangers = name_some(ids.levels[code] for code in np.unique(ids.codes[owner < 0]))
        table.warn(owner < 0, f"left out {{n}} rows whose {column} has no series ({strangers})")
        row, case = pairs(owner, owners.codes)
        return Keyed(table.take(row), case.astype(np.int32))

    def _owners(self, name: str, what: str) -> Coded:
        """Each case's entry in the columns of this name, which hold an id wider than its own."""
        holders = [(k, c) for k in self.tables if (c := k.table.find(name))]
        holders = [(k, c) for k, c in holders if k.table.layout.columns[c] != "ignored"]
        if not holders:
            raise UajaxError(f"the plan joins a table by {name}; add that column to the series")
        columns = unite(
            [read_ids(k.table, c) for k, c in holders],
            what or "ids",
            holders[0][0].table.name,
            self._plan,
        )
        remedy = "give each case one, or name the cases' column with --id-column"
        codes = np.full(len(self), np.nan)
        for (keyed, column), ids in zip(holders, columns, strict=True):
            values = np.where(ids.codes < 0, np.nan, ids.codes)
            codes = self.one_each(keyed, values, column, remedy, codes)
        return Coded(np.nan_to_num(codes, nan=-1).astype(np.int32), columns[0].levels)


def rows_with_cases(table: Table, tables: Sequence[Table], plan: Plan) -> tuple[Table, Coded]:
    """The rows of a table of series that belong to a case, and their cases' ids.

    A row that has an admission or a subject but no stay goes to the stay that holds its time.
    """
    layout, column = table.layout, str(table.layout.one("id"))
    ids = read_ids(table, column)
    bounded = (t for t in tables if t.layout.by_case and len(t.layout.all("start", "end")) == 2)
    stays = None if plan.is_old else next(bounded, None)
    wider = [key for key in layout.all("id", "subject", "key") if fold(key) not in ("id", "rowid")]
    wider = [k for k in wider if stays and stays.find(k) not in (None, stays.layout.one("id"))]
    if layout.by_case and not (wider and (ids.codes < 0).any()):
        return with_id(table, ids)
    if stays is None or not wider:
        other = next((t for t in tables if t.layout.by_case), table)
        raise UajaxError(
            f"has cases by {other.layout.one('id')}, and {table.name} by {column}; give --static a "
            f"table with each stay's start and end, or make cases by it with --id-column {column}",
            path=other.name,
        )

    stay_ids = read_ids(stays, str(stays.layout.one("id")))
    found, first = np.unique(stay_ids.codes, return_index=True)
    stays, found = stays.take(first[found >= 0]), found[found >= 0]
    times = read_times(table, "time", plan)
    start, end = (read_times(stays, role, plan, times.unit) for role in ("start", "end"))
    for bound in (start, end):
        check_kind(bound, times.kind, stays.name)
    latest = times.value + (DAY - 1) * times.whole_days

    is_open = (ids.codes < 0) | (not layout.by_case)
    rows, codes = [np.flatnonzero(~is_open)], [ids.codes[~is_open] + len(stay_ids.levels)]
    for key in sorted(wider, key=key_rank):
        ours, theirs = read_ids(table, key), read_ids(stays, str(stays.find(key)))
        row, stay = pairs(np.where(is_open, match_ids(ours, theirs.levels), -1), theirs.codes)
        # A stay with no end has not ended, and a row with no time is true of every stay.
        holds = (start.value[stay] <= latest[row]) & ~(times.value[row] > end.value[stay])
        holds |= np.isnan(times.value[row])
        rows.append(row[holds])
        codes.append(found[stay[holds]])
        is_open &= ours.codes < 0
    row, code = np.concatenate(rows), np.concatenate(codes)
    lost = np.bincount(row, minlength=len(table)) == 0
    table.warn(lost, f"left out {{n}} rows whose time lies in no stay of {stays.name}")
    plan.note(f"{table.name}: {len(row) - len(rows[0])} rows go to the stay that holds their time.")
    order, names = np.argsort(row, kind="stable"), [*stay_ids.levels, *ids.levels]
    used = np.bincount(code, minlength=len(names)) > 0
    placed = Coded(code[order], names).renamed(
        [n if u else None for n, u in zip(names, used, strict=True)]
    )
    return with_id(table.take(row[order]), placed)
